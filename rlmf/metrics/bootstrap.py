"""Intervals from resampling questions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

from rlmf.metrics.arrays import Floats

_MOST_RESAMPLES = 2000
FEWEST_ROWS = 10
_FEWEST_RESAMPLES = 400
_DRAWS_IN_ALL = 400_000
# Arrays of this size stay in the processor's cache.
_DRAWS_AT_ONCE = 20_000
_DIGITS = 9


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None
    """95%, or None where there are too few questions to resample."""

    @property
    def is_above_zero(self) -> bool:
        """By more than chance."""
        return self.interval is not None and self.interval[0] > 0

    @property
    def is_below_zero(self) -> bool:
        return self.interval is not None and self.interval[1] < 0


def estimates(
    statistics: Callable[[Floats], dict[str, Floats]],
    questions: int,
    effective: float | None = None,
    most_resamples: int = _MOST_RESAMPLES,
) -> dict[str, Estimate]:
    """Each with its percentile interval. The statistics take many resamples at once and are NaN where undefined.

    They get `counts`, of shape (resamples, questions): how often each resample drew each question.
    `effective` is how many questions the statistics rest on, where they weigh some more than others.
    """
    whole = statistics(np.ones((1, questions)))
    values = {name: round(float(each[0]), _DIGITS) for name, each in whole.items() if not np.isnan(each[0])}
    if questions < FEWEST_ROWS:
        return {name: Estimate(value, None) for name, value in values.items()}
    batches = [statistics(counts.astype(float).T) for counts in _resamples(questions, most_resamples)]
    found, tail = {}, _tail(effective or questions)
    for name, value in values.items():
        drawn = np.concatenate([batch[name] for batch in batches])
        # Rounded, so that a gain of nothing cannot come out as 1e-13 above zero.
        low, high = np.nanquantile(drawn, [tail, 1 - tail]).round(_DIGITS)
        # Resampling adds noise, which ECE counts as error: its percentiles can all lie above its value.
        found[name] = Estimate(value, (min(float(low), value), max(float(high), value)))
    return found


def _tail(questions: float) -> float:
    """2.5%, less for few questions, whose plain percentiles are too narrow (the expanded percentile interval)."""
    freedom = max(questions - 1, 1)
    return float(ndtr(np.sqrt(questions / freedom) * stdtrit(freedom, 0.025)))


@lru_cache(maxsize=8)
def _resamples(questions: int, most: int) -> list[NDArray[np.uint8]]:
    """Counts in batches of shape (questions, resamples). Drawing them costs more than most statistics do."""
    # Many questions give a narrow interval, whose ends need fewer resamples to be as exact.
    resamples = min(most, max(_FEWEST_RESAMPLES, _DRAWS_IN_ALL // questions))
    random, counts = np.random.default_rng(0), np.empty((resamples, questions), dtype=np.uint8)
    for row in counts:
        row[:] = np.bincount(random.integers(questions, size=questions), minlength=questions)
    at_once = max(1, _DRAWS_AT_ONCE // questions)
    return [np.ascontiguousarray(counts[start : start + at_once].T) for start in range(0, resamples, at_once)]
