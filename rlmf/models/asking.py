"""Examples before a question."""

from collections.abc import Iterable

from rlmf.core.records import Question


def after_examples(question: Question, examples: Iterable[tuple[str, str]]) -> Question:
    """The question, with pairs of a request and its reply as earlier turns."""
    turns = [
        {"role": role, "content": text}
        for example in examples
        for role, text in zip(("user", "assistant"), example, strict=True)
    ]
    return question.model_copy(update={"messages": [*turns, *(question.messages or [])]})
