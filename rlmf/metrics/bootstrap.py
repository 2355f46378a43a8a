"""Intervals from resampling questions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rlmf.metrics.arrays import Indices

RESAMPLES = 2000
FEWEST_ROWS = 10


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None
    """95%, or None where there are too few questions to resample."""


def estimate(statistic: Callable[[Indices], float], rows: int) -> Estimate:
    """A statistic of row numbers, with its percentile interval. Pass both systems the same rows to pair them."""
    value = statistic(np.arange(rows))
    if rows < FEWEST_ROWS:
        return Estimate(value, None)
    random = np.random.default_rng(0)
    low, high = np.quantile([statistic(random.integers(rows, size=rows)) for _ in range(RESAMPLES)], [0.025, 0.975])
    return Estimate(value, (float(low), float(high)))
