"""Pre-SFT's targets and loss, on TRL's SFTTrainer."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor
from trl import SFTConfig, SFTTrainer

from rlmf.core.records import Answer
from rlmf.core.rewards import balancing_weight, counts_by_level
from rlmf.core.tags import TAG
from rlmf.models.chat import Chat, Tokens
from rlmf.models.logits import logits_at
from rlmf.models.numbers import NumberReader, confidence_tokens
from rlmf.models.profile import Profile
from rlmf.support.errors import UserError
from rlmf.training.settings import SftSettings
from rlmf.training.sft.drafts import Marking, marked_target
from rlmf.training.trainer import BaseTrainer


@dataclass(frozen=True)
class Target:
    prompt: Tokens
    completion: Tokens
    confidences: list[tuple[int, int]]
    """Where in the completion each starts and stops."""
    intrinsic: list[float]
    weights: list[float]
    """Of each sentence in the confidence loss."""


class PreSftTrainer(BaseTrainer, SFTTrainer):
    """A row of its dataset is a question with all its targets, since they share the work on its prompt."""

    loss_is_scaled_for_ga = False

    def __init__(self, model: Any, args: SFTConfig, chat: Chat, targets: list[Target], settings: SftSettings) -> None:
        self._settings, self._numbers = settings, NumberReader(chat)
        if settings.confidence_balance:
            counts = counts_by_level(g for target in targets for g in target.intrinsic)
            targets = [replace(t, weights=[balancing_weight(g, counts) for g in t.intrinsic]) for t in targets]
        by_question = [list(map(asdict, same)) for _, same in groupby(targets, key=lambda target: target.prompt)]
        a_step = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
        steps = args.num_train_epochs * math.ceil(len(by_question) / a_step)
        if args.max_steps < 0 and settings.min_steps and steps < settings.min_steps:
            args.max_steps = settings.min_steps
        head = model.get_output_embeddings()
        # TRL refuses a LoRA on the output layer, which its own loss goes around. Ours goes through it.
        model.get_output_embeddings = getattr(head, "get_base_layer", lambda: head)
        try:
            super().__init__(model, args, _collate, Dataset.from_dict({"targets": by_question}), None, chat.tokenizer)
        finally:
            del model.get_output_embeddings

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Tensor:
        with self.mixed_precision():
            loss = sft_loss(model, inputs["targets"], self._numbers, self._settings)
        return self.check_finite("the loss", loss)


def build_targets(chat: Chat, drafts: Iterable[Answer], profile: Profile, mark: Marking) -> list[Target]:
    end_of_turn = chat.end_of_turn()
    targets = []
    for draft in drafts:
        if marked := marked_target(draft, mark):
            text, intrinsic = marked
            completion = [*chat.encode(text), end_of_turn]
            confidences = [(span.start, span.stop) for span in confidence_tokens(chat, completion)]
            intrinsic = intrinsic if TAG.search(text) else []
            if len(confidences) == len(intrinsic):
                prompt = chat.prompt(profile.messages(draft))
                targets.append(Target(prompt, completion, confidences, intrinsic, [1.0] * len(intrinsic)))
    if not targets:
        raise UserError(
            "The model finished no sentence that pre-SFT could learn from: every draft was empty or cut off. "
            "Raise sft.drafts.max_tokens, or ask for shorter answers in sft.drafts.instruction."
        )
    return targets


def sft_loss(model: Any, targets: Sequence[Target], numbers: NumberReader, settings: SftSettings) -> Tensor:
    """Cross-entropy on the completions alone, plus `confidence_loss` times (E[c] - g)²."""
    sequences = [target.prompt + target.completion[:-1] for target in targets]
    places = [range(-len(target.completion), 0) for target in targets]
    prefixes = [t.prompt + t.completion[:start] for t in targets for start, _ in t.confidences]
    contexts = numbers.contexts(prefixes) if settings.confidence_loss else []
    logits = logits_at(model, sequences + contexts, places + [range(-1, 0)] * len(contexts))

    label_l = logits.row_c.new_tensor([token for target in targets for token in target.completion])
    log_l = logits[: len(label_l)].log_probability(label_l)
    weight_l = torch.cat([_token_weights(target, settings.confidence_weight) for target in targets]).to(log_l)
    loss = -(log_l * weight_l).sum() / weight_l.sum()
    if contexts:
        expected_n = numbers.from_logits(logits[len(label_l) :]).expected()
        intrinsic_n = expected_n.new_tensor([g for target in targets for g in target.intrinsic])
        weight_n = expected_n.new_tensor([weight for target in targets for weight in target.weights])
        loss = loss + settings.confidence_loss * (weight_n * (expected_n - intrinsic_n) ** 2).mean()
    return loss


def _token_weights(target: Target, of_a_confidence: float) -> Tensor:
    weight_t = torch.ones(len(target.completion))
    for start, stop in target.confidences:
        weight_t[start:stop] = of_a_confidence
    return weight_t


def _collate(questions: list[dict[str, Any]]) -> dict[str, Any]:
    return {"targets": [Target(**target) for question in questions for target in question["targets"]]}
