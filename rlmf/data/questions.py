"""The rows of sources as questions."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

from rlmf.core.records import Question
from rlmf.data.benchmarks import BENCHMARKS, Cells, Fields
from rlmf.data.cells import as_text
from rlmf.data.choices import resolve_choices
from rlmf.data.columns import ROWS_LOOKED_AT, Columns
from rlmf.data.conversations import log_mark, with_every_turn
from rlmf.data.fields import as_question, fields_of
from rlmf.data.formats.delimited import PLAIN_TEXT
from rlmf.data.formats.rows import Reading, Row
from rlmf.data.responses import logged_columns, reply_in_chat
from rlmf.data.settings import DataSettings
from rlmf.data.sources import names_of, parts_of, rows_of
from rlmf.support.errors import UserError

logger = logging.getLogger(__name__)


def read_questions(settings: DataSettings) -> list[Question]:
    """The questions of all the sources in one list, before any split is cut."""
    return [question for _, questions in read_sources(settings) for question in questions]


def read_sources(settings: DataSettings, *, announce: bool = True) -> list[tuple[Reading, list[Question]]]:
    """Each source's questions, with what was understood of it. Whatever was left out is warned of.

    `announce` logs which columns were taken for what. It is off for a caller that prints the reading itself.
    """
    found, ids = [], Counter[str]()
    for source, (name, split) in names_of(settings.sources).items():
        known = BENCHMARKS[name].splits if split and parts_of(source)[0] else None
        if known and "test" in known.values() and "test" not in known:
            if split == "test":
                logger.warning("%s: left out, because the test labels of %s are hidden.", source, name)
                continue
            split = known[str(split)]
        reading = Reading(source, settings)
        questions = _read(reading)
        warn_of_left_out(reading)
        if not questions:
            raise UserError(f"{source} holds no questions. It needs a 'question' column, and a row for each.")
        if announce:
            logger.info("%s: %s", source, account_of(reading))
        for number, question in enumerate(questions, start=1):
            given = question.id or str(number)
            ids[key := f"{name}/{given}"] += 1
            question.id = given if ids[key] == 1 else f"{given}#{ids[key]}"
            question.dataset = name
            if split and not question.split:
                question.split = split
        found.append((reading, questions))
    if settings.turns == "last":
        return found
    every = with_every_turn([questions for _, questions in found])
    return [(reading, questions) for (reading, _), questions in zip(found, every, strict=True)]


def warn_of_left_out(reading: Reading) -> None:
    """One warning for each reason, with the count of rows and the first one's place."""
    for reason, count in reading.left_out.items():
        first = reading.first_left_out[reason]
        logger.warning(
            "%s: left out %d row%s (%s), the first at %s.", reading.source, count, "s" * (count > 1), reason, first
        )


def account_of(reading: Reading) -> str:
    """Which columns were taken for what, and which were not used, as a line for the user."""
    if name := parts_of(reading.source)[0]:
        return f"read by the columns of the benchmark {name}."
    if reading.format == PLAIN_TEXT:
        return f"read as {PLAIN_TEXT}, with no gold answers."
    taken = ", ".join(f"{field} from {column!r:.200}" for field, column in reading.columns.items())
    no_gold = "" if "answer" in reading.columns else ", and no gold answers"
    unused = f" Not used: {', '.join(f'{name!r:.60}' for name in reading.unused):.1000}." if reading.unused else ""
    return f"{taken}{no_gold}.{unused}"


def _read(reading: Reading) -> list[Question]:
    name, location = parts_of(reading.source)
    if name:
        every = _questions(rows_of(location, BENCHMARKS[name], reading), partial(_as_benchmark, name), reading)
        return list(filter(BENCHMARKS[name].keeps, every))
    rows = rows_of(location, None, reading)
    first = list(islice(rows, ROWS_LOOKED_AT))
    columns = Columns(reading, [row.cells for row in first])

    def convert(cells: Cells) -> Fields:
        fields = fields_in(by_field := columns.take(cells), reading)
        return fields | log_mark(by_field) if fields.get("messages") and reading.settings.turns != "last" else fields

    questions = list(_questions(chain(first, rows), convert, reading))
    columns.finish()
    in_a_chat = any(reply_in_chat(columns.take(row.cells)) for row in first)
    reading.logged = logged_columns(reading, columns, in_a_chat=in_a_chat)
    resolve_choices(questions, reading)
    return questions


def fields_in(by_field: Cells, reading: Reading) -> Fields:
    """`fields_of` under the reading's settings. Its error names the setting that ignores the faulty column."""
    try:
        return fields_of(by_field, reading.settings.answer_separator)
    except ValueError as error:
        raise ValueError(f"{error}{_how_to_ignore(by_field, reading)}") from error


def _how_to_ignore(by_field: Cells, reading: Reading) -> str:
    for field, value in by_field.items():
        try:
            fields_of({field: value}, reading.settings.answer_separator)
        except ValueError:
            if field != "question" and f"{field}_column" in DataSettings.model_fields:
                return f". To ignore that column, pass --set data.{field}_column=''"
    return ""


def _as_benchmark(name: str, cells: Cells) -> Fields:
    benchmark = BENCHMARKS[name]
    try:
        fields = benchmark.read(cells)
    except (LookupError, TypeError, AttributeError, SyntaxError, OverflowError, RecursionError, MemoryError) as error:
        raise ValueError(
            f"this is not a row of {name} ({error!r:.200}). Its columns are {list(cells)!r:.200}. "
            f"Leave out '{name}:' to read it as a file of your own"
        ) from error
    more: dict[str, Any] = {
        "id": as_text(cells.get("id", cells.get("question_id"))) or None,
        "split": cells.get("split"),
        "grading": benchmark.grading,
    }
    if benchmark.instruction:
        more["messages"] = [{"role": "system", "content": benchmark.instruction}]
    return fields | more


def _questions(rows: Iterator[Row], convert: Callable[[Cells], Fields], reading: Reading) -> Iterator[Question]:
    for place, cells in rows:
        try:
            question = as_question(convert(cells))
        except UserError:
            raise
        except ValueError as error:
            raise reading.error(f"{error}.", place) from error
        # A code fence or a rule is left over from pasting, and a dash stands for an empty cell.
        if question.question.strip("`~-"):
            yield question
        else:
            reading.leave_out("no question", place)
