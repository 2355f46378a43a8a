"""Moved."""

from rlmf.analysis.summary import SUMMARY_FORMAT

__all__ = ["SUMMARY_FORMAT"]
