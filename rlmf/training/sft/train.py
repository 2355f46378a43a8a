"""The second half of pre-SFT, and FUT: fine-tune on the marked drafts, and save merged weights."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from peft import get_peft_model
from torch import Tensor
from transformers import Trainer, TrainingArguments, set_seed
from transformers.integrations.deepspeed import is_deepspeed_zero3_enabled, unset_hf_deepspeed_config

from rlmf.core.prompt import build_messages
from rlmf.core.records import Answer
from rlmf.core.tags import TAG
from rlmf.models import hardware
from rlmf.models.chat import Chat, Tokens
from rlmf.models.loading import load_chat, load_merged, load_weights
from rlmf.models.logits import next_token_logits
from rlmf.models.numbers import NumberReader, confidence_tokens
from rlmf.models.profile import Profile
from rlmf.support.errors import UserError
from rlmf.support.files import remove, whole
from rlmf.training import weights
from rlmf.training.balance import balancing_weight, counts_by_level
from rlmf.training.finite import FiniteTrainer
from rlmf.training.resuming import Marker, final_checkpoint
from rlmf.training.runner import train_or_resume
from rlmf.training.settings import SftSettings
from rlmf.training.sft.drafts import Marking, marked_target, with_tags


@dataclass(frozen=True)
class Target:
    prompt: Tokens
    completion: Tokens
    confidences: list[range]
    intrinsic: list[float]
    weights: list[float]
    """Of each sentence in the confidence loss."""


def fine_tune(
    base: str,
    drafts: Iterable[Answer],
    settings: SftSettings,
    profile: Profile,
    folder: Path,
    seed: int,
    in_words: Marking | None = None,
) -> None:
    """Write the merged model to `folder`/model. With `in_words` it is FUT: hedges take the place of tags."""
    if (folder / "model").exists():
        return
    chat, final = load_chat(base), final_checkpoint(folder / "checkpoints", base)
    arguments = TrainingArguments(
        output_dir=str(folder / "checkpoints"),
        num_train_epochs=settings.num_train_epochs,
        per_device_train_batch_size=math.ceil(settings.batch_size / int(os.environ.get("WORLD_SIZE", 1))),
        learning_rate=settings.learning_rate,
        weight_decay=settings.weight_decay,
        warmup_steps=0.05,
        bf16=hardware.has_fast_bf16(),
        use_cpu=hardware.device() == "cpu",
        activation_checkpointing=hardware.device() != "cpu",
        deepspeed=weights.deepspeed_config(settings.deepspeed),
        ddp_find_unused_parameters=False,
        logging_steps=10,
        save_steps=100,
        # One to fall back on.
        save_total_limit=2,
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        seed=seed,
    )
    if final is None:
        targets = build_targets(chat, drafts, profile.instruction, in_words or with_tags(settings.decimals))
        trainer = _trainer(base, chat, targets, settings, arguments)
        trainer.add_callback(Marker(base))
        final = train_or_resume(trainer, "FUT" if in_words else "Pre-SFT", base)
        # The merge needs its memory.
        del trainer
    if arguments.should_save:
        # From the files, because the model in memory may be sharded, or in 4 bits.
        unset_hf_deepspeed_config()
        dtype = hardware.loading_arguments(training=False)["dtype"]
        with whole(folder / "model") as partial:
            load_merged(str(final), dtype, base=base if settings.lora else None).save_pretrained(partial)
            chat.tokenizer.save_pretrained(partial)
            profile.save(partial)
        remove(folder / "checkpoints")


def _trainer(base: str, chat: Chat, targets: list[Target], settings: SftSettings, args: TrainingArguments) -> Trainer:
    if settings.confidence_balance:
        counts = counts_by_level(g for target in targets for g in target.intrinsic)
        targets = [replace(t, weights=[balancing_weight(g, counts) for g in t.intrinsic]) for t in targets]
    # The answers to a question share its prompt, so a batch takes them together.
    by_question = [list(same) for _, same in groupby(targets, key=lambda target: target.prompt)]
    weights.start_deepspeed(args)
    set_seed(args.seed)
    model = load_weights(base, **weights.loading_arguments(settings, with_deepspeed=bool(settings.deepspeed)))
    if settings.lora:
        # ZeRO-3 cannot gather an fp32 adapter beside a bf16 base.
        in_fp32 = not is_deepspeed_zero3_enabled()
        model = get_peft_model(model, settings.lora.for_peft(), autocast_adapter_dtype=in_fp32)
    return _SftTrainer(
        settings, NumberReader(chat), model=model, args=args, train_dataset=by_question, data_collator=_collate
    )


def build_targets(chat: Chat, drafts: Iterable[Answer], instruction: str, mark: Marking) -> list[Target]:
    end_of_turn = chat.end_of_turn()
    targets = []
    for draft in drafts:
        if marked := marked_target(draft, mark):
            text, intrinsic = marked
            completion = [*chat.encode(text), end_of_turn]
            confidences = confidence_tokens(chat, completion)
            intrinsic = intrinsic if TAG.search(text) else []
            if len(confidences) == len(intrinsic):
                prompt = chat.prompt(build_messages(draft, instruction))
                targets.append(Target(prompt, completion, confidences, intrinsic, [1.0] * len(intrinsic)))
    if not targets:
        raise UserError(
            "The model finished no sentence that pre-SFT could learn from: every draft was empty or cut off. "
            "Raise sft.drafts.max_tokens, or ask for shorter answers in sft.drafts.instruction."
        )
    return targets


def sft_loss(model: Any, targets: list[Target], numbers: NumberReader, settings: SftSettings) -> Tensor:
    """Cross-entropy on the completions alone, plus `confidence_loss` times (E[c] - g)²."""
    contexts, labels, shares = [], [], []
    for target in targets:
        for index, token in enumerate(target.completion):
            contexts.append(target.prompt + target.completion[:index])
            labels.append(token)
            shares.append(settings.confidence_weight if any(index in span for span in target.confidences) else 1.0)
    prefixes = [t.prompt + t.completion[: span.start] for t in targets for span in t.confidences]
    if settings.confidence_loss:
        contexts += numbers.contexts(prefixes)

    logits = next_token_logits(model, contexts)
    log_l = logits[: len(labels)].log_probability(logits.row_c.new_tensor(labels))
    weight_l = log_l.new_tensor(shares)
    loss = -(log_l * weight_l).sum() / weight_l.sum()
    if settings.confidence_loss and prefixes:
        expected_n = numbers.from_logits(logits[len(labels) :]).expected()
        intrinsic_n = expected_n.new_tensor([g for target in targets for g in target.intrinsic])
        weight_n = expected_n.new_tensor([weight for target in targets for weight in target.weights])
        loss = loss + settings.confidence_loss * (weight_n * (expected_n - intrinsic_n) ** 2).mean()
    return loss


def _collate(questions: list[list[Target]]) -> dict[str, Any]:
    return {"targets": [target for targets in questions for target in targets]}


class _SftTrainer(FiniteTrainer):
    def __init__(self, settings: SftSettings, numbers: NumberReader, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._settings, self._numbers = settings, numbers

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Tensor:
        return self.check_finite("the loss", sft_loss(model, inputs["targets"], self._numbers, self._settings))
