"""Moved."""

from rlmf.metrics.faithfulness import Confidences, has_a_g

__all__ = ["Confidences", "has_a_g"]
