"""Moved."""

from rlmf.metrics.calibration import Correction, type2

__all__ = ["Correction", "type2"]
