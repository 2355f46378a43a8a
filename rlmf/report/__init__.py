"""A summary and its answers to a page, a spreadsheet or the terminal. It reaches no verdict."""
