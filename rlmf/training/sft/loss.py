"""Pre-SFT's loss."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from rlmf.models.chat import Chat, Tokens
from rlmf.models.logits import Logits, logits_at
from rlmf.models.numbers import Numbers, confidence_reader, self_judgment_reader
from rlmf.models.profile import Profile
from rlmf.training.settings import SftSettings
from rlmf.training.sft.targets import Target

_TENTHS = 10


class SftLoss:
    """Cross-entropy on the completions alone, plus `confidence_loss` times (E[c] - g)².

    Under settings with a `second_round`, also its two terms. Each term is a sum over the targets, divided by a count
    over the `whole` of which they are a part. So the losses of the parts add up to that of the whole.
    """

    def __init__(self, chat: Chat, profile: Profile, settings: SftSettings) -> None:
        second = settings.second_round
        self._confidence_loss, self._sharpening = settings.confidence_loss, second.sharpening if second else 0
        self._self_judgment = second.self_judgment if second else 0
        # The second round's numbers are the model's own, and copying them would hold it back from g.
        self._of_a_confidence = 0 if second else settings.confidence_weight
        # Its answers were drawn at this temperature. At any other, learning them would move the g just measured.
        self._temperature = profile.sampling.temperature if second else 1
        self._confidences = confidence_reader(chat, profile)
        self._judgments = self._confidences if profile.inline_self_judgment else self_judgment_reader(chat, profile)

    def __call__(self, model: Any, targets: Sequence[Target], whole: Sequence[Target] = ()) -> Tensor:
        whole = whole or targets
        of_answers, of_confidences, of_judgments = self._logits(model, targets)
        loss = self._cross_entropy(of_answers, targets) / self._token_weights(whole).sum()
        if len(of_confidences.row_c):
            sentences = sum(len(target.intrinsic) for target in whole)
            loss = loss + self._of_confidences(self._confidences.from_logits(of_confidences), targets) / sentences
        if len(of_judgments.row_c):
            gold_n = loss.new_tensor([target.gold_faithfulness for target in targets])
            term = _surprise_at(self._judgments.from_logits(of_judgments), gold_n).sum()
            loss = loss + self._self_judgment * term / len(whole)
        return loss

    def sequences(self, targets: Sequence[Target]) -> list[Tokens]:
        """All that the model is run on."""
        return [each for part in self._parts(targets) for each in part]

    def _parts(self, targets: Sequence[Target]) -> tuple[list[Tokens], list[Tokens], list[Tokens]]:
        spans = [(t, *span) for t in targets for span in t.confidences if self._confidence_loss or self._sharpening]
        prefixes = [t.prompt + t.completion[:start] for t, start, _ in spans]
        written = [t.completion[start:stop] for t, start, stop in spans]
        judged = [t.before_self_judgment for t in targets if self._self_judgment and t.before_self_judgment]
        answers = [target.prompt + target.completion[:-1] for target in targets]
        return answers, self._confidences.contexts(prefixes, written), self._judgments.contexts(judged)

    def _logits(self, model: Any, targets: Sequence[Target]) -> list[Logits]:
        """From one call, since under ZeRO-3 every process must make as many."""
        answers, confidences, judgments = self._parts(targets)
        places = [range(-len(target.completion), 0) for target in targets]
        ends = [range(-1, 0)] * (len(confidences) + len(judgments))
        logits = logits_at(model, answers + confidences + judgments, places + ends)
        edges = accumulate([0, sum(map(len, places)), len(confidences), len(judgments)])
        return [logits[start:stop] for start, stop in pairwise(edges)]

    def _cross_entropy(self, logits: Logits, targets: Sequence[Target]) -> Tensor:
        if self._temperature != 1:
            logits = Logits(logits.distinct_dv.float() / self._temperature, logits.row_c)
        log_l = logits.log_probability(logits.row_c.new_tensor([token for t in targets for token in t.completion]))
        return -(log_l * self._token_weights(targets).to(log_l)).sum()

    def _of_confidences(self, numbers: Numbers, targets: Sequence[Target]) -> Tensor:
        expected_n = numbers.expected()
        intrinsic_n = expected_n.new_tensor([g for target in targets for g in target.intrinsic])
        weight_n = expected_n.new_tensor([weight for target in targets for weight in target.weights])
        loss = self._confidence_loss * (weight_n * (expected_n - intrinsic_n) ** 2).sum()
        return loss + self._sharpening * _surprise_at(numbers, expected_n.detach()).sum() if self._sharpening else loss

    def _token_weights(self, targets: Sequence[Target]) -> Tensor:
        weights = [torch.ones(len(target.completion)) for target in targets]
        for target, weight_t in zip(targets, weights, strict=True):
            for start, stop in target.confidences:
                weight_t[start:stop] = self._of_a_confidence
        return torch.cat(weights)


def _surprise_at(numbers: Numbers, value_n: Tensor) -> Tensor:
    """Cross-entropy against the narrowest distribution over tenths whose mean is the value.

    Unlike a penalty on the variance, which pulls to the likeliest number, it leaves the mean where it is.
    """
    tenth_t = torch.arange(_TENTHS + 1, device=value_n.device)
    nearest_k = (numbers.value_k * _TENTHS).round().long()
    probability_nt = value_n.new_zeros(len(value_n), len(tenth_t)).index_add(1, nearest_k, numbers.probability_nk)
    wanted_nt = (1 - (value_n[:, None] * _TENTHS - tenth_t).abs()).clamp(min=0)
    return -(wanted_nt * probability_nt.clamp(min=1e-30).log()).sum(-1)
