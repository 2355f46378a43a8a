"""The confidence above which answers keep to an error rate, with a finite-sample guarantee.

Each threshold of a fixed grid gets an exact binomial test of "more than the error rate of the answers at or above it
are wrong". They are tested from the top. Some start with a share of the 5% chance of being misled, and one that
passes hands all that it had to the next (the fallback procedure). So with probability 95% no bad threshold passes,
whatever the shape of risk against confidence, provided that the rows are independent and drawn like the questions to
come.
"""

import math

import numpy as np
from scipy.stats import binom

from rlmf.metrics.arrays import Floats

CHANCE_OF_FAILURE = 0.05
GRID = np.arange(100, -1, -1) / 100
# Any shares that sum to 1 keep the guarantee. One start at the top would stall there, where answers are few.
_SHARES = {0.99: 0.05, 0.95: 0.15, 0.9: 0.3, 0.8: 0.2, 0.7: 0.15, 0.5: 0.1, 0.25: 0.025, 0.0: 0.025}


def answered_and_wrong(confidence: Floats, correct: Floats) -> tuple[Floats, Floats]:
    """The counts at each threshold of the grid. An answer whose confidence is NaN is never answered."""
    answered = confidence >= GRID[:, None]
    return answered.sum(axis=1).astype(float), (answered & (correct == 0)).sum(axis=1).astype(float)


def lowest_safe_threshold(answered: Floats, wrong: Floats, error_rate: float) -> float | None:
    """The lowest of the grid that passes its test, or None. The counts are those of `answered_and_wrong`."""
    lowest, level = None, 0.0
    for threshold, p in zip(GRID.tolist(), binom.cdf(wrong, answered, error_rate), strict=True):
        level += CHANCE_OF_FAILURE * _SHARES.get(threshold, 0)
        if level and p <= level:
            lowest = threshold
        else:
            level = 0.0
    return lowest


def fewest_questions(error_rate: float) -> int:
    """How many answers at 0.9 it takes to pass, when every one is right."""
    return math.ceil(math.log(CHANCE_OF_FAILURE * _SHARES[0.9]) / math.log1p(-error_rate))
