"""The arguments of a Python call to a `Scorer`, checked and made into questions."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlmf.core.records import Message, Question
from rlmf.support.errors import UserError
from rlmf.support.files import validated

Passages = str | Sequence[str] | None
History = Sequence[Message] | None
Query = str | Mapping[str, Any] | Question
"""A question, or a row with the keys `question`, `context` and `messages`."""


def checked_question(query: Query, context: Passages = None, messages: History = None) -> Question:
    """`context` and `messages` take the place of a row's own. A row's `choices` are kept, and no other key."""
    if not isinstance(query, str | Mapping | Question):
        raise UserError(f"A question is a text, or a row with the key 'question', and not {query!r:.60}.")
    row: dict[str, Any] = {"question": query} if isinstance(query, str) else dict(query)
    row |= {key: value for key, value in {"context": context, "messages": messages}.items() if value is not None}
    if isinstance(row.get("context"), str):
        row["context"] = [row["context"]] if row["context"].strip() else None
    question = validated(Question, {key: row.get(key) for key in ("question", "context", "messages", "choices")})
    if not question.question.strip():
        raise UserError("The question is empty.")
    for turn in question.messages or []:
        if turn.get("role") not in ("system", "user", "assistant") or "content" not in turn:
            raise UserError(f"A message needs `content`, and a `role` of system, user or assistant: {turn!r:.80}")
    return question


def checked_questions(queries: Sequence[Query]) -> list[Question]:
    """A batch. A lone text is refused, since it would pass for a list of its characters."""
    if isinstance(queries, str | Mapping | Question):
        raise UserError("A batch is a list of questions. For one question, use `ask` or `score`.")
    return list(map(checked_question, queries))


def checked_texts(answers: Sequence[str], count: int) -> list[str]:
    """The answers to score, which must be one text for each of `count` questions."""
    if isinstance(answers, str) or len(answers) != count or not all(isinstance(each, str) for each in answers):
        raise UserError(f"Give one answer, as text, for each of the {count} questions.")
    return list(answers)
