"""Which of a user's columns holds what."""

import re
from collections.abc import Sequence

from rlmf.data.cells import column_key
from rlmf.data.formats.rows import Reading, Wanted
from rlmf.data.settings import DataSettings

# A field's first name is its own, and wins over the others. Among those, a choice would be a guess.
_USUAL_NAMES = {
    field: [column_key(name) for name in names.split()]
    for field, names in {
        "question": "question questions question_text problem query user_query user_input prompt input instruction q",
        "answer": "gold answer answers possible_answers accepted_answers gold_answer correct_answer right_answer "
        "expected_answer reference_answer reference ground_truth answer_key target "
        "golden_answer golden_answers gold_answers expected_output",
        "context": "context contexts passage passages documents retrieved_contexts retrieved_passages ctxs "
        "retrieval_context knowledge",
        "choices": "choices options",
        "category": "category categories topic subject prop",
        "split": "split",
        "messages": "messages conversation conversations history chat",
        "system": "system system_prompt",
        "aliases": "aliases answer_aliases",
        "answerable": "answerable",
        "grading": "grading",
        "id": "id question_id",
    }.items()
}
_A_GUESS_WOULD_HARM = ("question", "answer", "context", "choices")
_ONE_CHOICE = re.compile(r"(?:option|choice)([a-z]|\d)|([a-j])")


def wanted_for(settings: DataSettings) -> Wanted:
    names = {field: _names(field, settings) for field in _USUAL_NAMES}
    return Wanted({*names["question"], *names["messages"]}, {name for each in names.values() for name in each})


def find_columns(columns: Sequence[str], reading: Reading) -> dict[str, str]:
    """The column of each field that has one."""
    settings = reading.settings
    claimed = {column_key(name) for field in _USUAL_NAMES if (name := _named(field, settings))}
    found = {}
    for field in _USUAL_NAMES:
        names, told = _names(field, settings), _named(field, settings)
        matches = [c for c in columns if column_key(c) in names and (told or column_key(c) not in claimed)]
        matches = [c for c in matches if c == told] or [c for c in matches if column_key(c) == names[0]] or matches
        if len(matches) > 1 and field in _A_GUESS_WOULD_HARM:
            raise reading.error(
                f"any of the columns {matches} may hold the {field}. Choose one with --set data.{field}_column=NAME."
            )
        if matches:
            found[field] = matches[0]
    keys = {column_key(column): column for column in columns}
    if settings.answer_column is None and keys.keys() & {"q", "a", "b"} == {"q", "a"}:
        found.setdefault("answer", keys["a"])
    return found


def choice_columns(columns: Sequence[str]) -> list[str]:
    """Columns such as A to D, or option_1 to option_4, in order."""
    marked = sorted((m[1] or m[2], column) for column in columns if (m := _ONE_CHOICE.fullmatch(column_key(column))))
    marks = "".join(mark for mark, _ in marked)
    in_a_run = any(run.startswith(marks) for run in ("abcdefghij", "123456789", "0123456789"))
    return [column for _, column in marked] if len(marks) > 1 and in_a_run else []


def check_found(columns: Sequence[str], reading: Reading) -> None:
    """Refuse a source that has no question column, or lacks one that the user named."""
    for field in _USUAL_NAMES:
        told = _named(field, reading.settings)
        needed = told or (field == "question" and "messages" not in reading.columns)
        if needed and field not in reading.columns:
            or_text = "" if told else " If each line is one question, pass --set data.format=text."
            raise reading.error(
                f"it has no '{told or field}' column. Its columns are {list(columns)!r:.300}.\n"
                f"Name the right one with --set data.{field}_column=NAME, or add a header.{or_text}"
            )


def _named(field: str, settings: DataSettings) -> str | None:
    return getattr(settings, f"{field}_column", None)


def _names(field: str, settings: DataSettings) -> list[str]:
    """An empty name switches a field off."""
    told = _named(field, settings)
    return _USUAL_NAMES[field] if told is None else [column_key(told) if told else "\0"]
