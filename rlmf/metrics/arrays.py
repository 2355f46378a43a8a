"""What the metrics share: reading their input, and binning it so that row order cannot matter."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlmf.support.errors import UserError

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]


def known_pairs(left: ArrayLike, right: ArrayLike) -> tuple[Floats, Floats]:
    """Two parallel arrays, without the rows where either is None or NaN."""
    try:
        a, b = np.asarray(left, dtype=float), np.asarray(right, dtype=float)
    except (ValueError, TypeError, OverflowError) as error:
        raise UserError(f"A metric takes arrays of numbers, with None for a missing one: {error}.") from error
    if a.ndim != 1 or a.shape != b.shape:
        raise UserError(f"A metric takes two flat arrays of one length, not shapes {a.shape} and {b.shape}.")
    known = ~(np.isnan(a) | np.isnan(b))
    return a[known], b[known]


def from_0_to_1(values: Floats, name: str, advice: str) -> Floats:
    """The values as they are. If any lies outside, the error names the argument and gives the advice."""
    if len(values) and not 0 <= values.min() <= values.max() <= 1:
        raise UserError(
            f"`{name}` must lie from 0 to 1, and runs from {values.min():g} to {values.max():g}. {advice} "
            "For a missing value, pass None."
        )
    return values


def shared_among_ties(values: Floats, keys: Floats) -> Floats:
    """Each value replaced by the mean of those with the same key."""
    _, tie, counts = np.unique(keys.round(12), return_inverse=True, return_counts=True)
    return np.asarray((np.bincount(tie, weights=values) / counts)[tie])


def equal_count_bins(keys: Floats, bins: int) -> list[Indices]:
    """Row numbers by rising key. The first bins take the remainder."""
    return np.array_split(np.argsort(keys, kind="stable"), min(bins, len(keys)))


def equal_width_bins(keys: Floats, bins: int) -> list[Indices]:
    """Row numbers of the bins that are not empty. An edge belongs to the upper bin, and 1 to the last."""
    number = _bin_numbers(keys, bins)
    return [np.flatnonzero(number == each) for each in np.unique(number)]


def shares_by_band(keys: Floats, bins: int) -> Floats:
    """The share of the keys in each of those bins, the empty ones too."""
    return np.bincount(_bin_numbers(keys, bins), minlength=bins) / len(keys)


def _bin_numbers(keys: Floats, bins: int) -> Indices:
    return np.minimum(np.floor((keys * bins).round(9)), bins - 1).astype(np.intp)
