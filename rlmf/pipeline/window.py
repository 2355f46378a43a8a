"""Leaving out the questions that are too long for the model."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from rlmf.core.prompt import build_messages
from rlmf.core.records import Message, Question
from rlmf.models.saved import model_in
from rlmf.pipeline.config import Config
from rlmf.support.errors import UserError

logger = logging.getLogger(__name__)


def within_the_window(config: Config, questions: Sequence[Question], *, quietly: bool = False) -> list[Question]:
    """The questions whose prompt leaves room for an answer in the stages that train. This also checks the model."""
    if config.endpoint:
        return list(questions)

    from rlmf.models.loading import context_window, load_chat
    from rlmf.models.numbers import NumberReader
    from rlmf.training.rl import self_judgment

    in_training = config.train and config.train.trainer_arguments.get("vllm_max_model_length")
    limits = context_window(model_in(config.model)), config.engine.max_model_len, in_training
    window = min((each for each in limits if isinstance(each, int)), default=None)
    chat = load_chat(model_in(config.model))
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
    if too_long and not quietly:
        count = (
            f"{len(too_long)} of {len(questions)} prompts leave no room for an answer in the model's window of "
            f"{window} tokens. The first has the id {too_long[0].id} in {too_long[0].dataset}."
        )
        if not kept:
            raise UserError(
                f"{count}\nShorten them, lower sampling.max_tokens, or raise engine.max_model_len if the model allows."
            )
        logger.warning("%s They are left out.", count)
    return kept
