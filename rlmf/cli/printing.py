"""Results on stdout, and their warnings on stderr."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table

from rlmf.core.records import Question

if TYPE_CHECKING:
    from rlmf.data.formats.rows import Reading
    from rlmf.evaluation.audit import Audit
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


def print_audit(audit: "Audit") -> None:
    from rlmf.report.wording import with_interval

    print(f"{audit.judge} against {audit.reference}: {audit.n} rows, {audit.left_out} left out.")
    scores = Table("", "Agreement", "Kappa", "AUC-PR", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name, each in {"Judge": audit.scores, "Substring": audit.substring}.items():
        if each:
            scores.add_row(name, *map(with_interval, (each.agreement, each.kappa, each.auc_pr)))
    _console().print(scores)
    print(f"Brackets hold 95% intervals. Chance has an AUC-PR of {audit.scores.share_of_yes:.3f}.")
    worst = Table(
        "Question", "Text", "Against", "Should be", "P(yes)", title="Worst disagreements", box=box.SIMPLE_HEAD
    )
    for row in audit.worst:
        texts = map(_short, (row.question, row.text, " | ".join(row.against)))
        worst.add_row(*texts, "yes" if row.reference else "no", f"{row.probability:.2f}")
    if audit.worst:
        _console().print(worst)


def print_questions(reading: "Reading", questions: Sequence[Question], *, as_json: bool) -> None:
    if as_json:
        for question in questions:
            print(question.model_dump_json(exclude_none=True))
        return
    print(f"{reading.source}: read as {reading.format}.")
    if reading.columns:
        print("Columns:", ", ".join(f"{field} from '{column}'" for field, column in reading.columns.items()))
    if reading.unused:
        print("Not used:", _short(", ".join(reading.unused)))
    counts = {
        "with a gold answer": sum(bool(q.gold) for q in questions),
        "unanswerable": sum(q.answerable is False for q in questions),
        "with passages": sum(bool(q.context) for q in questions),
        "with choices": sum(bool(q.choices) for q in questions),
        "with a system prompt or history": sum(bool(q.messages) for q in questions),
        "with their own split": sum(bool(q.split) for q in questions),
    }
    found = [f"{count} {what}" for what, count in counts.items() if count or what == "with a gold answer"]
    print(f"{len(questions)} questions: {', '.join(found)}. {reading.left_out.total()} rows left out.")
    first = Table("id", "question", "gold", "category", box=box.SIMPLE_HEAD, pad_edge=False)
    for question in questions[:5]:
        first.add_row(question.id, _short(question.question), _short(" | ".join(question.gold)), question.category)
    _console().print(first)


def _short(text: str) -> str:
    return text if len(text) <= 120 else f"{text[:119]}…"
