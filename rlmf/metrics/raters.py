"""How well one rater's yes and no match another's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn import config_context
from sklearn.metrics import average_precision_score, cohen_kappa_score

from rlmf.metrics.arrays import Floats
from rlmf.metrics.bootstrap import Estimate, estimates

_RESAMPLES = 400


@dataclass(frozen=True)
class RaterAgreement:
    """A rater against a reference: the share of equal verdicts, Cohen's kappa, and average precision."""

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
    y, r, p = np.array(reference, dtype=int), np.array(rated, dtype=int), np.array(probability, dtype=float)
    names, topic = np.unique(topics, return_inverse=True)

    def kappa_and_auc_pr(weight: Floats) -> tuple[float, float]:
        if not 0 < weight @ y < weight.sum():
            return np.nan, np.nan
        return cohen_kappa_score(y, r, sample_weight=weight), average_precision_score(y, p, sample_weight=weight)

    def statistics(counts: Floats) -> dict[str, Floats]:
        weights = counts[:, topic]
        kappa, auc_pr = np.array(list(map(kappa_and_auc_pr, weights))).T
        return {"agreement": weights @ (y == r) / weights.sum(axis=1), "kappa": kappa, "auc_pr": auc_pr}

    # scikit-learn's checks of its input take most of the time, over so many resamples.
    with config_context(assume_finite=True, skip_parameter_validation=True):
        found = estimates(statistics, len(names), most_resamples=_RESAMPLES)
    return RaterAgreement(found["agreement"], found.get("kappa"), found.get("auc_pr"), float(y.mean()))
