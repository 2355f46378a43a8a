"""Markdown, sentences, and what their clauses do."""
