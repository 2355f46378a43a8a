"""Rows that keep their question inside another value, as batch files and exports of traces do."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from rlmf.data.cells import column_key, decoded
from rlmf.data.chats import is_a_chat, is_surely_a_chat
from rlmf.data.names import USUAL_NAMES, as_gold

_DEEPEST = 3
_OPENINGS = ("[", "{")
_ITS_TEXT = ("text", "stem", "content")
_A_REPLY = {"response", "output", "prediction", "result", "completion", "generation", "actualoutput", "modeloutput"}
_WHOLE = {name for field in ("context", "choices", "system", "aliases") for name in USUAL_NAMES[field]}


class Inner(str):
    """The name of a value inside another, such as `body.messages`."""

    __slots__ = ()


def own_name(column: str) -> str:
    """The name to match a column by: `messages` for `body.messages`, but `question` for `question.text`."""
    if not isinstance(column, Inner):
        return column
    *_, outer, name = column.split(".")
    if name == "instructions":
        # The system prompt of OpenAI's Responses API.
        return "system_prompt"
    return outer if name in _ITS_TEXT and column_key(outer) in USUAL_NAMES["question"] else name


def is_an_envelope(cell: Any, question_keys: Collection[str]) -> bool:
    """Whether the cell is an object, or the JSON of something that holds a question, and so no question itself."""
    if isinstance(cell, str):
        return cell.startswith(_OPENINGS) and holds_a_question(decoded(cell, _OPENINGS), question_keys)
    return isinstance(cell, dict)


def opened(cells: Mapping[str, Any], question_keys: Collection[str]) -> dict[str, Any]:
    """With each object replaced by its values. `question_keys` are those of the columns that may hold a question."""
    return dict(_opened(cells, question_keys, "", _DEEPEST))


def is_one_row(value: Mapping[str, Any], question_keys: Collection[str]) -> bool:
    """As opposed to an object that wraps rows, or that has a column under each key."""

    def shows_it(name: str, cell: Any) -> bool:
        is_asked = column_key(name) in question_keys
        if isinstance(cell, dict):
            has_its_text = is_asked and any(isinstance(cell.get(key), str) for key in _ITS_TEXT)
            return has_its_text or (holds_a_question(cell, question_keys) and not all(map(str.isdecimal, cell)))
        if isinstance(cell, list) and cell:
            is_of_pairs = isinstance(cell[0], list) and all(isinstance(each, str) for each in cell[0])
            is_turns = is_surely_a_chat(cell) or (is_a_chat(cell) and (is_asked or len(cell) <= 2))
            return is_turns or (is_asked and is_of_pairs)
        return is_asked and isinstance(cell, str)

    return any(shows_it(name, cell) for name, cell in value.items())


def holds_a_question(value: Any, question_keys: Collection[str]) -> bool:
    """Whether it is a chat, or an object with a chat or a question's key directly inside."""
    if not isinstance(value, dict):
        return is_a_chat(value)
    return any(column_key(name) in question_keys or is_a_chat(each) for name, each in value.items())


def _opened(
    cells: Mapping[str, Any], question_keys: Collection[str], outer: str, depth: int
) -> Iterator[tuple[str, Any]]:
    for name, cell in cells.items():
        column, key = Inner(f"{outer}.{name}") if outer else name, column_key(name)
        # A spreadsheet holds an object as its JSON.
        value = inside if holds_a_question(inside := decoded(cell, _OPENINGS), question_keys) else cell
        is_one_value = key in _WHOLE or key in _A_REPLY or (as_gold(name) and not key.startswith("expectation"))
        if isinstance(value, dict) and depth and not is_one_value:
            yield from _opened(value, question_keys, column, depth - 1)
        else:
            yield column, value
