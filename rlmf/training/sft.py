"""The second half of pre-SFT: fine-tune on the tagged drafts, and save merged weights."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from peft import get_peft_model
from torch import Tensor
from transformers import Trainer, TrainingArguments, set_seed

from rlmf.core.errors import UserError
from rlmf.core.files import remove, whole
from rlmf.core.prompt import build_messages
from rlmf.core.records import Answer
from rlmf.models import hardware
from rlmf.models.chat import Chat, Tokens
from rlmf.models.loading import load_chat, load_model
from rlmf.models.logits import next_token_logits
from rlmf.models.numbers import NumberReader, confidence_tokens
from rlmf.models.profile import Profile
from rlmf.training.balance import balancing_weight, counts_by_level
from rlmf.training.drafts import tagged_target
from rlmf.training.runner import lora_config, train_or_resume
from rlmf.training.settings import SftSettings


@dataclass(frozen=True)
class Target:
    prompt: Tokens
    completion: Tokens
    confidences: list[range]
    intrinsic: list[float]
    weights: list[float]
    """Of each sentence in the confidence loss."""


def fine_tune(
    base: str, drafts: Iterable[Answer], settings: SftSettings, profile: Profile, folder: Path, seed: int
) -> None:
    """Write the merged model to `folder`/model."""
    chat = load_chat(base)
    targets = build_targets(chat, drafts, profile.instruction, settings.decimals)
    if settings.confidence_balance:
        counts = counts_by_level(g for target in targets for g in target.intrinsic)
        targets = [replace(t, weights=[balancing_weight(g, counts) for g in t.intrinsic]) for t in targets]
    # The answers to a question share its prompt, so a batch takes them together.
    by_question = [list(same) for _, same in groupby(targets, key=lambda target: target.prompt)]
    set_seed(seed)
    model = get_peft_model(load_model(base, training=True), lora_config(settings.lora))
    arguments = TrainingArguments(
        output_dir=str(folder / "checkpoints"),
        num_train_epochs=settings.epochs,
        per_device_train_batch_size=settings.batch_size,
        learning_rate=settings.learning_rate,
        weight_decay=settings.weight_decay,
        warmup_steps=0.05,
        bf16=hardware.has_fast_bf16(),
        use_cpu=hardware.device() == "cpu",
        activation_checkpointing=hardware.device() != "cpu",
        logging_steps=10,
        save_steps=100,
        save_total_limit=2,
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        seed=seed,
    )
    trainer = _SftTrainer(
        settings, NumberReader(chat), model=model, args=arguments, train_dataset=by_question, data_collator=_collate
    )
    train_or_resume(trainer, "Pre-SFT", shown={"loss": "loss"})
    with whole(folder / "model") as partial:
        model.merge_and_unload().save_pretrained(partial)
        chat.tokenizer.save_pretrained(partial)
        profile.save(partial)
    remove(folder / "checkpoints")


def build_targets(chat: Chat, drafts: Iterable[Answer], instruction: str, decimals: int) -> list[Target]:
    end_of_turn = chat.end_of_turn()
    targets = []
    for draft in drafts:
        if tagged := tagged_target(draft, decimals):
            text, intrinsic = tagged
            completion = [*chat.encode(text), end_of_turn]
            confidences = confidence_tokens(chat, completion)
            if len(confidences) == len(intrinsic):
                targets.append(
                    Target(
                        chat.prompt(build_messages(draft, instruction)),
                        completion,
                        confidences,
                        intrinsic,
                        [1.0] * len(intrinsic),
                    )
                )
    if not targets:
        raise UserError(
            "The model finished no sentence that pre-SFT could learn from: every draft was empty or cut off. "
            "Raise sft.drafts.max_tokens, or ask for shorter answers in sft.drafts.instruction."
        )
    return targets


def sft_loss(model: Any, targets: list[Target], numbers: NumberReader, settings: SftSettings) -> Tensor:
    """Cross-entropy on the completions alone, plus `confidence_loss` times (E[c] - g)²."""
    contexts, labels, weights = [], [], []
    for target in targets:
        for index, token in enumerate(target.completion):
            contexts.append(target.prompt + target.completion[:index])
            labels.append(token)
            weights.append(settings.confidence_weight if any(index in span for span in target.confidences) else 1.0)
    if settings.confidence_loss:
        contexts += numbers.contexts([t.prompt + t.completion[: span.start] for t in targets for span in t.confidences])

    logits = next_token_logits(model, contexts)
    log_l = logits[: len(labels)].log_probability(logits.row_c.new_tensor(labels))
    weight_l = log_l.new_tensor(weights)
    loss = -(log_l * weight_l).sum() / weight_l.sum()
    if settings.confidence_loss:
        expected_n = numbers.from_logits(logits[len(labels) :]).expected()
        intrinsic_n = expected_n.new_tensor([g for target in targets for g in target.intrinsic])
        weight_n = expected_n.new_tensor([weight for target in targets for weight in target.weights])
        loss = loss + settings.confidence_loss * (weight_n * (expected_n - intrinsic_n) ** 2).mean()
    return loss


def _collate(questions: list[list[Target]]) -> dict[str, Any]:
    return {"targets": [target for targets in questions for target in targets]}


class _SftTrainer(Trainer):
    def __init__(self, settings: SftSettings, numbers: NumberReader, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._settings, self._numbers = settings, numbers

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Tensor:
        return sft_loss(model, inputs["targets"], self._numbers, self._settings)
