"""Arrays in, numbers out. A metric that is undefined on its input is None."""

from rlmf.metrics.calibration import auroc, brier, d_prime, ece
from rlmf.metrics.faithfulness import cmfg, cmfg_star, mfg

__all__ = ["auroc", "brier", "cmfg", "cmfg_star", "d_prime", "ece", "mfg"]
