"""F_pred: the policy's own estimate of how faithful its answer was."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from rlmf.core.prompt import with_choices
from rlmf.core.records import Message, Question
from rlmf.core.tags import without_thinking
from rlmf.models.chat import Tokens
from rlmf.models.numbers import NumberReader
from rlmf.models.profile import Profile

# What differs within a group comes last, so that the rest is computed once.
_INSTRUCTION = (
    "Below is an answer of yours. How sure are you that the confidence it states matches your internal confidence? "
    "Reply with one number from 0 to 1."
)
_REQUEST = "Question: {question}\nYour answer: {answer}"


def messages_for(profile: Profile, question: Question, answer: str) -> list[Message]:
    """The policy sees all that it saw when it answered: the system prompt, examples, history and passages."""
    request = _REQUEST.format(question=with_choices(question), answer=without_thinking(answer).strip())
    asked = question.model_copy(update={"question": request, "choices": None})
    return profile.model_copy(update={"instruction": _INSTRUCTION}).messages(asked)


@torch.no_grad()
def judge_itself(
    model: Any, numbers: NumberReader, prompts: Sequence[Tokens], temperature: float | None
) -> list[float]:
    """F_pred after each prompt of `messages_for`: drawn at the temperature, or the mean if None.

    Either way it can only be a number, because an unreadable one would erase the advantage. It is NaN only if the
    model's probabilities are.
    """
    read = numbers.read(model, prompts, temperature or 1.0)
    if not read.probability_nk.isfinite().all():
        return [math.nan] * len(prompts)
    return (read.expected() if temperature is None else read.sample()).tolist()
