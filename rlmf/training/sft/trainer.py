"""Pre-SFT's targets and loss, on TRL's SFTTrainer."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from typing import Any

import torch
from accelerate.utils import gather_object
from datasets import Dataset
from torch import Tensor
from trl import SFTConfig, SFTTrainer

from rlmf.core.records import Answer
from rlmf.core.rewards import balancing_weight, counts_by_level
from rlmf.core.tags import TAG
from rlmf.models.chat import Chat, Tokens
from rlmf.models.logits import logits_at, tokens_run
from rlmf.models.numbers import NumberReader, confidence_tokens
from rlmf.models.profile import Profile
from rlmf.support.errors import UserError
from rlmf.training.settings import SftSettings
from rlmf.training.sft.best import KeepTheBest, hold_out
from rlmf.training.sft.drafts import Marking, marked_target
from rlmf.training.trainer import BaseTrainer

# Even if each needs its logits, that is about 9 GB for a vocabulary of 150,000.
TOKENS_PER_PASS = 4096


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
    """A row of its dataset is a question with all its targets, since they share the work on its prompt.

    The loss is a mean over a whole step, so its gradient is the same however that is cut into processes, batches and
    passes.
    """

    loss_is_scaled_for_ga = False

    def __init__(self, model: Any, args: SFTConfig, chat: Chat, targets: list[Target], settings: SftSettings) -> None:
        self._settings, self._numbers = settings, NumberReader(chat)
        if settings.confidence_balance:
            counts = counts_by_level(g for target in targets for g in target.intrinsic)
            targets = [replace(t, weights=[balancing_weight(g, counts) for g in t.intrinsic]) for t in targets]
        questions = [list(same) for _, same in groupby(targets, key=lambda target: target.prompt)]
        questions, held_out = hold_out(questions, settings.validation_share, args.seed)
        self.held_out = [target for question in held_out for target in question]
        by_question = [list(map(asdict, question)) for question in questions]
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
        if self.held_out:
            self.add_callback(KeepTheBest(self.held_out_loss))

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: Any) -> tuple[list[Any], None]:
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        whole = gather_object([target for batch in batches for target in batch["targets"]])
        # Trainer takes the mean over batches and processes, where their shares should add up.
        return [batch | {"whole": whole, "scale": len(batches) * self.args.world_size} for batch in batches], None

    def training_step(self, model: Any, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Tensor:
        passes, ends_a_step, losses = self._passes(inputs), self.accelerator.sync_gradients, []
        for each in passes:
            # DeepSpeed updates the weights in any backward pass that has this set.
            self.accelerator.sync_gradients = ends_a_step and each is passes[-1]
            losses.append(super().training_step(model, each))
        return torch.stack(losses).sum()

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Tensor:
        with self.mixed_precision():
            loss = sft_loss(model, inputs["targets"], self._numbers, self._settings, inputs["whole"])
        return self.check_finite("the loss", loss * inputs["scale"])

    def held_out_loss(self) -> float:
        """Every process calls this, and gets the same."""
        own = self.held_out[self.args.process_index :: self.args.world_size]
        passes = self._passes({"targets": own, "whole": self.held_out, "scale": 1})
        model: Any = self.model_wrapped
        model.eval()
        with torch.no_grad():
            return float(sum(gather_object([self.compute_loss(model, each).item() for each in passes])))

    def _passes(self, batch: dict[str, Any]) -> list[dict[str, Any]]:
        """Processes meet in each pass, so one that has fewer than the others adds some that count for nothing."""
        parts = self._parts(batch["targets"]) if batch["targets"] else []
        shortest = min(batch["whole"], key=lambda target: len(target.prompt) + len(target.completion))
        idle = range(max(gather_object([len(parts)])) - len(parts))
        return [batch | {"targets": part} for part in parts] + [
            batch | {"targets": [shortest], "scale": 0} for _ in idle
        ]

    def _parts(self, targets: list[Target]) -> list[list[Target]]:
        """Halved until each fits in a pass, or is a single target."""
        sequences, _ = _to_run(targets, self._numbers, self._settings)
        most = self._settings.tokens_per_pass or TOKENS_PER_PASS
        if len(targets) == 1 or tokens_run(self.model, sequences) <= most:
            return [targets]
        targets, half = sorted(targets, key=lambda target: len(target.prompt)), len(targets) // 2
        return self._parts(targets[:half]) + self._parts(targets[half:])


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


def sft_loss(
    model: Any, targets: Sequence[Target], numbers: NumberReader, settings: SftSettings, whole: Sequence[Target] = ()
) -> Tensor:
    """Cross-entropy on the completions alone, plus `confidence_loss` times (E[c] - g)².

    Each term is a sum over `targets`, divided by a count over the `whole` of which they are a part. So the losses of
    the parts add up to that of the whole.
    """
    whole = whole or targets
    logits = logits_at(model, *_to_run(targets, numbers, settings))

    label_l = logits.row_c.new_tensor([token for target in targets for token in target.completion])
    log_l = logits[: len(label_l)].log_probability(label_l)
    weight_l = _token_weights(targets, settings.confidence_weight).to(log_l)
    loss = -(log_l * weight_l).sum() / _token_weights(whole, settings.confidence_weight).sum()
    if settings.confidence_loss and any(target.intrinsic for target in targets):
        expected_n = numbers.from_logits(logits[len(label_l) :]).expected()
        intrinsic_n = expected_n.new_tensor([g for target in targets for g in target.intrinsic])
        weight_n = expected_n.new_tensor([weight for target in targets for weight in target.weights])
        sentences = sum(len(target.intrinsic) for target in whole)
        loss = loss + settings.confidence_loss * (weight_n * (expected_n - intrinsic_n) ** 2).sum() / sentences
    return loss


def _to_run(
    targets: Sequence[Target], numbers: NumberReader, settings: SftSettings
) -> tuple[list[Tokens], list[range]]:
    """The sequences, and the places in each whose logits the loss reads."""
    sequences = [target.prompt + target.completion[:-1] for target in targets]
    places = [range(-len(target.completion), 0) for target in targets]
    prefixes = [t.prompt + t.completion[:start] for t in targets for start, _ in t.confidences]
    contexts = numbers.contexts(prefixes) if settings.confidence_loss else []
    return sequences + contexts, places + [range(-1, 0)] * len(contexts)


def _token_weights(targets: Sequence[Target], of_a_confidence: float) -> Tensor:
    weights = [torch.ones(len(target.completion)) for target in targets]
    for target, weight_t in zip(targets, weights, strict=True):
        for start, stop in target.confidences:
            weight_t[start:stop] = of_a_confidence
    return torch.cat(weights)


def _collate(questions: list[dict[str, Any]]) -> dict[str, Any]:
    return {"targets": [Target(**target) for question in questions for target in question["targets"]]}
