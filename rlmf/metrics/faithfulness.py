"""MFG, cMFG and cMFG*, and the floors: what the same answers would score with confidences that know nothing.

A faithfulness that is None, NaN or -1 marks an answer to leave out.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from rlmf.core.records import Sentence
from rlmf.core.tags import is_valid
from rlmf.metrics.arrays import (
    Floats,
    Indices,
    equal_count_bins,
    equal_width_bins,
    from_0_to_1,
    known_pairs,
    shared_among_ties,
)
from rlmf.text.counted import claims_among

BINS = 10
# The marker of RLMF's reference code. Any other negative number comes of a confidence on the wrong scale.
_LEFT_OUT = -1
_OF_G = "Divide a scale of 0 to 100 by 100."
_OF_F = "It is 1 - |c - g|, so if your confidences are on a scale of 0 to 100, divide them by 100 first."


def mfg(faithfulness: ArrayLike) -> float | None:
    """The plain mean of the answers' faithfulness, 1 - |c - g|, or None if there is none.

    Where g is nearly always high, a model that always sounds sure scores well. `cmfg_star` corrects for that.
    """
    f, _ = _scored(faithfulness, faithfulness)
    return float(f.mean()) if len(f) else None


def cmfg(faithfulness: ArrayLike, intrinsic: ArrayLike) -> float | None:
    """The mean of per-bin mean faithfulness, over those of ten equal-width bins of g that are not empty.

    It takes and returns what `cmfg_star` does. A bin with one answer counts as much as a full one, so it is noisier.
    """
    f, g = _scored(faithfulness, intrinsic)
    return float(np.mean([f[rows].mean() for rows in equal_width_bins(g, BINS)])) if len(f) else None


def cmfg_star(faithfulness: ArrayLike, intrinsic: ArrayLike) -> float | None:
    """The mean faithfulness of ten equal-count bins of g, weighted by the bins' widths.

    Args:
        faithfulness: One for each answer: 1 less the mean of |c - g| over its claims. None, NaN or -1 leaves it out.
        intrinsic: Each answer's mean g, from 0 to 1.

    Returns:
        From 0 to 1, or None if no answer is left. Where g is spread evenly, a constant c scores about 0.75.
    """
    f, g = _scored(faithfulness, intrinsic)
    return float(cmfg_star_weights(g) @ f) if len(f) else None


def cmfg_star_weights(g: Floats) -> Floats:
    """Each answer's share of cMFG*. It depends on g alone, so the floors use the same shares."""
    if np.ptp(g) < 1e-12:
        return np.full(len(g), 1 / len(g))
    bins = equal_count_bins(g, BINS)
    midpoints = [(g[lower[-1]] + g[upper[0]]) / 2 for lower, upper in pairwise(bins)]
    widths = np.diff([g.min(), *midpoints, g.max()])
    weights = np.empty(len(g))
    for rows, width in zip(bins, widths / widths.sum(), strict=True):
        weights[rows] = width / len(rows)
    return shared_among_ties(weights, g)


def has_a_g(sentences: Sequence[Sentence]) -> bool:
    """Whether an answer can be placed on the scale of g. One that cannot is left out of faithfulness."""
    return any(is_valid(sentence.intrinsic) for sentence in sentences)


@dataclass(frozen=True)
class Confidences:
    """The c and g of every claim of some answers. NaN is unreadable, and each answer has at least one g."""

    c: Floats
    g: Floats
    lengths: Indices
    """How many claims each answer has."""

    @classmethod
    def of(cls, answers: Iterable[Sequence[Sentence]]) -> "Confidences":
        """Of those that have a g."""
        scored = [claims_among(sentences) for sentences in answers if has_a_g(sentences)]
        pairs = [(sentence.expressed, sentence.intrinsic) for sentences in scored for sentence in sentences]
        c, g = (np.array([pair[n] if is_valid(pair[n]) else np.nan for pair in pairs], dtype=float) for n in (0, 1))
        return cls(c, g, np.array(list(map(len, scored)), dtype=np.intp))

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def owner(self) -> Indices:
        """The answer that each sentence belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def weights(self) -> Floats:
        """Each answer's share of cMFG*, by its mean g. They sum to 1."""
        return cmfg_star_weights(self.per_answer(self.g))

    def per_answer(self, values: Floats) -> Floats:
        """The mean of each answer's readable values, or NaN where it has none."""
        counts = np.bincount(self.owner, weights=~np.isnan(values))
        return np.bincount(self.owner, weights=np.nan_to_num(values)) / np.where(counts > 0, counts, np.nan)

    def faithfulness(self) -> Floats:
        """Per answer, 1 less the mean of |c - g| over its claims. An unreadable claim has the largest gap, 1."""
        return self._faithfulness(np.abs(self.c - self.g))

    def cmfg_star(self) -> float:
        """Of these answers, of which there must be at least one."""
        return float(self.weights @ self.faithfulness())

    def rank_correlations(self) -> Floats:
        """Spearman's, of c and g within each answer. NaN unless both vary among its readable claims."""
        known = ~np.isnan(self.c + self.g)
        owner = self.owner[known]

        def sums(values: Floats) -> Floats:
            return np.bincount(owner, weights=values, minlength=len(self)).astype(float)

        def centred_ranks(values: Floats) -> Floats:
            # The answers lie apart, so that one ranking serves them all.
            ranks = rankdata(2 * owner + values[known].round(9))
            return ranks - sums(ranks)[owner] / np.bincount(owner)[owner]

        c, g = centred_ranks(self.c), centred_ranks(self.g)
        spread = np.sqrt(sums(c * c) * sums(g * g))
        return sums(c * g) / np.where(spread > 0, spread, np.nan)

    def take(self, answers: Indices) -> "Confidences":
        """The answers at these places, in that order, to be weighted anew among themselves."""
        lengths = self.lengths[answers]
        old_starts, new_starts = (np.cumsum(self.lengths) - self.lengths)[answers], np.cumsum(lengths) - lengths
        sentences = np.repeat(old_starts - new_starts, lengths) + np.arange(lengths.sum())
        return Confidences(self.c[sentences], self.g[sentences], lengths)

    def best_constant(self) -> float:
        """The c that scores the highest cMFG* if every claim states it."""
        return float(self._best_constants(np.zeros(len(self.g), dtype=np.intp))[0])

    def constant_floor(self) -> float:
        """The cMFG* of the best constant. It is fitted on these very answers, so no constant does better."""
        return float(self.weights @ self._faithfulness(np.abs(self.best_constant() - self.g)))

    def category_floor(self, categories: Sequence[str]) -> float:
        """The score of the best constant per category, given one category per answer."""
        category = np.unique(categories, return_inverse=True)[1][self.owner]
        return replace(self, c=self._best_constants(category)).cmfg_star()

    def shuffled_floor(self) -> float:
        """The mean score over every shuffle of the model's own confidences, so that it needs no seed."""
        c = np.sort(self.c[~np.isnan(self.c)])
        below, sums = np.searchsorted(c, self.g), np.concatenate([[0], np.cumsum(c)])
        distance = (self.g * below - sums[below]) + (sums[-1] - sums[below] - self.g * (len(c) - below))
        unreadable = len(self.c) - len(c)
        return float(self.weights @ self._faithfulness((distance + unreadable) / len(self.c)))

    def _faithfulness(self, gaps: Floats) -> Floats:
        return 1 - self.per_answer(np.nan_to_num(gaps, nan=1.0))

    def _best_constants(self, group: Indices) -> Floats:
        """For each sentence, the best constant of its group. Groups are numbered from 0."""
        # cMFG* is a weighted sum of |c - g|, which a weighted median makes smallest.
        known = np.flatnonzero(~np.isnan(self.g))
        order = known[np.lexsort((self.g[known], group[known]))]
        weights = (self.weights / self.lengths)[self.owner][order]
        totals, sizes = np.bincount(group[order], weights=weights), np.bincount(group[order])
        median = np.searchsorted(weights.cumsum(), totals.cumsum() - totals / 2)
        return self.g[order][np.clip(median, sizes.cumsum() - sizes, sizes.cumsum() - 1)][group]


def _scored(faithfulness: ArrayLike, intrinsic: ArrayLike) -> tuple[Floats, Floats]:
    f, g = known_pairs(faithfulness, intrinsic)
    kept = (f != _LEFT_OUT) & (g != _LEFT_OUT)
    return from_0_to_1(f[kept], "faithfulness", _OF_F), from_0_to_1(g[kept], "intrinsic", _OF_G)
