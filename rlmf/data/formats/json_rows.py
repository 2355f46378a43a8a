"""JSON in any layout: lines, an array, an object that wraps an array, or an object of columns."""

import json
import re
import sys
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from rlmf.data.cells import JSON, column_key
from rlmf.data.chats import is_surely_a_chat
from rlmf.data.envelopes import is_one_row
from rlmf.data.formats.rows import BYTES_A_VALUE, Allowance, HeaderKeys, Reading, Row
from rlmf.data.splits import SPLIT_NAMES

# Whitespace, comment lines, and the fence around text that was copied from a chat.
_BETWEEN_VALUES = r"(?:\s|(?://|#|```)[^\n]*+)*+"
_SKIPPED = re.compile(_BETWEEN_VALUES)
LOOKS_LIKE_JSON = re.compile(_BETWEEN_VALUES + r"""(\{\s*["'}]|\[\s*[{\[\]"])""")


def json_rows(text: str, wanted: HeaderKeys, reading: Reading) -> Iterator[Row]:
    """The rows of any of the layouts. Numbers stay as they were typed, and a bare string is a question."""
    values = json_values(text, reading)
    first = list(islice(values, 2))
    reading.format = "JSON" if len(first) == 1 else "JSON Lines"
    if len(first) == 1 and isinstance(first[0][1], dict):
        yield from _unwrap(*first[0], len(text), wanted, reading)
        return
    for place, value in chain(first, values):
        if isinstance(value, list) and not is_surely_a_chat(value):
            yield from _items(value, reading)
        else:
            yield _row(place, value, reading)


def json_values(text: str, reading: Reading, decoder: json.JSONDecoder = JSON) -> Iterator[tuple[str, Any]]:
    """Each top-level value, with the line on which it starts. A value may span lines, or share one."""
    line, position, end = 1, 0, 0
    while (skipped := _SKIPPED.match(text, end)) and skipped.end() < len(text):
        line, position = line + text.count("\n", position, skipped.end()), skipped.end()
        try:
            value, end = decoder.raw_decode(text, position)
        except RecursionError as error:
            raise reading.too_deep(f"line {line}") from error
        except json.JSONDecodeError as error:
            raise reading.error(f"this is not valid JSON ({error}). Mend or remove it.", f"line {line}") from error
        except ValueError as error:
            digits = sys.get_int_max_str_digits()
            raise reading.error(f"a number has over {digits:,} digits. Put it in quotes.", f"line {line}") from error
        yield f"line {line}", value


def _unwrap(place: str, value: dict[str, Any], size: int, wanted: HeaderKeys, reading: Reading) -> Iterator[Row]:
    """The rows of a file that is one object."""
    asked = [each for name, each in value.items() if column_key(name) in wanted.required]
    tables = {
        name: each for name, each in value.items() if each and isinstance(each, list) and isinstance(each[0], dict)
    }
    with_questions = [name for name in tables if wanted.rank(list(tables[name][0]))]
    if not (reading.settings.table or with_questions) and is_one_row(value, wanted.required):
        yield Row(place, value)
    elif reading.settings.table:
        if not isinstance(value.get(reading.settings.table), list):
            raise reading.error(f"it has no list called '{reading.settings.table}'. Its keys are {list(value)!r:.200}.")
        yield from _items(value[reading.settings.table], reading)
    elif tables and all(column_key(name) in SPLIT_NAMES for name in tables):
        for name, table in tables.items():
            yield from (Row(f"{name}, {at}", cells | {"split": name}) for at, cells in _items(table, reading))
    elif likely := with_questions or list(tables):
        if len(likely) > 1:
            raise reading.error(f"it holds several lists: {likely}. Choose one with --set data.table=KEY.")
        yield from _items(tables[likely[0]], reading)
    elif asked and isinstance(asked[0], list | dict):
        yield from _columns(value, asked[0], Allowance(reading, size))
    else:
        yield Row(place, value)


def _columns(value: dict[str, Any], questions: Any, allowance: Allowance) -> Iterator[Row]:
    length, by_key = len(questions), isinstance(questions, dict)
    nested = [each for each in value.values() if isinstance(each, list | dict)]
    # A column may leave out most keys, and each then becomes an empty cell.
    allowance.spend(BYTES_A_VALUE * length * len(nested))
    columns = {
        name: [each.get(key) for key in (questions if by_key else each)] if isinstance(each, dict) else each
        for name, each in value.items()
        if isinstance(each, list | dict)
    }
    if uneven := [name for name, each in columns.items() if len(each) != length]:
        raise allowance.reading.error(
            f"'{uneven[0]}' does not have one value for each of the {length} questions. "
            "Even them up, or read the questions alone with --set data.table=KEY."
        )
    for number, cells in enumerate(zip(*columns.values(), strict=True), start=1):
        yield Row(f"item {number}", dict(zip(columns, cells, strict=True)))


def _items(items: list[Any], reading: Reading) -> Iterator[Row]:
    return (_row(f"item {number}", item, reading) for number, item in enumerate(items, start=1))


def _row(place: str, item: Any, reading: Reading) -> Row:
    if isinstance(item, dict):
        return Row(place, item)
    if is_surely_a_chat(item):
        return Row(place, {"messages": item})
    if isinstance(item, str) or item is None:
        return Row(place, {"question": item})
    reading.check_row(Row(place, {"": item}))
    raise reading.error(f'{item!r:.40} is no object. Write it like {{"question": "…"}}.', place)
