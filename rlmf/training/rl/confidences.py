"""Training signals aimed at the confidence tokens of a batch of rollouts."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.trainer_callback import ExportableState, TrainerCallback
from typing_extensions import override

from rlmf.core.rewards import LEVELS, balancing_weight, counts_by_level
from rlmf.models.logits import Logits
from rlmf.models.numbers import Reader


class LevelCounter(TrainerCallback, ExportableState):
    """The counts of a training run so far. Checkpoints hold them, so that a resumed run weighs as an unbroken one.

    They are stored under the name of this class.
    """

    def __init__(self) -> None:
        self.counts = [1] * LEVELS

    def add(self, intrinsic: Iterable[float | None]) -> None:
        """Count a step's g, by level."""
        self.counts = [old + new for old, new in zip(self.counts, counts_by_level(intrinsic), strict=True)]

    @override
    def state(self) -> dict[str, Any]:
        return {"args": {}, "attributes": {"counts": self.counts}}

    @override
    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if saved := state.stateful_callbacks.get(type(self).__name__):
            self.counts = saved["attributes"]["counts"]
        else:
            state.stateful_callbacks[type(self).__name__] = self.state()


def mask_of(spans: Sequence[Sequence[range]], width: int) -> Tensor:
    """Per token: whether it lies in one of its row's spans."""
    mask_bt = torch.zeros(len(spans), width)
    for row, row_spans in enumerate(spans):
        for span in row_spans:
            mask_bt[row, span.start : span.stop] = 1
    return mask_bt


def locate(
    spans: Sequence[Sequence[range]], intrinsic: Sequence[Sequence[float | None]], width: int
) -> tuple[Tensor, Tensor]:
    """Per token: whether it writes a confidence, and the g of the confidence that starts there (else NaN)."""
    intrinsic_bt = torch.full((len(spans), width), torch.nan)
    for row, (row_spans, row_intrinsic) in enumerate(zip(spans, intrinsic, strict=True)):
        for span, g in zip(row_spans, row_intrinsic, strict=True):
            intrinsic_bt[row, span.start] = torch.nan if g is None else g
    return mask_of(spans, width), intrinsic_bt


class ConfidenceLoss:
    """(E[c] - g)², averaged over each completion's sentences and then over the batch. `counts` balances it over g.

    E[c] is the number's mean under the token probabilities. To a cross-entropy, 0.7 is as far from 0.8 as from 0.1.
    """

    def __init__(self, numbers: Reader, batch: dict[str, Tensor], counts: list[int] | None) -> None:
        completion_bt = batch["completion_ids"]
        intrinsic_bt = batch["intrinsic"][:, : completion_bt.size(1)]
        known_bt = ~intrinsic_bt.isnan() & batch["completion_mask"].bool()
        prompts = [row[on.bool()].tolist() for row, on in zip(batch["prompt_ids"], batch["prompt_mask"], strict=True)]
        starts = known_bt.nonzero().tolist()
        prefixes = [prompts[row] + completion_bt[row, :place].tolist() for row, place in starts]
        written = [completion_bt[row, place:].tolist() for row, place in starts]
        # Sharded weights are gathered in every forward pass, so no process may skip one.
        self.contexts = numbers.contexts(prefixes or prompts[:1], written or None)
        self._numbers, self._intrinsic_n = numbers, intrinsic_bt[known_bt]
        self._share_n = (known_bt / known_bt.sum(1, keepdim=True).clamp(min=1))[known_bt] / len(completion_bt)
        if counts is not None:
            self._share_n *= self._share_n.new_tensor([balancing_weight(g, counts) for g in self._intrinsic_n.tolist()])

    def __call__(self, logits: Logits) -> Tensor:
        """Given the logits after its `contexts`."""
        expected_n = self._numbers.from_logits(logits).expected()[: len(self._intrinsic_n)]
        return (self._share_n * (expected_n - self._intrinsic_n) ** 2).sum()
