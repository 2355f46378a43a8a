"""F_pred: the policy's own estimate of how faithful its answer was."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from rlmf.core.prompt import build_messages, with_choices
from rlmf.core.records import Message, Question
from rlmf.core.tags import without_thinking
from rlmf.models.chat import Chat
from rlmf.models.numbers import NumberReader

# What differs within a group comes last, so that the rest is computed once.
_INSTRUCTION = (
    "Below is an answer of yours. How sure are you that the confidence it states matches your internal confidence? "
    "Reply with one number from 0 to 1."
)
_REQUEST = "Question: {question}\nYour answer: {answer}"


def messages_for(question: Question, answer: str) -> list[Message]:
    """The policy sees all that it saw when it answered: the system prompt, the history and the passages."""
    request = _REQUEST.format(question=with_choices(question), answer=without_thinking(answer).strip())
    return build_messages(question.model_copy(update={"question": request, "choices": None}), _INSTRUCTION)


@torch.no_grad()
def judge_itself(
    model: Any, chat: Chat, numbers: NumberReader, answers: Sequence[tuple[Question, str]], temperature: float | None
) -> list[float]:
    """F_pred for each (question, tagged answer), in a fresh context: drawn at the temperature, or the mean if None.

    Either way it can only be a number, because an unreadable one would erase the advantage. It is NaN only if the
    model's probabilities are.
    """
    prompts = [chat.prompt(messages_for(question, answer)) for question, answer in answers]
    read = numbers.read(model, prompts, temperature or 1.0)
    if not read.probability_nk.isfinite().all():
        return [math.nan] * len(answers)
    return (read.expected() if temperature is None else read.sample()).tolist()
