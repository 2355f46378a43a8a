"""The cells of a user's row to a question."""

from collections.abc import Mapping
from string import ascii_uppercase
from typing import Any

from pydantic import ValidationError

from rlmf.core.records import Question
from rlmf.data.cells import as_list, as_text, decoded
from rlmf.data.chats import chat
from rlmf.data.names import as_gold
from rlmf.support.files import explain

_TEXT_KEYS = ("text", "content", "page_content", "passage", "pageContent", "paragraph_text", "chunk", "snippet", "body")
_LIST_KEYS = (*_TEXT_KEYS, "passage_text", "contexts", "sentences")
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": None}


def as_question(fields: Mapping[str, Any]) -> Question:
    """Raises ValueError, in plain words, for fields that are invalid or could not be stored as JSON."""
    try:
        question = Question.model_validate(fields)
    except ValidationError as error:
        raise ValueError(explain(error).removesuffix(".")) from error
    # Half of a surrogate pair is valid in JSON, and would fail only when the run folder is written.
    question.model_dump_json()
    return question


def fields_of(cells: Mapping[str, Any], separator: str | None) -> dict[str, Any]:
    """`cells` is keyed by field. Raises ValueError for a value of the wrong shape.

    The key `is_history` says that the messages came before the question, and are no log of it.
    """
    fields: dict[str, Any] = {}
    for name in ("id", "category", "split", "grading"):
        if name in cells and (text := ", ".join(as_list(cells[name]))):
            fields[name] = text
    if fields.get("grading") not in (None, "maths", "match"):
        raise ValueError(f"the grading {fields['grading']!r:.40} is neither maths nor match")
    answer = cells.get("answer")
    if fields.get("grading") == "maths" and isinstance(answer, str) and '"' not in answer:
        # [0, 1] is an interval there, and no list.
        answer = [answer]
    if gold := [*answers_of(answer, separator), *answers_of(cells.get("aliases"), separator)]:
        fields["gold"] = list(dict.fromkeys(gold))
    if "context" in cells:
        fields["context"] = passages_of(cells["context"]) or None
    if "choices" in cells:
        labels, choices = _choices(cells["choices"], separator)
        fields["choices"] = choices if any(choices) else None
        letters = dict(zip(labels, ascii_uppercase, strict=False))
        fields["gold"] = [letters.get(each, each) for each in fields.get("gold", [])]
    if "answerable" in cells:
        fields["answerable"] = as_truth(cells["answerable"])
    asked = cells.get("question")
    if isinstance(asked, list) or "messages" in cells or "system" in cells:
        question, turns, retrieved = chat(asked, cells.get("messages"), cells.get("system"), "is_history" in cells)
        passages = [*(fields.get("context") or []), *retrieved]
        return fields | {"question": question, "messages": turns or None, "context": passages or None}
    fields["question"] = as_text(asked)
    return fields


def as_truth(value: Any) -> bool | None:
    """A cell of true, yes or 1, or of false, no or 0. None if it is empty, and a ValueError for anything else."""
    if (word := as_text(value).casefold()) not in _TRUTH:
        raise ValueError(f"{value!r:.40} is neither true nor false")
    return _TRUTH[word]


def answers_of(value: Any, separator: str | None) -> list[str]:
    """The accepted answers in a cell: a text, a list, a list's JSON, or an object as in SQuAD or TriviaQA."""
    if value is None:
        return []
    if isinstance(value, dict):
        if not value.keys() & {"text", "value", "aliases"}:
            if inner := [each for key, each in value.items() if as_gold(key) or key == "output"]:
                return answers_of(inner[0], separator)
            raise ValueError(f"the answer {value!r:.60} has no 'text', 'value' or 'aliases'")
        return [text for key in ("text", "value", "aliases") for text in as_list(value.get(key))]
    if isinstance(value, str) and not separator and "[" not in value:
        return [text] if (text := value.strip()) else []
    value = decoded(value)
    if isinstance(value, list):
        return [
            text for item in value for text in (answers_of(item, None) if isinstance(item, dict) else as_list([item]))
        ]
    return as_list(as_text(value).split(separator) if separator else [value])


def _choices(value: Any, separator: str | None) -> tuple[list[str], list[str]]:
    """Their own labels if they have any, and their texts. A blank one stays, so that later ones keep their place."""
    value = decoded(value)
    if isinstance(value, dict):
        labels, texts = (value.get("label"), value["text"]) if "text" in value else ([*value], [*value.values()])
        return as_list(labels), _choices(texts, separator)[1]
    if isinstance(value, list):
        labels = [each.get("label") for each in value if isinstance(each, dict)]
        return as_list(labels), [_passage(each) for each in value]
    choices = answers_of(value, separator)
    if len(choices) == 1 and len(choices := as_list(choices[0].splitlines())) == 1:
        raise ValueError(
            f"the choices {value!r:.60} are one text. Write them as a JSON list, or name what stands between them "
            "with --set data.answer_separator=TEXT"
        )
    return [], choices


def passages_of(value: Any) -> list[str]:
    """The passages in a cell: texts, or objects with a text, whose `title` becomes the first line."""
    value = decoded(value)
    if isinstance(value, dict):
        # The Hub stores a list of objects as an object of lists.
        value = next((value[key] for key in _LIST_KEYS if isinstance(value.get(key), list)), value)
    # HotpotQA gives a title, and then the sentences.
    items = [
        "\n".join(" ".join(as_list(part)) for part in item) if isinstance(item, list) else item
        for item in (value if isinstance(value, list) else [value])
    ]
    return [text for item in items if (text := _passage(item))]


def _passage(item: Any) -> str:
    if not isinstance(item, dict):
        return as_text(item)
    key = next((key for key in _TEXT_KEYS if key in item), None)
    if key is None:
        raise ValueError(f"the item {item!r:.60} has no 'text'")
    return "\n".join(as_list([item.get("title"), item[key]]))
