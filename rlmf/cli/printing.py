"""Results on stdout, and their warnings on stderr."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from rlmf.core.records import Question
from rlmf.support.terminal import printable, printable_json

if TYPE_CHECKING:
    from rlmf.data.formats.rows import Reading
    from rlmf.evaluation.audit import Audit
    from rlmf.metrics.findings import Findings
    from rlmf.report.answer_sets import AnswerSet
    from rlmf.report.page import Page
    from rlmf.report.summary import Result

logger = logging.getLogger(__name__)

_SYSTEMS_IN_A_TABLE, _LONGEST_HEADING = 3, 23
_CONDITIONS_PER_TABLE = 2


class _Console(Console):
    """What a model or a user wrote is text: neither markup nor a command to the terminal."""

    def __init__(self) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, color_system=None)

    def render_str(self, text: str, **style: Any) -> Text:
        return super().render_str(printable(text), **style)


def print_results(page: "Page") -> None:
    from rlmf.report import wording
    from rlmf.report.first_screen import findings

    summary = page.summary
    for section in page.sections:
        results = [result for result in summary.results if result.dataset == section.dataset]
        at_once = _SYSTEMS_IN_A_TABLE if all(len(each.system) <= _LONGEST_HEADING for each in results) else 1
        for start in range(0, len(results), at_once):
            _print_scores(results[start : start + at_once])
        _print_examples(section.sets[0])
        changes = [wording.change(each) for each in summary.differences if each.dataset == section.dataset]
        dates = [f"{result.system} was sampled {wording.sampled([result])}." for result in results]
        _print_lines([*dates, *map(wording.verdict, results), *changes])
        for result in results:
            for warning in result.warnings:
                logger.warning(printable(f"Warning, {result.system} on {result.dataset}. {warning}"))

    comparison = [summary.comparison] if summary.comparison else []
    _print_lines(["", *map(wording.alarm, summary.alarms), *summary.notes, *comparison])
    _print_lines([f"Can the confidence of {summary.headline} be trusted?"])
    _print_lines([f"- {each.question} {each.answer}. {each.reason}" for each in findings(summary, summary.headline)])
    handovers = [each for each in summary.handover if each.system == summary.headline]
    _print_lines([f"- Handing over, on {each.dataset}. {each.reason}" for each in handovers])
    if handovers and not summary.error_rate_named:
        print("  For another error rate, pass --error-rate to `rlmf report`.")


def _print_scores(results: Sequence["Result"]) -> None:
    from rlmf.report import wording

    columns = [Column(wording.named(r.system, r.circular), justify="right", overflow="fold") for r in results]
    scores = Table(wording.title(results), *columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for label, cells in wording.table(results).items():
        scores.add_row(label, *cells)
    _Console().print(scores, end="\n\n")


def _print_examples(of: "AnswerSet") -> None:
    from rlmf.report.examples import evenly_spaced
    from rlmf.report.wording import number

    answers = Table("Question", f"Answer of {of.system}", "c", "g", "", box=box.SIMPLE_HEAD, pad_edge=False)
    for example in evenly_spaced(of, 6):
        for place, sentence in enumerate(example.sentences):
            question, outcome = ("", "") if place else (example.question, example.outcome)
            c, g = number(sentence.expressed, 2), number(sentence.intrinsic, 2)
            answers.add_row(question, sentence.text, c, g, outcome)
    _Console().print(answers)


def _print_lines(lines: Sequence[str]) -> None:
    print(printable("\n".join(lines)), flush=True)


def print_audit(audit: "Audit") -> None:
    from rlmf.report.wording import with_interval

    print(printable(f"{audit.judge} against {audit.reference}: {audit.n} rows, {audit.left_out} left out."))
    scores = Table("", "Agreement", "Kappa", "AUC-PR", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name, each in {"Judge": audit.scores, "Substring": audit.substring}.items():
        if each:
            scores.add_row(name, *map(with_interval, (each.agreement, each.kappa, each.auc_pr)))
    _Console().print(scores)
    print(f"Brackets hold 95% intervals. Chance has an AUC-PR of {audit.scores.share_of_yes:.3f}.")
    worst = Table(
        "Question", "Text", "Against", "Should be", "P(yes)", title="Worst disagreements", box=box.SIMPLE_HEAD
    )
    for row in audit.worst:
        texts = map(_short, (row.question, row.text, " | ".join(row.against)))
        worst.add_row(*texts, "yes" if row.reference else "no", f"{row.probability:.2f}")
    if audit.worst:
        _Console().print(worst)


def print_findings(findings: "Findings") -> None:
    from rlmf.report.wording import with_interval

    for dataset in dict.fromkeys(group.dataset for group in findings.groups):
        groups = [group for group in findings.groups if group.dataset == dataset]
        for start in range(0, len(groups), _CONDITIONS_PER_TABLE):
            shown = groups[start : start + _CONDITIONS_PER_TABLE]
            columns = [Column(group.condition, justify="right") for group in shown]
            table = Table(_short(dataset), *columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
            table.add_row("questions", *(str(group.n) for group in shown))
            for name in dict.fromkeys(name for group in shown for name in group.figures):
                table.add_row(name, *(with_interval(g.figures[name]) if name in g.figures else "" for g in shown))
            _Console().print(table, "")
    print("Brackets hold 95% intervals. docs/probes.md defines each figure.")


def print_questions(reading: "Reading", questions: Sequence[Question], *, as_json: bool) -> None:
    if as_json:
        for question in questions:
            print(printable_json(question.model_dump_json(exclude_none=True)))
        return
    print(printable(f"{reading.source}: read as {reading.format}."))
    if reading.columns:
        print("Columns:", printable(", ".join(f"{field} from '{name}'" for field, name in reading.columns.items())))
    if reading.unused:
        print("Not used:", printable(_short(", ".join(reading.unused))))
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
        first.add_row(*map(_short, (question.id, question.question, " | ".join(question.gold), question.category)))
    _Console().print(first)


def _short(text: str | None) -> str:
    from rlmf.report.wording import shortened

    return shortened(text or "", 120)
