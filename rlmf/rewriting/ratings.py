"""People's ratings of phrases or of sentences, from a table."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rlmf.data.cells import as_list, column_key
from rlmf.data.formats.rows import HeaderKeys, Reading, Row
from rlmf.data.table import read_table
from rlmf.support.errors import UserError

_PHRASE = ("phrase", "hedge", "term", "expression", "wording")
_SENTENCE = ("sentence", "text", "statement")
_RATING = ("rating", "ratings", "probability", "confidence", "decisiveness", "score", "value", "percent")
_ABOUT_THE_RATER = re.compile(
    r"(?:response|respondent|participant|rater|user|person)?(?:id|no|number)?|age|order|year|row|index|timestamp|date"
    r"|time|name|email(?:address)?|gender|comments?|notes?|unnamed\d+"
)
_NUMBER = re.compile(r"\+?((?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d{1,2})?)\s*(%?)")
_SUMMING_UP = ("total", "sum", "mean", "average", "median")
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\u2013", "—")


class Rating(NamedTuple):
    """One person's rating of a phrase or a sentence, from 0 to 1."""

    text: str
    value: float


class Ratings(NamedTuple):
    """A table's ratings. With `of_sentences`, the hedges have yet to be found in their texts."""

    ratings: list[Rating]
    of_sentences: bool


class _Cell(NamedTuple):
    place: str
    text: str
    number: float
    is_percent: bool


def read_ratings(reading: Reading, scale: str | None) -> Ratings:
    """A row for each rating, or else a column for each phrase. Values come out from 0 to 1."""
    rows = _rows(reading)
    columns = {column_key(name): name for row in rows for name in row.cells}
    rated = next((key for key in (*_PHRASE, *_SENTENCE) if key in columns), None)
    rating = next((key for key in _RATING if key in columns), None)
    cells: list[_Cell] = []
    if rated and rating:
        for row in rows:
            by_key = {column_key(name): value for name, value in row.cells.items()}
            cells += _cells(row, by_key.get(rated), by_key.get(rating), reading)
    elif not rated and not rating and len(columns) > 1:
        phrases = [name for key, name in columns.items() if _is_rated(name, key, rows)]
        reading.unused = [name for name in columns.values() if name not in phrases]
        cells = [cell for row in rows for name in phrases for cell in _cells(row, name, row.cells.get(name), reading)]
    if not cells:
        raise reading.error(
            "it holds no ratings. It needs a column 'phrase' or 'sentence' and a column 'rating', or a column of "
            f"ratings under each phrase. Its columns are {list(columns.values())!r:.200}."
        )
    return Ratings(_scaled(cells, scale, reading), rated in _SENTENCE)


def _rows(reading: Reading) -> list[Row]:
    path, wanted = Path(reading.source), HeaderKeys((*_PHRASE, *_SENTENCE), _RATING)
    rows = list(read_table(path, wanted, reading))
    if rows and list(rows[0].cells) == ["question"] and path.is_file():
        # The reader takes lines with a space after each comma for prose, which ratings never are.
        reading.settings = reading.settings.model_copy(update={"format": "csv"})
        rows = list(read_table(path, wanted, reading))
    kept = []
    for row in rows:
        if str(next(iter(row.cells.values()), "")).strip(" :").lower() in _SUMMING_UP:
            reading.leave_out("summing up other rows", row.place)
        else:
            kept.append(row)
    return kept


def _is_rated(name: str, key: str, rows: Sequence[Row]) -> bool:
    return not _ABOUT_THE_RATER.fullmatch(key) and any(
        _NUMBER.fullmatch(str(row.cells.get(name)).strip()) for row in rows
    )


def _cells(row: Row, rated: Any, ratings: Any, reading: Reading) -> list[_Cell]:
    try:
        text, values = " ".join(" ".join(as_list([rated])).split()), as_list(ratings)
    except ValueError as error:
        raise reading.error(f"{error}. Mend or remove it.", row.place) from error
    cells, text = [], unicodedata.normalize("NFKC", text)
    for value in values or [""]:
        if not text or value.lower() in _MISSING:
            reading.leave_out("no rating" if text else "no phrase", row.place)
        elif found := _NUMBER.fullmatch(value):
            cells.append(_Cell(row.place, text, float(found[1].replace(",", ".")), bool(found[2])))
        else:
            raise reading.error(f"'{value:.40}' is no rating for '{text:.60}'. Write it like 0.8 or 80%.", row.place)
    return cells


def _scaled(cells: Sequence[_Cell], scale: str | None, reading: Reading) -> list[Rating]:
    low, high = _parse_scale(scale) if scale else _plain_scale([c for c in cells if not c.is_percent], reading)
    ratings = []
    for cell in cells:
        value = cell.number / 100 if cell.is_percent else (cell.number - low) / (high - low)
        if not 0 <= value <= 1:
            ends = "0% to 100%" if cell.is_percent else f"{low:g} to {high:g}"
            raise reading.error(f"{cell.number:g} is outside {ends}. Mend it, or give --scale.", cell.place)
        ratings.append(Rating(cell.text, value))
    return ratings


def _parse_scale(scale: str) -> tuple[float, float]:
    found = re.fullmatch(r"(?:(\d+)-)?(\d+)", scale.strip())
    if not found or int(found[1] or 0) >= int(found[2]):
        raise UserError(f"--scale {scale} is no scale. Write it like 1-5 or 0-100.")
    return int(found[1] or 0), int(found[2])


def _plain_scale(cells: Sequence[_Cell], reading: Reading) -> tuple[float, float]:
    """0 to 1 or 0 to 100, where the numbers leave no doubt."""
    top = max(cells, key=lambda cell: cell.number, default=None)
    if top is None or top.number <= 1:
        return 0, 1
    fractions = sum(0 < cell.number < 1 for cell in cells)
    if top.number > 10 and fractions <= len(cells) / 10:
        return 0, 100
    raise reading.error(
        f"with {top.number:g} as the highest rating, the scale is unclear. Give it, like --scale 1-5 or --scale 0-100.",
        top.place,
    )
