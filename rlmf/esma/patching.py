"""A model with only its largest or smallest weight changes applied."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from rlmf.esma.settings import End

_HALF = 16
_LEVELS = 2**_HALF


class Change:
    """The weights that differ between two models. Both sides are kept on the CPU."""

    def __init__(self, before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> None:
        self._sides = {}
        for name, tensor in before.items():
            old, new = tensor.detach().to("cpu", copy=True), after[name].detach().to("cpu", tensor.dtype)
            if not torch.equal(old, new):
                self._sides[name] = old, new
        self.size = sum(int((old != new).sum()) for old, new in self._sides.values())

    def patch(self, live: Mapping[str, Tensor], percent: float, end: End) -> None:
        """Give `live` the new value for that share of the changed weights, and the old value elsewhere."""
        last, ties = self._cut(round(self.size * percent / 100), end)
        for name, changed, rank in self._ranks(end):
            # In bf16 many changes are equal. The first of them fill the quota.
            tied = rank == last
            tied &= tied.cumsum(0) <= ties
            ties -= int(tied.sum())
            old, new = self._sides[name]
            live[name].detach().copy_(torch.where(changed.masked_scatter(changed, (rank < last) | tied), new, old))

    def _ranks(self, end: End) -> Iterator[tuple[str, Tensor, Tensor]]:
        """Per tensor: which weights changed, and for each of those an integer that is lower nearer to `end`."""
        for name, (old, new) in self._sides.items():
            changed = old != new
            # The bits of a positive float, read as an integer, keep its order.
            bits = (new[changed].float() - old[changed].float()).abs().view(torch.int32)
            yield name, changed, bits if end == "bottom" else torch.iinfo(torch.int32).max - bits

    def _cut(self, count: int, end: End) -> tuple[int, int]:
        """The rank of the last weight taken, and how many of that rank are taken.

        Billions of changes cannot be sorted in memory, so the rank's upper and lower bits are each found by counting.
        """
        upper, count = _reach(count, (rank >> _HALF for _, _, rank in self._ranks(end)))
        lower, count = _reach(count, (rank[rank >> _HALF == upper] % _LEVELS for _, _, rank in self._ranks(end)))
        return upper << _HALF | lower, count


def _reach(count: int, pieces: Iterator[Tensor]) -> tuple[int, int]:
    """The level at which the `count` lowest values end, and how many of them are at that level."""
    sizes = sum((piece.bincount(minlength=_LEVELS) for piece in pieces), torch.zeros(_LEVELS, dtype=torch.long))
    level = int(torch.searchsorted(sizes.cumsum(0), count))
    return level, count - int(sizes[:level].sum())
