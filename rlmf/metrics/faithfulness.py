"""MFG, cMFG and cMFG*. A faithfulness that is None or negative marks an answer to leave out."""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from rlmf.metrics.arrays import Floats, equal_count_bins, equal_width_bins, known_pairs, shared_among_ties

BINS = 10


def mfg(faithfulness: ArrayLike) -> float | None:
    f, _ = known_pairs(faithfulness, faithfulness)
    return float(f.mean()) if len(f) else None


def cmfg(faithfulness: ArrayLike, intrinsic: ArrayLike) -> float | None:
    """The mean of per-bin mean F, over the equal-width bins of g that are not empty."""
    f, g = known_pairs(faithfulness, intrinsic)
    return float(np.mean([f[rows].mean() for rows in equal_width_bins(g, BINS)])) if len(f) else None


def cmfg_star(faithfulness: ArrayLike, intrinsic: ArrayLike) -> float | None:
    """The mean F of equal-count bins of g, weighted by the bins' widths."""
    f, g = known_pairs(faithfulness, intrinsic)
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
