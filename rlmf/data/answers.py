"""A user's answers file, however it was saved."""

import json
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import to_json

from rlmf.core.files import explain
from rlmf.core.records import Answer
from rlmf.data.formats.json_rows import json_values
from rlmf.data.formats.rows import Reading
from rlmf.data.formats.text import read_text

# NaN is how pandas writes a missing value.
_JSON = json.JSONDecoder(parse_constant=lambda _: None)


def read_answers(path: Path) -> list[Answer]:
    """All of them, so that a bad last line is found before any work is done."""
    reading, answers = Reading(str(path)), []
    for place, value in json_values(read_text(path), reading, _JSON):
        for number, row in enumerate(value if isinstance(value, list) else [value], start=1):
            where = f"item {number}" if isinstance(value, list) else place
            try:
                answers.append(Answer.model_validate(row))
                # Half of a surrogate pair, or very deep nesting, is valid to read and fails only when written.
                to_json(row)
            except ValidationError as error:
                raise reading.error(explain(error), where) from error
            except ValueError as error:
                raise reading.error(f"it cannot be stored as JSON ({error}). Mend or remove it.", where) from error
    if not answers:
        raise reading.error("it holds no answers. Each line needs 'text' or 'sentences'.")
    return answers
