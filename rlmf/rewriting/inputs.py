"""What `rlmf rewrite` reads: answers files, tagged text, and the predictions of RLMF's reference code."""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from rlmf.core.files import explain
from rlmf.core.records import Answer
from rlmf.core.tags import TAG
from rlmf.data.formats.json_rows import LOOKS_LIKE_JSON, json_values
from rlmf.data.formats.rows import Reading
from rlmf.data.formats.text import read_text

STANDARD = Path("-")

_JSON = json.JSONDecoder(parse_constant=lambda _: None)
_REFERENCE_LISTS = {"answers": "text", "raw_prompts": "question", "sampled_answers": "samples", "targets": "gold"}


class Input(NamedTuple):
    answers: list[Answer]
    is_text: bool


def read_input(path: Path, *, per_line: bool = False) -> Input:
    """Tagged text is one answer, since an answer may have lists and paragraphs. `per_line` makes each line one."""
    reading = Reading("standard input" if path == STANDARD else str(path))
    text = _standard_input() if path == STANDARD else read_text(path)
    if LOOKS_LIKE_JSON.match(text):
        answers = [_answer(row, place, reading) for place, row in _rows(text, reading)]
        if answers:
            return Input(answers, is_text=False)
    elif TAG.search(text):
        texts = [line for line in text.split("\n") if line.strip()] if per_line else [text.strip()]
        return Input([Answer(text=each) for each in texts], is_text=True)
    raise reading.error(
        "it holds no answers. Give JSON Lines with 'text' or 'sentences', or text such as "
        "<sentence>Lima.</sentence><confidence>0.8</confidence>."
    )


def _standard_input() -> str:
    # By way of a file, so that it is decoded as a file is.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "standard input")
        path.write_bytes(sys.stdin.buffer.read())
        return read_text(path)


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
    try:
        answer = Answer.model_validate(row)
        answer.model_dump_json()
    except ValidationError as error:
        raise reading.error(explain(error), place) from error
    except ValueError as error:
        raise reading.error(f"it cannot be stored as JSON ({error}). Mend or remove it.", place) from error
    return answer
