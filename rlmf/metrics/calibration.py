"""Confidence against being right. Rows with a None are left out."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from rlmf.metrics.arrays import equal_count_bins, equal_width_bins, known_pairs, shared_among_ties


def brier(confidence: ArrayLike, correct: ArrayLike) -> float | None:
    c, y = known_pairs(confidence, correct)
    return float(np.mean((c - y) ** 2)) if len(c) else None


def ece(confidence: ArrayLike, correct: ArrayLike, *, bins: int = 10, equal_width: bool = False) -> float | None:
    """Expected calibration error. Answers with equal confidence share their mean correctness."""
    c, y = known_pairs(confidence, correct)
    if not len(c):
        return None
    gap = c - shared_among_ties(y, c)
    binned = equal_width_bins(c, bins) if equal_width else equal_count_bins(c, bins)
    return float(sum(abs(gap[rows].sum()) for rows in binned) / len(c))


def auroc(confidence: ArrayLike, correct: ArrayLike) -> float | None:
    c, y = known_pairs(confidence, correct)
    return float(roc_auc_score(y, c)) if len(np.unique(y)) == 2 else None


def d_prime(says_yes: ArrayLike, correct: ArrayLike) -> float | None:
    """Type-2 d′: how far saying "I know" separates right answers from wrong ones."""
    yes, y = known_pairs(says_yes, correct)
    if len(np.unique(y)) != 2:
        return None
    hits, false_alarms = norm.ppf(np.clip([yes[y == 1].mean(), yes[y == 0].mean()], 1e-4, 1 - 1e-4))
    return float(hits - false_alarms)
