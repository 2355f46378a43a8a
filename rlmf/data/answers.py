"""A user's answers file, however it was saved."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from rlmf.core.records import Answer
from rlmf.data.cells import column_key, is_too_deep
from rlmf.data.formats.json_rows import LOOKS_LIKE_JSON, json_values
from rlmf.data.formats.rows import Reading
from rlmf.data.formats.text import read_text
from rlmf.data.names import USUAL_NAMES, Rank, as_passages, as_response
from rlmf.support.files import explain

FOR_A_LOG = "For a table of logs, run `rlmf score` on it first, and give the answers.jsonl that it writes."
# NaN is how pandas writes a missing value.
_JSON = json.JSONDecoder(parse_constant=lambda _: None)
_OF_A_TABLE = (".csv", ".tsv", ".xlsx", ".parquet")
_REFERENCE_LISTS = {"answers": "text", "raw_prompts": "question", "sampled_answers": "samples", "targets": "gold"}


def read_answers(path: Path) -> list[Answer]:
    """All of them, so that a bad last line is found before any work is done."""
    reading = Reading(str(path))
    if path.suffix.lower() in _OF_A_TABLE and not is_an_answers_file(path) and path.is_file():
        raise reading.error(f"it is no answers file. {FOR_A_LOG}")
    if answers := answers_in(read_text(path), reading):
        return answers
    raise reading.error("it holds no answers. Each line needs 'text' or 'sentences'.")


def is_an_answers_file(path: Path) -> bool:
    """As opposed to a table of logs. A pipe can be read only once, so it is taken for one."""
    if not path.is_file():
        return path.exists() and not path.is_dir()
    with path.open("rb") as file:
        # Whatever its encoding, JSON begins in ASCII.
        start = file.read(4096).replace(b"\0", b"").decode("ascii", errors="ignore")
    if not LOOKS_LIKE_JSON.match(start):
        return False
    reading = Reading(str(path))
    reading.check_bytes(path.stat().st_size)
    values = (value for _, value in islice(json_values(read_text(path), reading, _JSON), 2))
    rows = (row for value in values for row in (value[:2] if isinstance(value, list) else [value]))
    return any(isinstance(row, dict) and _is_of_answers(row) for row in rows)


def _is_of_answers(row: dict[str, Any]) -> bool:
    if not row.keys() & {"text", "sentences"}:
        listed = row.get("answers")
        if isinstance(listed, list) and listed and isinstance(listed[0], dict):
            return bool(listed[0].keys() & {"text", "sentences"}) and not _asks(row)
        return isinstance(listed, list) and not _asks(row)
    if row.keys() & {"sentences", "format", "samples", "gold"} or not _asks(row):
        return True
    # A log may call its response `text` too, but only a log has its passages under any name.
    others = row.keys() - Answer.model_fields.keys()
    has_more = any(as_response(name) in (Rank.OWN, Rank.USUAL) or as_passages(name) for name in others)
    return not (has_more or isinstance(row.get("context"), str))


def _asks(row: dict[str, Any]) -> bool:
    names = {*USUAL_NAMES["question"], *USUAL_NAMES["messages"]}
    return any(column_key(name) in names and not (name == "questions" and isinstance(row[name], list)) for name in row)


def answers_in(text: str, reading: Reading) -> list[Answer]:
    """From JSON Lines, a JSON list, or the parallel lists that RLMF's reference code writes."""
    return [_answer(row, place, reading) for place, row in _rows(text, reading)]


def _rows(text: str, reading: Reading) -> Iterator[tuple[str, Any]]:
    for place, value in json_values(text, reading, _JSON):
        if (
            isinstance(value, dict)
            and isinstance(value.get("answers"), list)
            and not value.keys() & {"text", "sentences"}
        ):
            value = _from_the_reference(value, reading)
        if isinstance(value, list):
            yield from ((f"item {number}", row) for number, row in enumerate(value, start=1))
        else:
            yield place, value


def _from_the_reference(lists: dict[str, Any], reading: Reading) -> list[Any]:
    if any(isinstance(each, dict) for each in lists["answers"]):
        return lists["answers"]
    rows: list[dict[str, Any]] = [{"id": number} for number in range(len(lists["answers"]))]
    for name, key in _REFERENCE_LISTS.items():
        if lists.get(name) is None:
            continue
        if not isinstance(lists[name], list) or len(lists[name]) != len(rows):
            raise reading.error(f"'{name}' does not have one item for each of the {len(rows)} answers. Even them up.")
        for row, value in zip(rows, lists[name], strict=True):
            row[key] = value
    for row in rows:
        row["text"] = "" if row["text"] is None else row["text"]
        prompt = row.get("question")
        if prompt and isinstance(prompt, list) and isinstance(prompt[-1], dict):
            row |= {"question": prompt[-1].get("content"), "messages": prompt[:-1] or None}
        if isinstance(row.get("gold"), bool):
            row["gold"] = json.dumps(row["gold"])
    return rows


def _answer(row: Any, place: str, reading: Reading) -> Answer:
    if is_too_deep(row):
        raise reading.too_deep(place)
    try:
        answer = Answer.model_validate(row)
        # Half of a surrogate pair is valid to read and fails only when written.
        to_json(row)
    except ValidationError as error:
        is_a_log = isinstance(row, dict) and not row.keys() & {"text", "sentences"} and _asks(row)
        raise reading.error(explain(error) + f". {FOR_A_LOG}" * is_a_log, place) from error
    except ValueError as error:
        raise reading.error(f"it cannot be stored as JSON ({error}). Mend or remove it.", place) from error
    return answer
