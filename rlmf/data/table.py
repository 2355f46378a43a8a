"""The one table reader: CSV or JSON Lines to rows. The content decides the format, not the extension."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from rlmf.core.errors import UserError
from rlmf.data.text import read_text

_DELIMITERS = ",;\t|"
_LINES_ABOVE_THE_HEADER = 50
_LONGEST_CELL = 10_000_000
_LOOKS_LIKE_JSON = re.compile(r"\s*(\{|\[\s*[{\[\]\"])")
_WHITESPACE = re.compile(r"\s*")
# Numbers stay as they were typed: 1.50 is not 1.5.
JSON = json.JSONDecoder(parse_int=str, parse_float=str)


class Row(NamedTuple):
    place: str
    cells: dict[str, Any]


def read_table(path: Path, is_wanted: Callable[[str], bool]) -> Iterator[Row]:
    """The rows that are not empty. In a CSV file, the header is the first line that names a wanted column."""
    text = read_text(path)
    if _LOOKS_LIKE_JSON.match(text):
        return _json_rows(path, text)
    return _csv_rows(path, text, is_wanted)


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    for place, value in _json_values(path, text):
        for number, item in enumerate(value if isinstance(value, list) else [value], start=1):
            where = f"item {number}" if isinstance(value, list) else place
            if not isinstance(item, dict):
                raise UserError(f'{path}, {where}: {item!r:.40} is no object. Write it like {{"question": "…"}}.')
            yield Row(where, item)


def _json_values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    line, position, end = 1, 0, 0
    while (start := _skip_whitespace(text, end)) < len(text):
        line, position = line + text.count("\n", position, start), start
        try:
            value, end = JSON.raw_decode(text, start)
        except (json.JSONDecodeError, RecursionError) as error:
            raise UserError(f"{path}, line {line}: this is not valid JSON ({error}). Mend or remove it.") from error
        yield f"line {line}", value


def _skip_whitespace(text: str, position: int) -> int:
    match = _WHITESPACE.match(text, position)
    return match.end() if match else position


def _csv_rows(path: Path, text: str, is_wanted: Callable[[str], bool]) -> Iterator[Row]:
    csv.field_size_limit(_LONGEST_CELL)
    lines = io.StringIO(text)
    above, delimiter = _find_header(list(islice(lines, _LINES_ABOVE_THE_HEADER)), is_wanted)
    lines.seek(0)
    reader = csv.reader(islice(lines, above, None), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        header = [name.strip() for name in next(reader, [])]
        if twice := [name for name in header if is_wanted(name) and header.count(name) > 1]:
            raise UserError(f"{path} has two columns called '{twice[0]}'. Rename one.")
        line = above + reader.line_num + 1
        for cells in reader:
            if len(header) == 1 and len(cells) > 1:
                # With one column, a comma can only be part of the text.
                cells = [f"{delimiter} ".join(cells)]
            if any(cell.strip() for cell in cells[len(header) :]):
                raise UserError(
                    f"{path}, line {line}: {len(cells)} cells under a header of {len(header)}. "
                    f"Put quotes around text that holds {delimiter!r}."
                )
            if any(cell.strip() for cell in cells) and [cell.strip() for cell in cells] != header:
                yield Row(f"line {line}", dict(zip(header, cells + [""] * len(header), strict=False)))
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line}: {error}. Check that each quote is closed, and doubled inside."
        ) from error


def _find_header(lines: list[str], is_wanted: Callable[[str], bool]) -> tuple[int, str]:
    """How many lines stand above the header, and its delimiter."""
    found = [
        (len(cells) == 1, number, -len(cells), _DELIMITERS.index(delimiter))
        for number, line in enumerate(lines)
        for delimiter in _DELIMITERS
        if any(map(is_wanted, cells := next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])))
    ]
    if not found:
        first = next((number for number, line in enumerate(lines) if line.strip()), 0)
        return first, max(_DELIMITERS, key=lines[first].count) if lines else ","
    # A lone "Questions" may be a title, so a line of several cells wins over it.
    _, number, _, delimiter = min(found)
    return number, _DELIMITERS[delimiter]
