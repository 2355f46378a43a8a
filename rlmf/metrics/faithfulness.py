"""MFG, cMFG and cMFG*. A faithfulness that is None, NaN or -1 marks an answer to leave out."""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from rlmf.metrics.arrays import Floats, equal_count_bins, equal_width_bins, from_0_to_1, known_pairs, shared_among_ties

BINS = 10
# The marker of RLMF's reference code. Any other negative number comes of a confidence on the wrong scale.
_LEFT_OUT = -1
_OF_G = "Divide a scale of 0 to 100 by 100."
_OF_F = "It is 1 - |c - g|, so if your confidences are on a scale of 0 to 100, divide them by 100 first."


def mfg(faithfulness: ArrayLike) -> float | None:
    f, _ = _scored(faithfulness, faithfulness)
    return float(f.mean()) if len(f) else None


def cmfg(faithfulness: ArrayLike, intrinsic: ArrayLike) -> float | None:
    """The mean of per-bin mean F, over the equal-width bins of g that are not empty."""
    f, g = _scored(faithfulness, intrinsic)
    return float(np.mean([f[rows].mean() for rows in equal_width_bins(g, BINS)])) if len(f) else None


def cmfg_star(faithfulness: ArrayLike, intrinsic: ArrayLike) -> float | None:
    """The mean F of equal-count bins of g, weighted by the bins' widths."""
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


def _scored(faithfulness: ArrayLike, intrinsic: ArrayLike) -> tuple[Floats, Floats]:
    f, g = known_pairs(faithfulness, intrinsic)
    kept = (f != _LEFT_OUT) & (g != _LEFT_OUT)
    return from_0_to_1(f[kept], "faithfulness", _OF_F), from_0_to_1(g[kept], "intrinsic", _OF_G)
