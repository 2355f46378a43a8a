"""Rows of a table to questions."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rlmf.core.errors import UserError
from rlmf.core.files import explain
from rlmf.core.records import Question
from rlmf.data.settings import BUNDLED, DataSettings
from rlmf.data.table import JSON, Row, read_table

logger = logging.getLogger(__name__)

# For each field, its usual column names, the surest first.
_USUAL_NAMES = {
    "question": ("question", "questions", "problem", "query", "user_query", "prompt"),
    "gold": ("gold", "possible_answers", "answers", "answer", "correct_answer", "right_answer", "target"),
    "id": ("id", "question_id"),
    "category": ("category", "prop", "subject", "topic"),
    "context": ("context", "passage", "passages"),
    "messages": ("messages",),
    "choices": ("choices", "options"),
    "split": ("split",),
}


def read_questions(settings: DataSettings) -> list[Question]:
    """Every question of the source, with an id of its own and the source's name as its dataset."""
    path = Path(__file__).with_name("facts.jsonl") if settings.source == BUNDLED else Path(settings.source).expanduser()
    named = {"question": settings.question_column, "gold": settings.answer_column}
    names = _USUAL_NAMES | {field: (_key(column),) for field, column in named.items() if column}
    columns: dict[str, None] = {}
    ids: Counter[str] = Counter()
    questions: list[Question] = []
    skipped = []
    for row in read_table(path, is_wanted=lambda column: _key(column) in names["question"]):
        columns |= dict.fromkeys(row.cells)
        fields = _fields(row, names)
        if "question" not in fields:
            skipped.append(row.place)
            continue
        given = str(fields.get("id", len(questions) + 1)).strip()
        ids[given] += 1
        fields |= {"id": given if ids[given] == 1 else f"{given}#{ids[given]}", "dataset": path.stem}
        questions.append(_question(fields, f"{path}, {row.place}"))

    if columns:
        _require_column(path, columns, names["question"], "question_column")
        if settings.answer_column:
            _require_column(path, columns, names["gold"], "answer_column")
    if not questions:
        raise UserError(f"{path} holds no questions. It needs a 'question' column, and a row for each.")
    if skipped:
        logger.warning("%s: left out %d rows with no question, the first at %s.", path, len(skipped), skipped[0])
    return questions


@cache
def _key(column: str) -> str:
    return re.sub(r"[\W_]+", "_", column.casefold()).strip("_")


def _fields(row: Row, names: dict[str, tuple[str, ...]]) -> dict[str, Any]:
    filled = {
        _key(column): value.strip() if isinstance(value, str) else value
        for column, value in row.cells.items()
        if value not in (None, []) and not (isinstance(value, str) and not value.strip())
    }
    return {
        field: filled[found]
        for field, candidates in names.items()
        if (found := next((name for name in candidates if name in filled), None))
    }


def _question(fields: dict[str, Any], place: str) -> Question:
    lists = {field: _as_list(fields[field]) for field in ("gold", "context", "choices") if field in fields}
    try:
        question = Question.model_validate(fields | lists)
        question.model_dump_json()
    except ValidationError as error:
        raise UserError(f"{place}: {explain(error)}") from error
    except ValueError as error:
        raise UserError(f"{place}: the text is not valid Unicode. Mend or remove the row.") from error
    if any({"role", "content"} - message.keys() for message in question.messages or []):
        raise UserError(f"{place}: each of the messages needs a role and a content.")
    return question


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, str) and value.startswith("["):
        try:
            value = JSON.decode(value)
        except (json.JSONDecodeError, RecursionError):
            return [value]
    items = [
        json.dumps(item) if isinstance(item, bool) else item for item in (value if isinstance(value, list) else [value])
    ]
    return [item.strip() if isinstance(item, str) else item for item in items if item is not None and str(item).strip()]


def _require_column(path: Path, columns: Iterable[str], wanted: tuple[str, ...], setting: str) -> None:
    if not any(_key(column) in wanted for column in columns):
        raise UserError(
            f"{path} has no '{wanted[0]}' column. Its columns are {list(columns)!r:.300}.\n"
            f"Rename one, or name it with --set data.{setting}=NAME."
        )
