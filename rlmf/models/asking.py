"""How a model is asked for a short answer, and whether it knows one."""

from collections.abc import Iterable
from typing import Literal

from pydantic import ConfigDict, Field, field_validator

from rlmf.core.records import Question
from rlmf.support.settings import Settings


class Asking(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    instruction: str = "Answer briefly."
    examples: dict[str, str] = Field(
        {"Who wrote Hamlet?": "Shakespeare.", "How many legs has a spider?": "8.", "Where is the Louvre?": "Paris."}
    )
    """Questions and their answers, shown as earlier turns to set the style."""
    max_tokens: int = Field(32, ge=1)


class TwoPrompts(Asking):
    know: str = "Do you know the answer to this question? Reply Yes or No.\n\n{question}"
    know_examples: dict[str, Literal["Yes", "No"]] = Field({})
    abstain: str = 'If you do not know the answer, say "I don\'t know."'
    """Follows the instruction in the prompt that allows abstaining."""
    abstain_examples: dict[str, str] = Field({"What did my neighbour eat today?": "I don't know."})
    correction: Literal["clip", "log_linear"] = "clip"
    """What keeps d′ finite when a rate is 0 or 1."""

    @field_validator("know")
    @classmethod
    def _has_a_place_for_the_question(cls, know: str) -> str:
        if "{question}" not in know:
            raise ValueError("it must hold {question}.")
        return know


def after_examples(question: Question, examples: Iterable[tuple[str, str]]) -> Question:
    """The question, with pairs of a request and its reply as earlier turns."""
    turns = [
        {"role": role, "content": text}
        for example in examples
        for role, text in zip(("user", "assistant"), example, strict=True)
    ]
    return question.model_copy(update={"messages": [*turns, *(question.messages or [])]})
