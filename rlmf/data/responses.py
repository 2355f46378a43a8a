"""Which of a log's columns hold the responses and their labels, and the text of a response."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from rlmf.data.cells import as_text, column_key, decoded
from rlmf.data.chats import logged_reply
from rlmf.data.columns import Cells, Columns, is_blank
from rlmf.data.envelopes import own_name
from rlmf.data.formats.rows import Reading
from rlmf.data.labels import is_right, label_word
from rlmf.data.names import Rank, as_label, as_response, holds_samples

LAST_TURN = "the chat's last turn"
# The ways into the replies of OpenAI, Anthropic, Gemini, Bedrock and LangChain.
_TO_THE_TEXT = (
    *("choices", "candidates", "generations", "message", "content", "parts", "text", "output_text"),
    *("answer", "response", "output", "result", "body", "messages"),
)
_NO_PART_OF_IT = ("thinking", "redacted_thinking", "reasoning", "tool_use", "function_call")


def logged_columns(reading: Reading, columns: Columns, *, in_a_chat: bool) -> dict[str, str]:
    """What `rlmf score` would take, in words, going by the first rows. Empty unless they surely hold responses."""
    names, rows, settings = reading.unused, columns.first_rows, reading.settings
    responses = named(settings.response_column, names)
    if settings.response_column is None:
        responses = response_columns(names, rows, or_answer=False) or columns.models_answers
    if not (responses or in_a_chat):
        return {}
    names = [name for name in names if name not in responses]
    labels = label_columns(names, rows) if settings.label_column is None else named(settings.label_column, names)
    found = {
        "response": " or ".join(map(repr, responses)) or LAST_TURN,
        "label": " or ".join(map(repr, labels)),
        "samples": ", ".join(map(repr, sample_columns(names))),
    }
    return {what: where for what, where in found.items() if where}


def named(name: str | None, names: Sequence[str]) -> list[str]:
    """The columns that a user means by `name`: the exact one, or else those that are spelt alike."""
    alike = (each for each in names if name and column_key(name) in (column_key(each), column_key(own_name(each))))
    return [each for each in names if name and each == name] or list(alike)


def response_columns(names: Iterable[str], rows: Sequence[Cells], *, or_answer: bool) -> list[str]:
    """The likeliest. With `or_answer`, a column called `answer` serves if there is no other."""

    def rank(name: str) -> Rank | None:
        found = as_response(own_name(name))
        if found == Rank.POSSIBLE:
            # Such a name, as `result` or `knows_answer`, may hold a verdict.
            return None if all(is_right(word) is not None for word in label_words(name, rows)) else found
        return None if found == Rank.LAST and not or_answer else found

    return _likeliest(names, rank, rows)


def label_columns(names: Iterable[str], rows: Sequence[Cells]) -> list[str]:
    """The likeliest of those that mostly say right or wrong."""

    def rank(name: str) -> Rank | None:
        words = label_words(name, rows) if (found := as_label(own_name(name))) is not None else []
        return found if 2 * sum(is_right(word) is not None for word in words) > len(words) else None

    return _likeliest(names, rank, rows)


def sample_columns(names: Iterable[str]) -> list[str]:
    """All of them, since samples may stand in one column as a list, or one in each."""
    return [name for name in names if holds_samples(own_name(name))]


def label_words(name: str, rows: Sequence[Cells]) -> list[str]:
    """The labels in a column, each as a `label_word`. Cells with none are left out."""
    return [word for cells in rows if (word := label_word(cells.get(name)))]


def reply_in_chat(by_field: Mapping[str, Any]) -> str | None:
    """The logged reply that ends a row's chat, if any. The row is as `Columns.take` gives it."""
    return logged_reply(by_field.get("question"), by_field.get("messages"), "is_history" in by_field)


def response_of(cell: Any) -> str:
    """A cell's text, or that of the API's reply in it. Any other JSON in a text is what the model wrote."""
    inside = decoded(cell, ("[", "{"))
    first = inside[0] if isinstance(inside, list) and inside else inside
    is_a_reply = isinstance(first, dict) and (
        {"role", "content"} <= first.keys() or (first.keys() & {"choices", "candidates"} and "model" in first)
    )
    return _text_in(inside if is_a_reply else cell)


def _text_in(value: Any) -> str:
    if isinstance(value, dict):
        if value.get("type") in _NO_PART_OF_IT or value.get("thought") or not value:
            return ""
        if not (keys := [key for key in _TO_THE_TEXT if key in value]):
            raise ValueError(f"the response {value!r:.60} has no 'text' or 'content'")
        key = next((key for key in keys if not is_blank(value[key])), keys[0])
        inner = value[key]
        is_one_of_several = key in ("choices", "candidates", "generations") and isinstance(inner, list)
        return _text_in(inner[:1] if is_one_of_several else inner)
    if isinstance(value, list):
        if len(value) > 1 and not all(isinstance(each, dict) for each in value):
            raise ValueError(f"{value!r:.60} is several responses. Give each a row, or call the others 'samples'")
        if turns := [each for each in value if isinstance(each, dict) and "role" in each]:
            return _text_in(turns[-1]) if turns[-1]["role"] in ("assistant", "model") else ""
        return "\n".join(filter(None, map(_text_in, value)))
    return as_text(value)


def _likeliest(names: Iterable[str], rank: Callable[[str], Rank | None], rows: Sequence[Cells]) -> list[str]:
    """A column that is empty throughout gives way to any other, and one that repeats another is dropped."""
    found: dict[str, tuple[bool, Rank]] = {}
    for name in names:
        if (own := rank(name)) is not None and not any(all(c.get(name) == c.get(o) for c in rows) for o in found):
            found[name] = own != Rank.LAST and all(is_blank(cells.get(name)) for cells in rows), own
    best = min(found.values(), key=lambda each: (each[1] == Rank.LAST, each), default=None)
    return [name for name, own in found.items() if own == best]
