"""A report on stdout, and its warnings on stderr."""

import logging
from collections.abc import Sequence

from rlmf.analysis.answer_sets import AnswerSet
from rlmf.analysis.conclusions import conclusions
from rlmf.analysis.summary import Result
from rlmf.report import wording
from rlmf.report.examples import evenly_spaced
from rlmf.report.page import Page
from rlmf.report.printer import print_table
from rlmf.support.terminal import printable

logger = logging.getLogger(__name__)

_SYSTEMS_IN_A_TABLE, _LONGEST_HEADING = 3, 23


def print_results(page: Page) -> None:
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
    _print_lines([f"- {each.question} {each.answer}. {each.reason}" for each in conclusions(summary, summary.headline)])
    handovers = [each for each in summary.handover if each.system == summary.headline]
    _print_lines([f"- Handing over, on {each.dataset}. {each.reason}" for each in handovers])
    if handovers and not summary.error_rate_named:
        print("  For another error rate, pass --error-rate to `rlmf report`.")


def _print_scores(results: Sequence[Result]) -> None:
    columns = [wording.named(result.system, result.circular) for result in results]
    rows = [[name, *cells] for name, cells in wording.table(results).items()]
    print_table([wording.title(results), *columns], rows)


def _print_examples(of: AnswerSet) -> None:
    rows = []
    for example in evenly_spaced(of, 6):
        for place, sentence in enumerate(example.sentences):
            question, outcome = ("", "") if place else (example.question, example.outcome)
            c, g = wording.number(sentence.expressed, 2), wording.number(sentence.intrinsic, 2)
            rows.append([question, sentence.text, c, g, outcome])
    print_table(["Question", f"Answer of {of.system}", "c", "g", ""], rows, words=2)


def _print_lines(lines: Sequence[str]) -> None:
    print(printable("\n".join(lines)), flush=True)
