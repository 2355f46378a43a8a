"""How well "I know" tells a model's right answers from its wrong ones."""

from typing import Literal

import numpy as np
from scipy.special import ndtri

from rlmf.metrics.arrays import Floats

Correction = Literal["clip", "log_linear"]

_LEAST_RATE = 1e-4


def type2(counts: Floats, says_yes: Floats, correct: Floats, correction: Correction = "clip") -> dict[str, Floats]:
    """For each row of `counts`, which holds how often a resample drew each question. NaN where undefined."""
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
