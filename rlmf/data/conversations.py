"""Logged chats as a question for each user turn, and which questions are of one conversation."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

from rlmf.core.records import Message, Question
from rlmf.data.cells import as_text
from rlmf.data.splits import normalised
from rlmf.support.errors import UserError

# Whole histories would make a conversation cost the square of its length.
_MOST_EXCHANGES, _MOST_CHARACTERS = 10, 8000
_MOST_REPEATED = 50_000_000
_IS_A_LOG = "is_a_log"


def log_mark(cells: Mapping[str, Any]) -> dict[str, bool]:
    """A field for the question of a row that is a whole chat. One that names its question asks only that."""
    asked = cells.get("question")
    return {_IS_A_LOG: True} if isinstance(asked, list) or not as_text(asked) else {}


def with_every_turn(sources: Sequence[list[Question]]) -> list[list[Question]]:
    """Each source's rows, after the earlier turns of those that `log_mark` marked, with their `conversation_id`.

    A turn that several rows hold is asked once, and belongs to the longest of them. So a log with a row for each
    request gives whole conversations, and those that only open with the same greeting stay apart.
    """
    logs = {id(row) for rows in sources for row in rows if (row.model_extra or {}).pop(_IS_A_LOG, False)}
    if not any(turn["role"] == "user" for rows in sources for row in rows for turn in row.messages or []):
        return list(sources)
    paths = [list(map(_path, rows)) for rows in sources]
    found = [list(_turns_of(rows, own, logs)) for rows, own in zip(sources, paths, strict=True)]
    conversation = _longest_through([path for own in paths for path in own])
    sizes = Counter(conversation[point] for point in {point for turns in found for point, _ in turns})
    for point, question in (each for turns in found for each in turns):
        question.conversation_id = conversation[point] if sizes[conversation[point]] > 1 else None
    return [[question for _, question in turns] for turns in found]


def earlier_turns(last: Question) -> Iterator[tuple[Question, str | None]]:
    """Each user turn in a question's history as a question, with the reply that it got.

    Turn 2 of row 7 has the id `7:2`. What a tool returned after a turn is its passages. The row's own id, gold, choices
    and passages stay with its last turn.
    """
    turns, opening, starts = _outline(last)
    if len(starts) * sum(len(turn["content"]) for turn in opening) > _MOST_REPEATED:
        raise UserError(
            f"The chat {last.id} repeats its system prompt for {len(starts):,} turns, which is over "
            f"{_MOST_REPEATED:,} characters. Cut it into shorter chats, or pass --set data.turns=last."
        )
    for number, (start, end) in enumerate(zip(starts, [*starts[1:], len(turns)], strict=False)):
        later = turns[start + 1 : end]
        history = [*opening, *_recent(turns, starts, number), *(turn for turn in later if turn["role"] == "system")]
        question = Question(
            id=last.id and f"{last.id}:{number + 1}",
            question=turns[start]["content"],
            messages=history or None,
            context=[turn["content"] for turn in later if turn["role"] in ("tool", "function")] or None,
            category=last.category,
            dataset=last.dataset,
            split=last.split,
        )
        yield question, next((turn["content"] for turn in reversed(later) if turn["role"] == "assistant"), None)


def _turns_of(rows: list[Question], paths: list[list[str]], logs: set[int]) -> Iterator[tuple[str, Question]]:
    asked = {path[-1] for path in paths}
    longest = _longest_through([path for row, path in zip(rows, paths, strict=True) if id(row) in logs])
    for row, path in zip(rows, paths, strict=True):
        if id(row) in logs and len(path) > 1:
            if own := {point for point in path if point not in asked and longest[point] == path[-1]}:
                asked |= own
                turns = zip(path, earlier_turns(row), strict=False)
                yield from ((point, question) for point, (question, _) in turns if point in own)
            history, opening, starts = _outline(row)
            row.messages = [*opening, *_recent(history, [*starts, len(history)], len(starts))]
        yield path[-1], row


def _outline(question: Question) -> tuple[list[Message], list[Message], list[int]]:
    """Its history, the system messages that open it, and where each user turn stands."""
    turns = question.messages or []
    opening = list(takewhile(lambda turn: turn["role"] == "system", turns))
    return turns[len(opening) :], opening, [n - len(opening) for n, turn in enumerate(turns) if turn["role"] == "user"]


def _recent(turns: list[Message], starts: list[int], number: int) -> list[Message]:
    """The whole exchanges before that user turn, as many as the limits allow, and at least one."""
    first, size = number, 0
    while first and number - first < _MOST_EXCHANGES:
        size += sum(len(turn["content"]) for turn in turns[starts[first - 1] : starts[first]])
        if size > _MOST_CHARACTERS and first < number:
            break
        first -= 1
    return turns[starts[first] if first else 0 : starts[number]]


def _path(question: Question) -> list[str]:
    """For each user turn, a digest of all that was said up to it."""
    said, points = hashlib.sha256(), []
    for turn in [*(question.messages or []), {"role": "user", "content": question.question}]:
        if turn["role"] != "system":
            said.update(f"{normalised(turn['content'])}\n".encode())
        if turn["role"] == "user":
            points.append(said.hexdigest()[:16])
    return points


def _longest_through(paths: Sequence[list[str]]) -> dict[str, str]:
    """For each point, the end of the longest path that has it."""
    return {point: path[-1] for path in sorted(paths, key=lambda path: (len(path), path[-1])) for point in path}
