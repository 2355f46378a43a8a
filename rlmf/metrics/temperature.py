"""Moved."""

from rlmf.metrics.calibration import TEMPERATURES, fit_temperature, log_losses

__all__ = ["TEMPERATURES", "fit_temperature", "log_losses"]
