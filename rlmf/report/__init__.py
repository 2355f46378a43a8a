"""Answers to summary.json and report.html."""
