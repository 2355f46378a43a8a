"""The metrics again, for many resamples of the questions at once.

Each class is built once from the answers, and then takes `counts` of shape (resamples, questions). `question` gives
each answer's column, so several answers to one question are drawn together, and every column has an answer.
Answers that tie are summed, and nothing is sorted twice. Tests hold these equal to the plain metrics of the drawn rows.
"""

import numpy as np
from scipy.sparse import csr_array

from rlmf.metrics.arrays import Floats, Indices
from rlmf.metrics.faithfulness import BINS, Confidences


class _Sums:
    """Per resample, the sum of `values` over the drawn rows of each group."""

    def __init__(self, values: Floats, group: Indices, question: Indices) -> None:
        self._matrix = csr_array((values, (group, question)))

    def __call__(self, counts: Floats) -> Floats:
        return np.ascontiguousarray((self._matrix @ counts.T).T)


class ResampledFaithfulness:
    def __init__(self, scores: Confidences, question: Indices) -> None:
        self.effective_questions = float(1 / np.sum(np.bincount(question, weights=scores.weights) ** 2))
        """How many equally weighted questions would give as steady a mean (Kish)."""
        self._g, level = np.unique(scores.per_answer(scores.g).round(12), return_inverse=True)
        self._sizes = _Sums(np.ones(len(scores)), level, question)
        self._faithfulness = _Sums(scores.faithfulness(), level, question)
        # A cell holds the sentences that share their own g and their answer's, by rising g.
        known = ~np.isnan(scores.g)
        owner = scores.owner[known]
        sentence_g, rank = np.unique(scores.g[known], return_inverse=True)
        cells, cell = np.unique(rank * len(self._g) + level[owner], return_inverse=True)
        self._cell_g, self._cell_level = sentence_g[cells // len(self._g)], cells % len(self._g)
        self._cells = _Sums(1 / scores.lengths[owner], cell, question[owner])

    def cmfg_star(self, counts: Floats) -> Floats:
        return np.vecdot(self._weights(counts), self._faithfulness(counts))

    def against_the_constant(self, counts: Floats) -> dict[str, Floats]:
        """cMFG*, and its gain over the best constant, which each resample fits anew."""
        weights = self._weights(counts)
        score = np.vecdot(weights, self._faithfulness(counts))
        mass = self._cells(counts) * weights[:, self._cell_level]
        below = mass.cumsum(axis=1)
        constant = self._cell_g[(below >= below[:, -1:] / 2).argmax(axis=1)]
        floor = np.vecdot(mass, 1 - np.abs(constant[:, None] - self._cell_g))
        return {"cmfg_star": score, "gain": score - floor}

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
    def __init__(self, values: Floats, question: Indices) -> None:
        self._sums, self._sizes = np.bincount(question, weights=values), np.bincount(question).astype(float)

    def __call__(self, counts: Floats) -> Floats:
        return counts @ self._sums / (counts @ self._sizes)


def _ranks(sizes: Floats) -> tuple[Floats, Floats]:
    """Where each level ends, and each equal-count bin begins, with the resamples' sorted rows laid end to end."""
    ends = sizes.cumsum()
    totals, bins = sizes.sum(axis=1, keepdims=True), np.arange(BINS + 1)
    starts = ends.reshape(sizes.shape)[:, -1:] - totals
    return ends, starts + bins * (totals // BINS) + np.minimum(bins, totals % BINS)
