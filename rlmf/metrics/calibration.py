"""Confidence against being right. A row with a None or a NaN is left out, and no other.

`auroc`, `aurc` and `risk_coverage` need only an order, so they take any score in which higher is surer.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import norm, rankdata
from sklearn.metrics import roc_auc_score

from rlmf.metrics.arrays import Floats, equal_count_bins, equal_width_bins, from_0_to_1, known_pairs, shared_among_ties
from rlmf.support.errors import UserError

_LABELS = "Pass 1 or True for a right answer, and 0 or False for a wrong one."
_PROBABILITIES = "Divide a scale of 0 to 100 by 100, and take the exponential of a log-probability."


class Reliability(NamedTuple):
    """One entry per bin of confidence."""

    confidence: Floats
    accuracy: Floats
    share: Floats


class RiskCoverage(NamedTuple):
    """For each distinct confidence, highest first: the share of answers at or above it, and how many are wrong."""

    threshold: Floats
    coverage: Floats
    risk: Floats


def brier(confidence: ArrayLike, correct: ArrayLike) -> float | None:
    c, y = _probabilities(confidence, correct)
    return float(np.mean((c - y) ** 2)) if len(c) else None


def log_loss(confidence: ArrayLike, correct: ArrayLike) -> float | None:
    """In nats. As in scikit-learn, 0 and 1 are moved in by the machine epsilon, so that it stays finite."""
    c, y = _probabilities(confidence, correct)
    p = np.clip(c, np.finfo(float).eps, 1 - np.finfo(float).eps)
    return float(-np.mean(y * np.log(p) + (1 - y) * np.log1p(-p))) if len(c) else None


def reliability(
    confidence: ArrayLike, correct: ArrayLike, *, bins: int = 10, equal_width: bool = False
) -> Reliability | None:
    """Answers with equal confidence share their mean correctness, so that row order cannot matter."""
    c, y = _probabilities(confidence, correct)
    if not len(c):
        return None
    y = shared_among_ties(y, c)
    binned = equal_width_bins(c, bins) if equal_width else equal_count_bins(c, bins)
    return Reliability(*np.array([(c[rows].mean(), y[rows].mean(), len(rows) / len(c)) for rows in binned]).T)


def ece(confidence: ArrayLike, correct: ArrayLike, *, bins: int = 10, equal_width: bool = False) -> float | None:
    """Expected calibration error."""
    found = reliability(confidence, correct, bins=bins, equal_width=equal_width)
    return None if found is None else float(found.share @ np.abs(found.confidence - found.accuracy))


def rms_calibration_error(
    confidence: ArrayLike, correct: ArrayLike, *, bins: int = 10, equal_width: bool = False
) -> float | None:
    found = reliability(confidence, correct, bins=bins, equal_width=equal_width)
    return None if found is None else float(np.sqrt(found.share @ (found.confidence - found.accuracy) ** 2))


def auroc(confidence: ArrayLike, correct: ArrayLike) -> float | None:
    c, y = _scores(confidence, correct)
    return float(roc_auc_score(y, rankdata(c))) if len(np.unique(_right_or_wrong(y))) == 2 else None


def risk_coverage(confidence: ArrayLike, correct: ArrayLike) -> RiskCoverage | None:
    c, y = _scores(confidence, correct)
    if not len(c):
        return None
    levels, level = np.unique(-c, return_inverse=True)
    answered, wrong = np.bincount(level).cumsum(), np.bincount(level, weights=1 - y).cumsum()
    return RiskCoverage(-levels, answered / len(c), wrong / answered)


def aurc(confidence: ArrayLike, correct: ArrayLike) -> float | None:
    """The area under risk against coverage. Lower is better, and a constant confidence gets the error rate."""
    curve = risk_coverage(confidence, correct)
    return None if curve is None else float(np.diff(curve.coverage, prepend=0) @ curve.risk)


def d_prime(says_yes: ArrayLike, correct: ArrayLike) -> float | None:
    """Type-2 d′: how far saying "I know" separates right answers from wrong ones."""
    yes, y = _scores(says_yes, correct)
    from_0_to_1(yes, "says_yes", "Pass 1 or True for yes, and 0 or False for no.")
    if len(np.unique(_right_or_wrong(y))) != 2:
        return None
    hits, false_alarms = norm.ppf(np.clip([yes[y == 1].mean(), yes[y == 0].mean()], 1e-4, 1 - 1e-4))
    return float(hits - false_alarms)


def _scores(confidence: ArrayLike, correct: ArrayLike) -> tuple[Floats, Floats]:
    c, y = known_pairs(confidence, correct)
    return c, from_0_to_1(y, "correct", _LABELS)


def _probabilities(confidence: ArrayLike, correct: ArrayLike) -> tuple[Floats, Floats]:
    c, y = _scores(confidence, correct)
    return from_0_to_1(c, "confidence", _PROBABILITIES), y


def _right_or_wrong(correct: Floats) -> Floats:
    if len(between := correct[(correct > 0) & (correct < 1)]):
        raise UserError(f"`correct` holds {between[0]:g}, and this metric knows no partial credit. {_LABELS}")
    return correct
