"""Write report.html, and beside it summary.json, summary.csv, the review sheet and the plots."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from rlmf.analysis.answer_files import GivenPath
from rlmf.analysis.evidence import read_evidence
from rlmf.analysis.summarising import as_one_system, summarise
from rlmf.analysis.summary import Assessments, Result, Summary
from rlmf.metrics.bootstrap import Estimate
from rlmf.readouts.table import READOUTS
from rlmf.report import outputs
from rlmf.report.page import Page
from rlmf.report.review import labels_in, write_sheet
from rlmf.report.sheets import as_csv
from rlmf.support.files import write_json, write_text

_NESTED = {"cmfg_star_by_readout", "auroc_by_readout", "cmfg_star_by_seed", "gain_over_constant", "intervals"}
_NESTED |= {
    "verdicts",
    "reasons",
    "gain_over_tokens",
    "signals_used",
    "categories",
    "readouts",
    "sampled_less_expected",
}
_OF_THE_HANDOVER = ("on", "provisional", "error_rate", "threshold", "coverage")
_WITH_INTERVALS: tuple[str, ...] = ("cmfg_star", "accuracy", "brier", "ece", "auroc", "within_answer_correlation")
_WITH_INTERVALS += ("self_judgment_correlation",)


def write_report(
    paths: Sequence[Path | GivenPath],
    folder: Path,
    split: str = "test",
    error_rate: float | None = None,
    *,
    baseline: str | None = None,
    signal: str | None = None,
    overwrite: bool = False,
) -> Page:
    """Report on answers files and run folders, replacing only what an earlier report wrote in `folder`.

    An `error_rate` stands for later reports in this folder too. With `overwrite`, a user's files are replaced as well.
    """
    if error_rate is not None:
        outputs.check_rate(error_rate, "--error-rate")
    outputs.check_folder(folder, overwrite=overwrite)
    given = [as_one_system(each, split) if isinstance(each, GivenPath) else GivenPath(each) for each in paths]
    rate = error_rate or outputs.standing_rate(folder, [each.path for each in given])
    evidence = read_evidence(given, split, baseline, signal, partial(labels_in, folder))
    page = Page.of(summarise(evidence, rate), evidence)
    html = page.html()
    if error_rate is not None:
        outputs.name_rate(folder, error_rate)
    write_json(folder / outputs.SUMMARY, page.summary.model_dump(mode="json"))
    write_text(folder / outputs.SPREADSHEET, _as_csv(page.summary))
    _write_plots(page, folder)
    write_text(folder / outputs.PAGE, html)
    to_review = [of for of in evidence.reported if of.system == page.summary.headline or of.is_a_log]
    assert evidence.typed is not None
    write_sheet(to_review, evidence.typed)
    return page


def _write_plots(page: Page, folder: Path) -> None:
    plots = [(f"{each.dataset}-{plot.name}", plot) for each in page.sections for plot in each.plots + each.signal_plots]
    outputs.remove_plots(folder)
    if (target := folder / outputs.PLOTS).is_file():
        target.unlink()
    target.mkdir(exist_ok=True)
    for name, plot in plots + [(plot.name, plot) for plot in page.training]:
        # A name comes from the user's rows, and may hold a slash, be very long, or differ only by case.
        stem = re.sub(r"[^a-z0-9_]+", "-", name.casefold())[-120:].strip("-")
        files = (target / f"{stem}{f'-{number}' if number > 1 else ''}.svg" for number in count(1))
        write_text(next(file for file in files if not file.exists()), plot.svg)


def _as_csv(summary: Summary) -> str:
    """A row per system and dataset.

    `accuracy_difference` is from `baseline`, and `accuracy_change` from `accuracy_baseline`.
    """
    differences, changes = summary.natural_differences(), summary.accuracy_differences()
    handovers = {(each.system, each.dataset): each for each in summary.handover}
    ship, rows = summary.ship, []
    readouts = dict.fromkeys([*READOUTS, *(name for result in summary.results for name in result.readouts)])
    for result in summary.results:
        key = result.system, result.dataset
        difference, change, handover = differences.get(key), changes.get(key), handovers.get(key)
        rows.append(
            _figures(result)
            | {
                "baseline": difference and difference.baseline,
                "difference_circular": difference and difference.circular,
            }
            | _spread("cmfg_star_difference", difference.cmfg_star if difference else None)
            | _spread("accuracy_difference", difference.accuracy if difference else None)
            | _spread("accuracy_change", change.accuracy if change else None)
            | _spread("auroc_difference", difference.auroc if difference else None)
            | _spread("brier_difference", difference.brier if difference else None)
            | {key: value for name in readouts for key, value in _under(name, result).items()}
            | {"ship": ship.verdict if ship and ship.system == result.system else None}
            | {f"handover_{name}": getattr(handover, name, None) for name in _OF_THE_HANDOVER}
            | {"reasons": [f"{name}: {reason}" for name, reason in result.reasons.items()]}
        )
    return as_csv(list(rows[0]), rows)


def _figures(result: Result) -> dict[str, Any]:
    row = result.model_dump(exclude=_NESTED) | _spread("gain_over_constant", result.gain_over_constant)
    row |= _spread("gain_over_tokens", result.gain_over_tokens)
    row |= _spread("sampled_less_expected", result.sampled_less_expected)
    for name in _WITH_INTERVALS:
        row |= _spread(name, result.estimate(name))
    verdicts = {name: getattr(result.verdicts, name) for name in Assessments.model_fields}
    return row | {f"verdict_{name}": verdict and verdict.answer for name, verdict in verdicts.items()}


def _under(readout: str, result: Result) -> dict[str, float | None]:
    """The header holds word characters only, by which the file is known as ours."""
    name, figures = re.sub(r"\W", "_", readout, flags=re.ASCII), result.readouts.get(readout)
    gain = _spread(f"gain_over_constant_{name}", figures.gain_over_constant if figures else None)
    return {f"cmfg_star_{name}": result.cmfg_star_by_readout.get(readout)} | gain


def _spread(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    low, high = (estimate.interval if estimate else None) or (None, None)
    return {name: estimate.value if estimate else None, f"{name}_low": low, f"{name}_high": high}
