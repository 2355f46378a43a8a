"""Pre-SFT's loss."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rlmf.models.chat import Chat, Tokens
from rlmf.models.logits import logits_at
from rlmf.models.numbers import confidence_reader
from rlmf.models.profile import Profile
from rlmf.training.settings import SftSettings
from rlmf.training.sft.targets import Target


class SftLoss:
    """Cross-entropy on the completions alone, plus `confidence_loss` times (E[c] - g)².

    Each term is a sum over the targets, divided by a count over the `whole` of which they are a part. So the losses of
    the parts add up to that of the whole.
    """

    def __init__(self, chat: Chat, profile: Profile, settings: SftSettings) -> None:
        self._settings, self._numbers = settings, confidence_reader(chat, profile)

    def __call__(self, model: Any, targets: Sequence[Target], whole: Sequence[Target] = ()) -> Tensor:
        """The share of `whole`'s loss that comes from these targets. By default they are the whole."""
        whole, sequences = whole or targets, self.sequences(targets)
        places = [range(-len(target.completion), 0) for target in targets]
        # One call, since under ZeRO-3 every process must make as many.
        logits = logits_at(model, sequences, places + [range(-1, 0)] * (len(sequences) - len(targets)))

        label_l = logits.row_c.new_tensor([token for target in targets for token in target.completion])
        log_l = logits[: len(label_l)].log_probability(label_l)
        loss = -(log_l * self._token_weights(targets).to(log_l)).sum() / self._token_weights(whole).sum()
        if len(sequences) > len(targets):
            expected_n = self._numbers.from_logits(logits[len(label_l) :]).expected()
            intrinsic_n = expected_n.new_tensor([g for target in targets for g in target.intrinsic])
            weight_n = expected_n.new_tensor([weight for target in targets for weight in target.weights])
            gap = (weight_n * (expected_n - intrinsic_n) ** 2).sum() / sum(len(target.intrinsic) for target in whole)
            loss = loss + self._settings.confidence_loss * gap
        return loss

    def sequences(self, targets: Sequence[Target]) -> list[Tokens]:
        """All that the model is run on: each target, and then the contexts from which E[c] is read."""
        spans = [(t, *span) for t in targets for span in t.confidences if self._settings.confidence_loss]
        prefixes = [t.prompt + t.completion[:start] for t, start, _ in spans]
        contexts = self._numbers.contexts(prefixes, [t.completion[start:stop] for t, start, stop in spans])
        return [target.prompt + target.completion[:-1] for target in targets] + contexts

    def _token_weights(self, targets: Sequence[Target]) -> Tensor:
        weights = [torch.ones(len(target.completion)) for target in targets]
        for target, weight_t in zip(targets, weights, strict=True):
            for start, stop in target.confidences:
                weight_t[start:stop] = self._settings.confidence_weight
        return torch.cat(weights)
