"""Markdown and sentences."""
