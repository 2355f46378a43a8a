"""How well one rater's yes and no match another's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rlmf.metrics.arrays import Floats
from rlmf.metrics.bootstrap import Estimate, estimate


@dataclass(frozen=True)
class RaterAgreement:
    agreement: Estimate
    kappa: Estimate | None
    auc_pr: Estimate | None
    """Of finding the yeses. It and kappa are None where the reference gives only one answer."""
    share_of_yes: float
    """In the reference. It is the AUC-PR of chance."""


def rater_agreement(
    reference: Sequence[bool], rated: Sequence[bool], probability: Sequence[float], topics: Sequence[str]
) -> RaterAgreement:
    """The intervals resample whole topics."""
    y, r, p = (np.array(each, dtype=float) for each in (reference, rated, probability))
    names, topic = np.unique(topics, return_inverse=True)
    level = np.unique(-p, return_inverse=True)[1]

    def over_topics(statistic: Callable[[Floats], float]) -> Estimate:
        return estimate(
            lambda drawn: statistic(np.bincount(drawn, minlength=len(names))[topic].astype(float)), len(names)
        )

    def agreement(weight: Floats) -> float:
        return float(np.average(y == r, weights=weight))

    def kappa(weight: Floats) -> float:
        a, b = np.average(y, weights=weight), np.average(r, weights=weight)
        by_chance = a * b + (1 - a) * (1 - b)
        return float((agreement(weight) - by_chance) / (1 - by_chance)) if by_chance < 1 else 0.0

    def auc_pr(weight: Floats) -> float:
        # scikit-learn's average precision, without its checks, which would take seconds over the resamples.
        found, taken = np.bincount(level, weights=weight * y), np.bincount(level, weights=weight)
        return float(found @ (found.cumsum() / np.maximum(taken.cumsum(), 1)) / max(found.sum(), 1))

    if len(set(reference)) < 2:
        return RaterAgreement(over_topics(agreement), None, None, float(y.mean()))
    return RaterAgreement(over_topics(agreement), over_topics(kappa), over_topics(auc_pr), float(y.mean()))
