"""A report on stdout, and its warnings on stderr. The verdict comes last, where the eye is when a run ends."""

import logging
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

from rlmf.analysis.answer_sets import AnswerSet
from rlmf.analysis.cautions import kind_of
from rlmf.analysis.signals import signal_label
from rlmf.analysis.summary import Difference, Handover, Result, Summary
from rlmf.metrics.bootstrap import Estimate
from rlmf.report import category_tables, tables, wording
from rlmf.report.cells import Table
from rlmf.report.examples import evenly_spaced
from rlmf.report.page import Page, Section
from rlmf.report.printer import print_table, with_interval
from rlmf.support.terminal import printable

logger = logging.getLogger(__name__)

_WIDTH, _MOST_CATEGORIES, _MOST_SENTENCES = 80, 8, 16


def print_results(page: Page) -> None:
    """Each dataset's tables, then the hand-over and the notes, and last the three questions and the verdict."""
    summary = page.summary
    for section in page.sections:
        _print_dataset(summary, section)
    for handover in page.handovers:
        _print_lines([f"Handing over: {wording.system_on_dataset(handover)}. {handover.reason}"])
        # The page has the trade-off on every dataset.
        if handover is page.handovers[0] and handover.trade_off:
            _print_lines([""] if handover.outcome == "none" else [wording.guarantee(handover), ""])
            _print(tables.trade_off(_without_repeats(handover)), with_small_print=True)
    _print_lines(wording.by_its_run(summary.results))
    if page.handovers and not summary.error_rate_named:
        _print_lines(["For another error rate, pass --error-rate to `rlmf report`."])
    _print_lines([*map(wording.alarm, summary.alarms), *summary.notes, *page.readout_notes()])
    _print_lines(filter(None, [summary.comparison, wording.token_floor(summary), summary.what_training_buys]))
    _print_lines(["", *([] if summary.is_of_logs else [f"Can the confidence of {summary.headline} be trusted?"])])
    _print_lines(f"- {each.question} {each.answer}. {each.reason}" for each in page.conclusions())
    if summary.ship:
        _print_lines(["", summary.ship.sentence, *(f"- {reason}" for reason in summary.ship.reasons), ""])


def _print_dataset(summary: Summary, section: Section) -> None:
    results = [result for result in summary.results if result.dataset == section.dataset]
    questions = max(result.questions for result in results)
    _print_lines([f"{wording.title(results)}: {questions:,} questions", ""])
    _print_examples(section.sets[0])
    # A lone system is named just above, and a model's name would have to be folded to fit here.
    is_alone = len(summary.systems) == 1
    for table in (tables.at_a_glance, tables.by_readout):
        _print(table(summary, results, with_system=not is_alone), words=1 if is_alone else 2, with_small_print=True)
    _print_lines(
        f"{each.system}: {each.readout or 'its confidence'} less tokens, paired, is {wording.signed(gain)}.\n"
        for each in results
        if each.system == summary.headline and (gain := each.gain_over_tokens) and gain.value
    )
    if summary.is_of_logs:
        scored = [each for each in summary.signals if each.dataset == section.dataset and each.auroc]
        rows = [[each.system, signal_label(each.signal), f"{each.n:,}", with_interval(each.auroc)] for each in scored]
        if len(rows) > 1:
            print_table(["System", "Signal", "Labelled", "AUROC"], rows, words=2, width=_WIDTH)
    _print(tables.within_answers(summary, results), first="Per answer", with_small_print=True)
    _print(tables.self_judgments(summary, results), first="Self-judgment", with_small_print=True)
    _print(tables.p_correct(summary, results), first="p_correct")
    for result in (each for each in results if each.system == summary.headline and summary.is_of_logs):
        _print_categories(result)
    _print_differences([each for each in summary.differences if each.dataset == section.dataset and not each.circular])
    lines = [
        f"{result.system} has no cMFG*. {result.reasons['cmfg_star']}"
        for result in results
        if result.cmfg_star is None and not (result.plain or result.circular or summary.is_of_logs)
    ]
    if circular := [wording.named(result.system, True) for result in results if result.circular]:
        lines.append(f"Left out, since a hedge map both wrote and read the text: {', '.join(circular)}.")
    is_dated = any(result.first_sampled for result in results) or not summary.is_of_logs
    _print_lines([*lines, *(_dates(results) if is_dated else []), ""])
    for result in results:
        for warning in (each for each in result.warnings if kind_of(each) != "Circular score"):
            logger.warning(printable(f"Warning, {wording.system_on_dataset(result)}. {warning}"))


def _print_categories(result: Result) -> None:
    if len(ranked := category_tables.ranked(result)) > 1:
        table = category_tables.table(result, ranked[:_MOST_CATEGORIES])
        # The page has the means too.
        kept = [place for place, name in enumerate(table.columns) if not name.startswith("Mean")]
        rows = [[row[place].text for place in kept] for row in table.groups[""]]
        print_table([table.columns[place] for place in kept], rows, width=_WIDTH)
        if more := len(result.categories) - len(rows):
            _print_lines([f"The weakest come first. The report has {more:,} more categories.", ""])


def _print_differences(differences: Sequence[Difference]) -> None:
    def marked(change: Estimate | None) -> str:
        if change is None:
            return "n/a "
        return f"{change.value:+z.3f}{'!' if change.is_above_zero or change.is_below_zero else ' '}"

    rows = [
        [
            f"{each.system} over {each.baseline}",
            wording.signed(each.cmfg_star),
            *map(marked, (each.gain_over_constant, each.accuracy, each.auroc, each.brier)),
        ]
        for each in differences
        if each.n or each.labelled or not each.stand_ins
    ]
    if rows:
        print_table(["Paired change", "cMFG*", "Gain", "Right", "AUROC", "Brier"], rows, width=_WIDTH)
        _print_lines(["A change with a ! is more than chance. A lower Brier score is better."])
    _print_lines(wording.change(each) for each in differences if each.stand_ins)


def _without_repeats(of: Handover) -> Handover:
    """Of the thresholds that hand over the same answers: the lowest, and any that was chosen."""
    lowest = {each.handed_over: each.threshold for each in reversed(of.trade_off)}
    kept = {*lowest.values(), of.threshold, of.provisional_threshold}
    return of.model_copy(update={"trade_off": [each for each in of.trade_off if each.threshold in kept]})


def _dates(results: Sequence[Result]) -> list[str]:
    """One line, unless the systems were sampled on different days: a hosted model may have changed in between."""
    if len({(result.first_sampled or "")[:10] for result in results}) == 1:
        return [f"Sampled {wording.sampled(results)}."]
    return [f"{result.system} was sampled {wording.sampled([result])}." for result in results]


def _print(table: Table, *, first: str = "", words: int = 1, with_small_print: bool = False) -> None:
    rows = [
        [f"{cell.text} {cell.below}".rstrip() if with_small_print else cell.text for cell in row]
        for group in table.groups.values()
        for row in group
    ]
    if rows:
        print_table([first or table.columns[0], *table.columns[1:]], rows, words=words, width=_WIDTH)


def _print_examples(of: AnswerSet) -> None:
    examples = evenly_spaced(of, 6)
    if sum(len(example.sentences) for example in examples) > _MOST_SENTENCES:
        examples = evenly_spaced(of, 3)
    held = (name for example in examples for sentence in example.sentences for name in sentence.figures)
    names, rows = list(dict.fromkeys([*([] if of.plain else ["c"]), *held])), []
    for example in examples:
        for place, sentence in enumerate(example.sentences):
            question, outcome = ("", "") if place else (example.question, example.outcome)
            missing = "n/a" if sentence.is_unreadable else ""
            figures = [f"{sentence.figures[name]:.2f}" if name in sentence.figures else missing for name in names]
            rows.append([question, sentence.text, *figures, outcome])
    heading = "Answer" if of.system == of.dataset else f"Answer of {of.system}"
    print_table(["Question", heading, *names, ""], rows, words=2, width=_WIDTH)


def _print_lines(lines: Iterable[str]) -> None:
    for line in map(printable, lines):
        # A log keeps each sentence on one line, where it can be searched for.
        if sys.stdout.isatty():
            width = min(shutil.get_terminal_size().columns, 100)
            line = textwrap.fill(line, width, subsequent_indent="  ", break_on_hyphens=False)
        print(line, flush=True)
