"""Pre-SFT's batches, on TRL's SFTTrainer."""

import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import groupby
from typing import Any

import torch
from accelerate.utils import gather_object
from datasets import Dataset
from torch import Tensor
from trl import SFTConfig, SFTTrainer

from rlmf.core.rewards import balancing_weight, counts_by_level
from rlmf.models.chat import Chat
from rlmf.models.logits import tokens_run
from rlmf.models.profile import Profile
from rlmf.training.settings import SftSettings
from rlmf.training.sft.best import KeepTheBest, hold_out
from rlmf.training.sft.loss import SftLoss
from rlmf.training.sft.targets import Target
from rlmf.training.trainer import BaseTrainer

# Even if each needs its logits, that is about 9 GB for a vocabulary of 150,000.
TOKENS_PER_PASS = 4096


class PreSftTrainer(BaseTrainer, SFTTrainer):
    """A row of its dataset is a question with all its targets, since they share the work on its prompt.

    The loss is a mean over a whole step, so its gradient is the same however that is cut into processes, batches and
    passes.
    """

    loss_is_scaled_for_ga = False

    def __init__(
        self, model: Any, args: SFTConfig, chat: Chat, targets: list[Target], settings: SftSettings, profile: Profile
    ) -> None:
        self._settings, self._loss = settings, SftLoss(chat, profile, settings)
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
        """A step's batches, each with the targets of the `whole` step, over which the loss is a mean."""
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        whole = gather_object([target for batch in batches for target in batch["targets"]])
        # Trainer takes the mean over batches and processes, where their shares should add up.
        return [batch | {"whole": whole, "scale": len(batches) * self.args.world_size} for batch in batches], None

    def training_step(self, model: Any, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Tensor:
        """Run a batch in as many passes as `tokens_per_pass` asks for, and add up their gradients."""
        passes, ends_a_step, losses = self._passes(inputs), self.accelerator.sync_gradients, []
        for each in passes:
            # DeepSpeed updates the weights in any backward pass that has this set.
            self.accelerator.sync_gradients = ends_a_step and each is passes[-1]
            losses.append(super().training_step(model, each))
        return torch.stack(losses).sum()

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Tensor:
        """One pass's share of the step's loss. Raises if it is not finite."""
        with self.mixed_precision():
            loss = self._loss(model, inputs["targets"], inputs["whole"])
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
        most = self._settings.tokens_per_pass or TOKENS_PER_PASS
        if len(targets) == 1 or tokens_run(self.model, self._loss.sequences(targets)) <= most:
            return [targets]
        targets, half = sorted(targets, key=lambda target: len(target.prompt)), len(targets) // 2
        return self._parts(targets[:half]) + self._parts(targets[half:])


def _collate(questions: list[dict[str, Any]]) -> dict[str, Any]:
    return {"targets": [Target(**target) for question in questions for target in question["targets"]]}
