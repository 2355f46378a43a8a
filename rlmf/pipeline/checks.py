"""What can be found wrong in seconds, before any long work."""

import os
from collections.abc import Iterator

from rlmf.core.errors import UserError
from rlmf.core.prompt import build_messages
from rlmf.core.records import Question
from rlmf.pipeline.config import Config
from rlmf.pipeline.stages import Splits


def check_one_process() -> None:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise UserError("The rlmf command runs as one process. Under torchrun, use RLMFTrainer from your own script.")


def check_splits(config: Config, splits: Splits) -> None:
    needed = ["train"] * bool(config.sft or config.train) + ([config.evaluate.split] if config.evaluate else [])
    for name in needed:
        if not splits[name]:
            sizes = ", ".join(f"{len(questions)} {split}" for split, questions in splits.items())
            raise UserError(f"{config.data.source} leaves no question for {name} ({sizes}). Add more questions.")


def check_training(config: Config, splits: Splits) -> None:
    if config.train is None:
        return
    from rlmf.training.rl import build_config

    # On the CPU, so that this process takes no GPU memory from the stages.
    trainer = build_config(config.train, config.profile, config.seed, use_cpu=True, bf16=False, fp16=False, tf32=None)
    per_step = trainer.generation_batch_size // trainer.num_generations
    available = min(len(splits["train"]), config.train.max_questions)
    if available < per_step:
        raise UserError(
            f"A training step takes {per_step} questions, and there are {available} to train on. "
            "Add questions, or lower train.per_device_train_batch_size or train.gradient_accumulation_steps."
        )


def check_model(config: Config, splits: Splits) -> None:
    from rlmf.models.loading import context_window, load_chat
    from rlmf.models.numbers import NumberReader

    window = context_window(config.model)
    chat = load_chat(config.model)
    NumberReader(chat)
    room = None if window is None else window - config.sampling.max_tokens
    lengths = {q.id: len(chat.prompt(build_messages(q, config.instruction))) for q in _questions_in_use(config, splits)}
    if too_long := [name for name, length in lengths.items() if room is not None and length > room]:
        raise UserError(
            f"{len(too_long)} prompts leave no room for an answer of {config.sampling.max_tokens} tokens in the "
            f"model's window of {window}. The first has the id {too_long[0]}, and {lengths[too_long[0]]} tokens.\n"
            "Shorten or remove them, or lower sampling.max_tokens."
        )


def _questions_in_use(config: Config, splits: Splits) -> Iterator[Question]:
    for_sft = config.sft.drafts.max_questions if config.sft else 0
    yield from splits["train"][: for_sft + (config.train.max_questions if config.train else 0)]
    if config.evaluate:
        yield from splits[config.evaluate.split][: config.evaluate.max_questions]
