"""Verdicts on whether one text supports another."""
