"""Files to questions, and their splits."""
