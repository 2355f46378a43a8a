"""Answers to summary.json: figures, floors, differences, the hand-over threshold, and what to ship."""
