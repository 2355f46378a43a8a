"""Results on stdout, and their warnings on stderr."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table

from rlmf.core.records import Question

if TYPE_CHECKING:
    from rlmf.report.write import Section

logger = logging.getLogger(__name__)


def _console() -> Console:
    # What a model or a user wrote is text, not markup.
    return Console(markup=False, highlight=False, emoji=False)


def print_results(sections: Sequence["Section"]) -> None:
    from rlmf.report import wording

    console = _console()
    for section in sections:
        columns = [Column(result.system, justify="right") for result in section.results]
        scores = Table(wording.title(section.results), *columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for label, cells in wording.table(section.results).items():
            scores.add_row(label, *cells)

        shown = section.sets[-1]
        answers = Table("Question", f"Answer of {shown.system}", "c", "g", "", box=box.SIMPLE_HEAD, pad_edge=False)
        for answer in wording.examples(shown, 6):
            for place, sentence in enumerate(answer.sentences or []):
                question, outcome = ("", "") if place else (answer.question, wording.outcome(answer))
                c, g = wording.number(sentence.expressed, 2), wording.number(sentence.intrinsic, 2)
                answers.add_row(question, sentence.text, c, g, outcome)

        console.print(scores, *([answers] if answers.rows else []))
        for line in [*map(wording.verdict, section.results), *map(wording.change, section.differences)]:
            print(line, flush=True)
        for result in section.results:
            for warning in result.warnings:
                logger.warning("Warning, %s: %s", result.system, warning)


def print_questions(questions: Sequence[Question], *, as_json: bool) -> None:
    if as_json:
        for question in questions:
            print(question.model_dump_json(exclude_none=True))
        return
    print(f"{len(questions)} questions, {sum(bool(question.gold) for question in questions)} with a gold answer.")
    first = Table("id", "question", "gold", "category", box=box.SIMPLE_HEAD, pad_edge=False)
    for question in questions[:5]:
        first.add_row(question.id, question.question, " | ".join(question.gold), question.category)
    _console().print(first)
