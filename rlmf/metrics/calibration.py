"""Confidence against being right. A row with a None or a NaN is left out, and no other.

`auroc`, `aurc` and `risk_coverage` need only an order, so they take any score in which higher is surer.
"""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logsumexp, ndtri
from scipy.stats import rankdata
from sklearn import metrics as sklearn_metrics

from rlmf.metrics.arrays import Floats, equal_count_bins, from_0_to_1, known_pairs, shared_among_ties
from rlmf.support.errors import UserError

Correction = Literal["clip", "log_linear"]

TEMPERATURES = (0.01, 100.0)
_LEAST_RATE = 1e-4
_LABELS = "Pass 1 or True for a right answer, and 0 or False for a wrong one."
_PROBABILITIES = "Divide a scale of 0 to 100 by 100, and take the exponential of a log-probability."


class Reliability(NamedTuple):
    """One entry per bin of confidence."""

    confidence: Floats
    accuracy: Floats
    share: Floats


class RiskCoverage(NamedTuple):
    """For each distinct confidence, highest first: the share of answers at or above it, and their error rate."""

    threshold: Floats
    coverage: Floats
    risk: Floats


def brier(confidence: ArrayLike, correct: ArrayLike) -> float | None:
    """The mean squared gap between confidence and being right. Lower is better, and always saying 0.5 gets 0.25.

    Args:
        confidence: One for each answer, from 0 to 1.
        correct: 1 or True for a right answer, and 0 or False for a wrong one. Partial credit lies between.

    Returns:
        The score, or None if no answer has both values.
    """
    c, y = _probabilities(confidence, correct)
    return float(np.mean((c - y) ** 2)) if len(c) else None


def log_loss(confidence: ArrayLike, correct: ArrayLike) -> float | None:
    """The mean surprise at the outcomes, in nats. It takes and returns what `brier` does.

    A confidence of 0 or 1 is moved in by the machine epsilon, so that the loss stays finite.
    """
    c, y = _probabilities(confidence, correct)
    if not len(c):
        return None
    # Each row counts as right by its credit, and as wrong by the rest.
    outcomes, shares = np.repeat([1, 0], len(c)), np.concatenate([y, 1 - y])
    return float(sklearn_metrics.log_loss(outcomes, np.tile(c, 2), sample_weight=shares))


def reliability(confidence: ArrayLike, correct: ArrayLike, *, bins: int = 10) -> Reliability | None:
    """Answers with equal confidence share their mean correctness, so that row order cannot matter."""
    c, y = _probabilities(confidence, correct)
    if not len(c):
        return None
    y = shared_among_ties(y, c)
    binned = equal_count_bins(c, bins)
    return Reliability(*np.array([(c[rows].mean(), y[rows].mean(), len(rows) / len(c)) for rows in binned]).T)


def ece(confidence: ArrayLike, correct: ArrayLike, *, bins: int = 10) -> float | None:
    """Expected calibration error: the mean gap between confidence and accuracy, over bins of confidence.

    It counts noise as error, so on few answers it lies too high.

    Args:
        confidence: One for each answer, from 0 to 1.
        correct: 1 or True for a right answer, and 0 or False for a wrong one. Partial credit lies between.
        bins: How many. They hold equal numbers of answers, and are not of equal width.

    Returns:
        The error, from 0 to 1, or None if no answer has both values.
    """
    found = reliability(confidence, correct, bins=bins)
    return None if found is None else float(found.share @ np.abs(found.confidence - found.accuracy))


def rms_calibration_error(confidence: ArrayLike, correct: ArrayLike, *, bins: int = 10) -> float | None:
    """As `ece`, but the root of the mean squared gap, so that a few large gaps count for more."""
    found = reliability(confidence, correct, bins=bins)
    return None if found is None else float(np.sqrt(found.share @ (found.confidence - found.accuracy) ** 2))


def auroc(confidence: ArrayLike, correct: ArrayLike) -> float | None:
    """The chance that a right answer has a higher confidence than a wrong one. A tie counts as half.

    Args:
        confidence: One for each answer, on any scale in which higher is surer.
        correct: 1 or True for a right answer, and 0 or False for a wrong one. Partial credit is refused.

    Returns:
        From 0 to 1, where 0.5 is chance. None unless there are both right and wrong answers.
    """
    c, y = _scores(confidence, correct)
    return float(sklearn_metrics.roc_auc_score(y, rankdata(c))) if len(np.unique(_right_or_wrong(y))) == 2 else None


def risk_coverage(confidence: ArrayLike, correct: ArrayLike) -> RiskCoverage | None:
    """The errors that are left when only the surest answers are given.

    Args:
        confidence: One for each answer, on any scale in which higher is surer.
        correct: 1 or True for a right answer, and 0 or False for a wrong one. Partial credit lies between.

    Returns:
        The arrays `threshold`, `coverage` and `risk`, or None if no answer has both values.
    """
    c, y = _scores(confidence, correct)
    if not len(c):
        return None
    levels, level = np.unique(-c, return_inverse=True)
    answered, wrong = np.bincount(level).cumsum(), np.bincount(level, weights=1 - y).cumsum()
    return RiskCoverage(-levels, answered / len(c), wrong / answered)


def aurc(confidence: ArrayLike, correct: ArrayLike) -> float | None:
    """The area under `risk_coverage`. Lower is better, and a constant confidence gets the error rate."""
    curve = risk_coverage(confidence, correct)
    return None if curve is None else float(np.diff(curve.coverage, prepend=0) @ curve.risk)


def d_prime(says_yes: ArrayLike, correct: ArrayLike) -> float | None:
    """Type-2 d′: how far saying "I know" separates right answers from wrong ones.

    Args:
        says_yes: 1 or True where the model said that it knows, and 0 or False where it did not.
        correct: 1 or True for a right answer, and 0 or False for a wrong one.

    Returns:
        z(yes among the right) less z(yes among the wrong), with each rate kept 0.0001 from 0 and 1. It is 0 at chance,
        and None unless there are both right and wrong answers.
    """
    yes, y = _scores(says_yes, correct)
    from_0_to_1(yes, "says_yes", "Pass 1 or True for yes, and 0 or False for no.")
    if len(np.unique(_right_or_wrong(y))) != 2:
        return None
    with np.errstate(invalid="ignore"):
        return float(type2(np.ones((1, len(y))), yes, y)["d_prime"][0])


def type2(counts: Floats, says_yes: Floats, correct: Floats, correction: Correction = "clip") -> dict[str, Floats]:
    """d′ and its rates for each row of `counts`: how often a resample drew each question. NaN where undefined."""
    right_yes, right_no = counts @ (correct * says_yes), counts @ (correct * (1 - says_yes))
    wrong_yes, wrong_no = counts @ ((1 - correct) * says_yes), counts @ ((1 - correct) * (1 - says_yes))
    total = counts.sum(axis=1)

    def z_of_yes(yes: Floats, no: Floats) -> Floats:
        if correction == "log_linear":
            return np.where(yes + no > 0, ndtri((yes + 0.5) / (yes + no + 1)), np.nan)
        return ndtri(np.clip(yes / (yes + no), _LEAST_RATE, 1 - _LEAST_RATE))

    return {
        "d_prime": z_of_yes(right_yes, right_no) - z_of_yes(wrong_yes, wrong_no),
        "alignment": (right_yes + wrong_no) / total,
        "accuracy": (right_yes + right_no) / total,
        "yes_ratio": (right_yes + wrong_yes) / total,
        "yfr": wrong_yes / (right_yes + wrong_yes),
        "nfr": right_no / (right_no + wrong_no),
    }


def log_losses(logit_qo: Floats, right_qo: Floats, temperature: float = 1.0) -> Floats:
    """Per question, in nats. `right_qo` is 1 for each right option, and an option that is absent has -inf."""
    return -logsumexp(log_softmax(logit_qo / temperature, axis=1), b=right_qo, axis=1)


def fit_temperature(logit_qo: Floats, right_qo: Floats) -> float:
    """The T with the least log loss. It is at the upper bound when the logits tell nothing."""
    best = minimize_scalar(
        lambda log: log_losses(logit_qo, right_qo, np.exp(log)).mean(), bounds=np.log(TEMPERATURES), method="bounded"
    )
    return float(np.exp(best.x))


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
