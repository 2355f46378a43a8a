"""Arrays in, numbers out. A metric that is undefined on its input is None."""

from rlmf.metrics.calibration import aurc, auroc, brier, d_prime, ece, log_loss, risk_coverage, rms_calibration_error
from rlmf.metrics.faithfulness import cmfg, cmfg_star, mfg

__all__ = [
    "aurc",
    "auroc",
    "brier",
    "cmfg",
    "cmfg_star",
    "d_prime",
    "ece",
    "log_loss",
    "mfg",
    "risk_coverage",
    "rms_calibration_error",
]
