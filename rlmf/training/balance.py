"""Weights under which every level of g counts alike, as it does in cMFG*."""

from collections.abc import Iterable
from typing import Any

from transformers.trainer_callback import ExportableState, TrainerCallback

_BINS = 5
# A tenth of the weight is spread evenly beforehand, so that a rare level cannot take over a batch.
_SMOOTHING = 0.1


def counts_by_level(intrinsic: Iterable[float | None]) -> list[int]:
    levels = [_level(g) for g in intrinsic if g is not None]
    return [levels.count(level) for level in range(_BINS)]


def balancing_weight(g: float, counts: list[int]) -> float:
    """The inverse of how common this level of g is. It averages 1 over the counted values."""
    inverse = [1 / (count + _SMOOTHING * sum(counts) / _BINS) for count in counts]
    return inverse[_level(g)] * sum(counts) / sum(count * each for count, each in zip(counts, inverse, strict=True))


class LevelCounter(TrainerCallback, ExportableState):
    """The counts of a training run so far. Checkpoints hold them, so that a resumed run weighs as an unbroken one."""

    def __init__(self) -> None:
        self.counts = [1] * _BINS

    def add(self, intrinsic: Iterable[float | None]) -> None:
        self.counts = [old + new for old, new in zip(self.counts, counts_by_level(intrinsic), strict=True)]

    def state(self) -> dict[str, Any]:
        return {"args": {}, "attributes": {"counts": self.counts}}

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if saved := state.stateful_callbacks.get(type(self).__name__):
            self.counts = saved["attributes"]["counts"]
        else:
            state.stateful_callbacks[type(self).__name__] = self.state()


def _level(g: float) -> int:
    return min(int(g * _BINS + 1e-6), _BINS - 1)
