"""A table of logged responses as answers. No row and no column of it is lost."""

import json
import logging
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from rlmf.core.records import Answer
from rlmf.data.cells import Number, as_text, column_key, decoded
from rlmf.data.choices import resolve_choices
from rlmf.data.columns import ROWS_LOOKED_AT, Cells, Columns, is_blank
from rlmf.data.conversations import earlier_turns
from rlmf.data.envelopes import own_name
from rlmf.data.fields import as_question
from rlmf.data.formats.rows import Reading, Row
from rlmf.data.labels import is_a_number, is_right, label_word
from rlmf.data.names import as_label, names_a_fault
from rlmf.data.questions import account_of, fields_in, warn_of_left_out
from rlmf.data.responses import (
    LAST_TURN,
    label_columns,
    label_words,
    named,
    reply_in_chat,
    response_columns,
    response_of,
    sample_columns,
)
from rlmf.data.settings import DataSettings
from rlmf.data.sources import names_of, rows_of
from rlmf.support.errors import UserError

logger = logging.getLogger(__name__)

# The likeliest to name one response comes first.
_OF_AN_ID = "response message log request trace run custom row ticket conversation session"
_OTHER_IDS = ["uuid", *(f"{word}id" for word in _OF_AN_ID.split())]
_OUR_KEYS = {*Answer.model_fields, "label_from", "below_threshold"}
_A_SCALE = "--set data.right_labels=[4,5] --set data.wrong_labels=[1,2]"


def read_log(source: str, settings: DataSettings) -> list[Answer]:
    """One answer a row, in the file's order. It says which columns it took.

    An empty response is kept. Of a chat, only the last reply is taken, unless `data.turns` is `every`. Other columns
    become keys of the answer, and one with the name of a field, such as `seed`, becomes `column_seed`.
    """
    reading = Reading(source, settings)
    rows = list(_filled(rows_of(source, None, reading), reading))
    if not rows:
        raise reading.error(
            "it holds no answers. It needs a header with 'question' and 'response', and a row for each."
        )
    opened = list(map(Columns(Reading(source, settings), []).cells_of, (row.cells for row in rows)))
    names = list(dict.fromkeys(name for cells in opened for name in cells))
    response = _response_column(reading, rows, opened, names)
    label = _label_column(reading, opened, [name for name in names if name != response])
    # Named so, neither is taken for the gold or a passage.
    reading.settings = settings.model_copy(update={"response_column": response, "label_column": label})
    columns = Columns(reading, [row.cells for row in rows[:ROWS_LOOKED_AT]])
    samples = sample_columns(names)
    answers = [_answer(row, columns, samples, reading) for row in rows]
    columns.finish()
    if response is None and not any(answer.text for answer in answers):
        raise reading.error(
            f"it has no 'response' column. Its columns are {names!r:.300}.\nName the right one with --response-column "
            "NAME. To have a model answer these questions, use `rlmf run audit --data FILE`."
        )
    resolve_choices(answers, reading)
    other_id = None if "id" in reading.columns or settings.id_column == "" else _other_id(names)
    taken = {"id": other_id, "response": response or LAST_TURN, "label": label, "samples": ", ".join(samples)}
    reading.columns |= {field: column for field, column in taken.items() if column}
    reading.unused = [name for name in reading.unused if name not in (other_id, response, label, *samples)]
    logger.info("%s: %s", source, account_of(reading).replace("Not used:", "Kept as they are:"))
    warn_of_left_out(reading)

    labels = _labels(label, opened, reading) if label else [None] * len(rows)
    # One word under `system` is no prompt, and would be lost.
    held = {response, *samples, *(name for name in columns.used if column_key(name) != "system")}
    dataset = names_of([source])[source][0]
    for answer, cells, correct in zip(answers, opened, labels, strict=True):
        answer.correct, answer.dataset = correct, dataset
        if other_id and not isinstance(cells.get(other_id), list | dict):
            answer.id = as_text(cells.get(other_id)) or None
        _keep(answer, cells, held)
    give_ids(answers)
    return list(_with_earlier_replies(answers)) if settings.turns == "every" else answers


def _filled(rows: Iterator[Row], reading: Reading) -> Iterator[Row]:
    """A code fence or a rule is left over from pasting."""
    for row in rows:
        if all(is_blank(cell) or (isinstance(cell, str) and not cell.strip("`~- ")) for cell in row.cells.values()):
            reading.leave_out("nothing in it", row.place)
        else:
            yield row


def _with_earlier_replies(answers: Sequence[Answer]) -> Iterator[Answer]:
    """A log may have a row for each request, so a reply that another row holds is not taken again."""
    seen = {(answer.question, answer.text) for answer in answers}
    for answer in answers:
        for question, reply in earlier_turns(answer):
            if reply and (question.question, reply) not in seen:
                seen.add((question.question, reply))
                yield Answer.model_validate(question.model_dump() | {"text": reply})
        yield answer


def _response_column(reading: Reading, rows: Sequence[Row], opened: Sequence[Cells], names: list[str]) -> str | None:
    """None where the responses end the chats."""
    settings = reading.settings
    if settings.response_column is not None:
        return _as_named(reading, "response", settings.response_column, names)
    told = [value for key, value in settings if key.endswith("_column") and value]
    claimed = {
        name for each in told for one in ([each] if isinstance(each, str) else each) for name in named(one, names)
    }
    free = [name for name in names if name not in claimed]
    found = response_columns(free, opened, or_answer=False)
    if not (found or _has_replies(reading, rows)):
        found = response_columns(free, opened, or_answer=True)
    return _the_one(reading, "response", found)


def _has_replies(reading: Reading, rows: Sequence[Row]) -> bool:
    # Which column is the gold may be in doubt until the response is known.
    chats_alone = reading.settings.model_copy(update={"answer_column": "", "context_column": ""})
    columns = Columns(Reading(reading.source, chats_alone), [])
    for row in rows[:ROWS_LOOKED_AT]:
        # A bad row is refused later, with its place.
        with suppress(ValueError):
            if reply_in_chat(columns.take(row.cells)):
                return True
    return False


def _label_column(reading: Reading, opened: Sequence[Cells], names: list[str]) -> str | None:
    settings = reading.settings
    if settings.label_column is not None:
        return _as_named(reading, "label", settings.label_column, names)
    filled = [name for name in names if as_label(own_name(name)) is not None and label_words(name, opened)]
    if settings.right_labels or settings.wrong_labels:
        own = set(map(label_word, [*(settings.right_labels or []), *(settings.wrong_labels or [])]))
        if found := [name for name in filled if own & set(label_words(name, opened))]:
            return _the_one(reading, "label", found)
        raise reading.error("no label column holds the labels that you listed. Name it with --label-column NAME.")
    found = label_columns([name for name in filled if not _is_a_scale(label_words(name, opened))], opened)
    for name in () if found else filled:
        logger.warning("%s: it is not used as a label: %s", reading.source, _unclear(name, opened))
    return _the_one(reading, "label", found)


def _as_named(reading: Reading, field: str, name: str, names: list[str]) -> str | None:
    if not (found := named(name, names)) and name:
        raise reading.error(
            f"it has no {name!r:.60} column. Its columns are {names!r:.300}.\nName one with --{field}-column NAME."
        )
    return _the_one(reading, field, found)


def _the_one(reading: Reading, field: str, found: list[str]) -> str | None:
    if len(found) > 1:
        raise reading.error(
            f"any of the columns {found!r:.300} may hold the {field}. Choose one with --{field}-column NAME."
        )
    return found[0] if found else None


def _other_id(names: Sequence[str]) -> str | None:
    return next((name for key in _OTHER_IDS for name in names if column_key(name) == key), None)


def _answer(row: Row, columns: Columns, sample_names: Sequence[str], reading: Reading) -> Answer:
    cells, response = columns.cells_of(row.cells), reading.settings.response_column
    try:
        by_field = columns.take(row.cells)
        text = (response and response_of(cells.get(response))) or reply_in_chat(by_field) or ""
        listed = (decoded(cells.get(name)) for name in sample_names)
        samples = [response_of(each) for cell in listed for each in (cell if isinstance(cell, list) else [cell])]
        logged = {"text": text, "samples": list(filter(None, samples)) or None}
        return Answer.model_validate(as_question(fields_in(by_field, reading) | logged).model_dump())
    except UserError:
        raise
    except ValueError as error:
        raise reading.error(f"{error}.", row.place) from error


def _labels(name: str, opened: Sequence[Cells], reading: Reading) -> list[bool | None]:
    words, settings = [label_word(cells.get(name)) for cells in opened], reading.settings
    if settings.right_labels or settings.wrong_labels:
        right, wrong = (set(map(label_word, each or [])) for each in (settings.right_labels, settings.wrong_labels))
        if both := right & wrong:
            raise UserError(f"{min(both)!r} is in data.right_labels and in data.wrong_labels. Take it out of one.")
        rest = None if right and wrong else bool(wrong)
        return [None if not word else word in right if word in right | wrong else rest for word in words]
    yes_is_wrong = names_a_fault(own_name(name))
    labels = [is_right(word, yes_is_wrong=yes_is_wrong) for word in words]
    unread = Counter(word for word, label in zip(words, labels, strict=True) if word and label is None)
    counts = Counter(labels)
    if _is_a_scale(words) or unread.total() > counts[True] + counts[False]:
        raise reading.error(_unclear(name, opened))
    sense = f" A yes under {name!r:.60} marks a wrong answer." * yes_is_wrong
    logger.info("Labels: %d right, %d wrong, %d with none.%s", counts[True], counts[False], counts[None], sense)
    if unread:
        logger.warning(
            "%s: %d labels say neither right nor wrong, and count as none: %.200s. To place them, list all labels in "
            "--set data.right_labels=[…] and --set data.wrong_labels=[…].",
            *(reading.source, unread.total(), ", ".join(f"{word!r:.40}" for word in unread)),
        )
    return labels


def _is_a_scale(words: Sequence[str]) -> bool:
    """A 1 is the worst of five stars, and a 0 between -1 and 1 is no verdict."""
    numbers = {word.lstrip("+") for word in words if is_a_number(word)}
    return not (numbers <= {"0", "1"} or numbers <= {"-1", "1"})


def _unclear(name: str, opened: Sequence[Cells]) -> str:
    seen = ", ".join(f"{word:.30}" for word in sorted(set(label_words(name, opened)))[:8])
    return (
        f"the column {name!r:.60} holds {seen}, which do not tell right from wrong. Say which are which, as in "
        f"{_A_SCALE}, or ignore it with --label-column ''."
    )


def _keep(answer: Answer, cells: Cells, held: Collection[str | None]) -> None:
    """The user's other columns become keys of the answer. One that has the name of a field gets another."""
    assert answer.model_extra is not None
    for name, cell in cells.items():
        if name not in held and (name or not is_blank(cell)):
            key = str(name)
            while not key or key in _OUR_KEYS or (key != name and key in cells):
                key = f"column_{key}"
            answer.model_extra[key] = _as_json(cell)


def _as_json(value: Any) -> Any:
    if isinstance(value, Number):
        # One that a float or a spreadsheet would change stays as it was typed.
        return json.loads(value) if len(value) < 16 and "e" not in value.lower() else str(value)
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {_as_json(str(key)): _as_json(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_as_json, value))
    return to_jsonable_python(value, bytes_mode="base64", fallback=str)


def give_ids(answers: Sequence[Answer]) -> None:
    """A row with no id gets its number, and a repeated id a count. Neither takes an id that another row has."""
    given, times = {answer.id for answer in answers}, Counter[str]()
    for number, answer in enumerate(answers, start=1):
        own, answer.id = answer.id, answer.id or str(number)
        base = answer.id
        if own and not times[own]:
            times[own] = 1
            continue
        while answer.id in given:
            times[f"{base}#"] += 1
            answer.id = f"{base}#{times[f'{base}#'] + 1}"
        given.add(answer.id)
