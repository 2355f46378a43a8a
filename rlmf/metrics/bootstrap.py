"""Intervals from resampling questions, and the metrics in a form that takes many resamples at once.

Each such class is built once from the answers, and then takes `counts` of shape (resamples, questions). `question`
gives each answer's column, so several answers to one question are drawn together, and every column has an answer.
Answers that tie are summed, and nothing is sorted twice. Tests hold these equal to the plain metrics of the drawn rows.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import ndtr, stdtrit

from rlmf.metrics.arrays import Floats, Indices
from rlmf.metrics.faithfulness import BINS, Confidences

_MOST_RESAMPLES = 2000
FEWEST_ROWS = 10
_FEWEST_RESAMPLES = 400
_DRAWS_IN_ALL = 400_000
# Arrays of this size stay in the processor's cache.
_DRAWS_AT_ONCE = 20_000
_DIGITS = 9


@dataclass(frozen=True)
class Estimate:
    """A figure with its interval. In JSON it is `{"value": …, "interval": [low, high]}`."""

    value: float
    interval: tuple[float, float] | None
    """95%, or None where there are too few questions to resample."""

    @property
    def is_above_zero(self) -> bool:
        """By more than chance."""
        return self.interval is not None and self.interval[0] > 0

    @property
    def is_below_zero(self) -> bool:
        """By more than chance."""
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

    The intervals allow for the luck of the questions alone, and not for a training seed's or a judge's mistakes.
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


class _Sums:
    """Per resample, the sum of `values` over the drawn rows of each group."""

    def __init__(self, values: Floats, group: Indices, question: Indices) -> None:
        self._matrix = csr_array((values, (group, question)))

    def __call__(self, counts: Floats) -> Floats:
        return np.ascontiguousarray((self._matrix @ counts.T).T)


class ResampledFaithfulness:
    """cMFG* and its floor. Each resample gets bins, weights and a best constant of its own."""

    def __init__(self, scores: Confidences, question: Indices) -> None:
        self.effective_questions = float(1 / np.sum(np.bincount(question, weights=scores.weights) ** 2))
        """How many equally weighted questions would give as steady a mean (Kish)."""
        self._g, level = np.unique(scores.per_answer(scores.g).round(12), return_inverse=True)
        self._sizes = _Sums(np.ones(len(scores)), level, question)
        self._level, self._question = level, question
        self._faithfulness = _Sums(scores.faithfulness(), level, question)
        # A cell holds the sentences that share their own g and their answer's, by rising g.
        known = ~np.isnan(scores.g)
        owner = scores.owner[known]
        sentence_g, rank = np.unique(scores.g[known], return_inverse=True)
        cells, cell = np.unique(rank * len(self._g) + level[owner], return_inverse=True)
        self._cell_g, self._cell_level = sentence_g[cells // len(self._g)], cells % len(self._g)
        self._cells = _Sums(1 / scores.lengths[owner], cell, question[owner])

    def cmfg_star(self, counts: Floats) -> dict[str, Floats]:
        """The score without its floor, which costs more, in the form that `estimates` takes."""
        return {"cmfg_star": np.vecdot(self._weights(counts), self._faithfulness(counts))}

    def against_the_constant(self, counts: Floats) -> dict[str, Floats]:
        """cMFG*, and its gain over the best constant, which each resample fits anew."""
        weights = self._weights(counts)
        score = np.vecdot(weights, self._faithfulness(counts))
        return {"cmfg_star": score, "gain": score - self._floor(counts, weights)}

    def under(self, others: Mapping[str, Confidences]) -> Callable[[Floats], tuple[dict[str, Floats], Floats]]:
        """For other confidences in the same answers: the cMFG* of each, and that of the best constant."""
        sums = {name: _Sums(each.faithfulness(), self._level, self._question) for name, each in others.items()}

        def scores(counts: Floats) -> tuple[dict[str, Floats], Floats]:
            weights = self._weights(counts)
            return {name: np.vecdot(weights, each(counts)) for name, each in sums.items()}, self._floor(counts, weights)

        return scores

    def _floor(self, counts: Floats, weights: Floats) -> Floats:
        mass = self._cells(counts) * weights[:, self._cell_level]
        below = mass.cumsum(axis=1)
        constant = self._cell_g[(below >= below[:, -1:] / 2).argmax(axis=1)]
        floor: Floats = np.vecdot(mass, 1 - np.abs(constant[:, None] - self._cell_g))
        return floor

    def _weights(self, counts: Floats) -> Floats:
        """The share of cMFG* that one answer at each level of g has."""
        sizes = self._sizes(counts)
        ends, bounds = _ranks(sizes)
        first, last = bounds[:, :1], bounds[:, -1:] - 1

        def g_at(ranks: Floats) -> Floats:
            return self._g[np.searchsorted(ends, np.clip(ranks, first, last), side="right") % len(self._g)]

        edges = (g_at(bounds - 1) + g_at(bounds)) / 2
        edges = np.where(edges[:, -1:] > edges[:, :1], edges, bounds)
        share = (edges - edges[:, :1]) / (edges[:, -1:] - edges[:, :1]) + np.arange(len(counts))[:, None]
        of_level = np.diff(np.interp(ends, bounds.ravel(), share.ravel()), prepend=0).reshape(sizes.shape)
        return of_level / np.maximum(sizes, 1)


class ResampledCalibration:
    """Every row needs a label and a confidence. A confidence that is not from 0 to 1 gets only an AUROC."""

    def __init__(self, confidence: Floats, correct: Floats, question: Indices) -> None:
        self._c, level = np.unique(confidence, return_inverse=True)
        self._sizes, self._right = _Sums(np.ones(len(correct)), level, question), _Sums(correct, level, question)

    def __call__(self, counts: Floats) -> dict[str, Floats]:
        """Per resample: `auroc`, which is NaN unless it drew both outcomes, and `ece` and `brier`."""
        sizes, right = self._sizes(counts), self._right(counts)
        wrong = sizes - right
        rights, wrongs = right.sum(axis=1), wrong.sum(axis=1)
        pairs = np.where(rights * wrongs > 0, rights * wrongs, np.nan)
        found = {"auroc": np.vecdot(right, wrong.cumsum(axis=1) - wrong / 2) / pairs}
        if self._c[0] >= 0 and self._c[-1] <= 1:
            ends, bounds = _ranks(sizes)
            gaps = np.interp(bounds, np.append(0, ends), np.append(0, (sizes * self._c - right).cumsum()))
            found["ece"] = np.abs(np.diff(gaps)).sum(axis=1) / (rights + wrongs)
            found["brier"] = (right @ (1 - self._c) ** 2 + wrong @ self._c**2) / (rights + wrongs)
        return found


class ResampledMean:
    """A mean over answers, so a question that several seeds answered counts once for each."""

    def __init__(self, values: Floats, question: Indices) -> None:
        self._sums, self._sizes = np.bincount(question, weights=values), np.bincount(question).astype(float)

    def __call__(self, counts: Floats) -> Floats:
        """One mean for each resample."""
        return counts @ self._sums / (counts @ self._sizes)


class ResampledRankCorrelation:
    """Spearman's. It is 0 where either side is constant: to drop such resamples would let one answer make a finding."""

    def __init__(self, x: Floats, y: Floats, question: Indices) -> None:
        self._levels = [np.unique(side.round(12), return_inverse=True)[1] for side in (x, y)]
        self._sizes = [_Sums(np.ones(len(x)), level, question) for level in self._levels]
        self._question = question

    def __call__(self, counts: Floats) -> Floats:
        """One correlation for each resample. Tied values share their mean rank."""
        drawn, ranks = counts[:, self._question], []
        for sums, level in zip(self._sizes, self._levels, strict=True):
            sizes = sums(counts)
            ranks.append((sizes.cumsum(axis=1) - sizes / 2 - sizes.sum(axis=1, keepdims=True) / 2)[:, level])
        x, y = ranks
        spread = np.sqrt(np.vecdot(drawn, x * x) * np.vecdot(drawn, y * y))
        correlation: Floats = np.vecdot(drawn, x * y) / np.where(spread > 0, spread, 1)
        return correlation


def _ranks(sizes: Floats) -> tuple[Floats, Floats]:
    """Where each level ends, and each equal-count bin begins, with the resamples' sorted rows laid end to end."""
    ends = sizes.cumsum()
    totals, bins = sizes.sum(axis=1, keepdims=True), np.arange(BINS + 1)
    starts = ends.reshape(sizes.shape)[:, -1:] - totals
    return ends, starts + bins * (totals // BINS) + np.minimum(bins, totals % BINS)
