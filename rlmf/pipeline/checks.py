"""What can be found wrong in seconds, before any long work."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec

from rlmf.core.errors import UserError
from rlmf.core.prompt import build_messages
from rlmf.core.records import Message, Question
from rlmf.pipeline.config import Config
from rlmf.pipeline.stages import Splits

logger = logging.getLogger(__name__)


def check_one_process() -> None:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise UserError("The rlmf command runs as one process. Under torchrun, use RLMFTrainer from your own script.")


def check_splits(config: Config, splits: Splits) -> None:
    needed = ["train"] * bool(config.sft or config.train) + ([config.evaluate.split] if config.evaluate else [])
    for name in needed:
        if not splits[name]:
            sizes = ", ".join(f"{len(questions)} {split}" for split, questions in splits.items())
            raise UserError(f"The data leaves no question for {name} ({sizes}). Add more questions.")


def check_training(config: Config, splits: Splits) -> None:
    from rlmf.training.rl import build_config
    from rlmf.training.runner import check_lora

    for name, section in {"sft": config.sft, "train": config.train}.items():
        if section and section.lora.target_modules != "all-linear":
            check_lora(config.model, section.lora, name)
    if config.train is None:
        return
    if config.train.trainer_arguments.get("use_vllm") and find_spec("vllm") is None:
        raise UserError("train.use_vllm needs vLLM, which is not installed. Run `pip install vllm`, or leave it out.")

    # On the CPU, so that this process takes no GPU memory from the stages.
    trainer = build_config(config.train, config.profile, config.seed, use_cpu=True, bf16=False, fp16=False, tf32=None)
    per_step = trainer.generation_batch_size // trainer.num_generations
    available = min(len(splits["train"]), config.train.max_questions)
    if available < per_step:
        raise UserError(
            f"A training step takes {per_step} questions, and there are {available} to train on. "
            "Add questions, or lower train.per_device_train_batch_size or train.gradient_accumulation_steps."
        )


def within_the_window(config: Config, questions: Sequence[Question]) -> list[Question]:
    """The questions whose prompt leaves room for an answer in every stage. This also checks the model."""
    from rlmf.models.loading import context_window, load_chat
    from rlmf.models.numbers import NumberReader
    from rlmf.training import self_judgment

    window = context_window(config.model)
    chat = load_chat(config.model)
    NumberReader(chat)
    if window is None:
        return list(questions)
    prompts: list[Callable[[Question], list[Message]]] = [
        partial(build_messages, instruction=config.instruction),
        partial(self_judgment.messages_for, answer=""),
    ]
    if config.sft:
        drafts = config.sft.drafts
        prompts.append(lambda question: build_messages(drafts.primed(question), drafts.instruction))
    for_drafts = config.sft and config.sft.drafts.max_tokens
    for_rollouts = config.train and config.train.trainer_arguments.get("max_completion_length")
    room = window - max(
        each for each in (config.sampling.max_tokens, for_drafts, for_rollouts) if isinstance(each, int)
    )

    def length(question: Question) -> int:
        return max(len(chat.prompt(build(question))) for build in prompts)

    spare = room - length(Question())

    def fits(question: Question) -> bool:
        # No token is shorter than a byte, so most prompts need no tokenizing. A chat's turns must suit the template.
        texts = [question.question, *(question.context or []), *(question.choices or [])]
        short = sum(len(text.encode()) + 8 for text in texts) <= spare
        return (short and not question.messages) or length(question) <= room

    kept: list[Question] = []
    too_long: list[Question] = []
    for question in questions:
        (kept if fits(question) else too_long).append(question)
    if too_long:
        count = (
            f"{len(too_long)} of {len(questions)} prompts leave no room for an answer in the model's window of "
            f"{window} tokens. The first has the id {too_long[0].id} in {too_long[0].dataset}."
        )
        if not kept:
            raise UserError(f"{count}\nShorten them, lower sampling.max_tokens, or use a model with a longer window.")
        logger.warning("%s They are left out.", count)
    return kept
