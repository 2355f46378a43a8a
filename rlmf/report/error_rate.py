"""Moved."""

from rlmf.report.outputs import follow_config

__all__ = ["follow_config"]
