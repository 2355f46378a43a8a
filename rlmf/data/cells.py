"""The names of columns and the values of cells, as people write them."""

import ast
import json
import math
import re
from datetime import datetime, time
from functools import lru_cache
from typing import Any


class Number(str):
    """A number of JSON, as it was typed: 1.50 is not 1.5."""

    __slots__ = ()


JSON = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=lambda _: None)
MOST_NESTING = 32
_LONGEST_PYTHON_LIST = 100_000
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""


@lru_cache(4096)
def column_key(column: str) -> str:
    """One spelling for `Correct Answer`, `correct-answer` and `correctAnswer`."""
    return re.sub(r"[\W_]+", "", str(column).casefold())


def as_text(value: Any) -> str:
    """One value as it would be typed, and "" for none."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list | dict):
        raise ValueError(f"{value!r:.60} stands where one text should")
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return value.decode().strip() if isinstance(value, bytes) else str(value)


def decoded(value: Any, openings: tuple[str, ...] = ("[",)) -> Any:
    """The list in a cell that holds one as JSON, or as pandas writes it. Any other value is returned as it is."""
    if not (isinstance(value, str) and value.lstrip().startswith(openings)):
        return value
    try:
        inside = JSON.decode(value)
        return value if is_too_deep(inside) else inside
    except (ValueError, RecursionError):
        if len(value) > _LONGEST_PYTHON_LIST:
            return value
    try:
        # NumPy puts no commas between items, and Python would join them.
        if re.fullmatch(rf"\s*\[(?:[\s,]*+{_QUOTED})++\s*\]\s*", value):
            return [ast.literal_eval(item) for item in re.findall(_QUOTED, value)]
        return list(ast.literal_eval(value.strip())) if re.match(r"\s*\[\{'", value) else value
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value


def is_too_deep(value: Any) -> bool:
    """Whether lists and objects are nested past `MOST_NESTING`. It does not recurse, so any depth is safe."""
    level = [value]
    for _ in range(MOST_NESTING + 1):
        if not (nested := [each for each in level if isinstance(each, list | dict)]):
            return False
        level = [item for each in nested for item in (each.values() if isinstance(each, dict) else each)]
    return True


def as_list(value: Any) -> list[str]:
    """The texts of a cell that holds one or several. Blank ones are dropped."""
    value = decoded(value)
    return [text for item in (value if isinstance(value, list) else [value]) if (text := as_text(item))]
