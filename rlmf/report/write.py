"""Write report.html, and beside it summary.json, summary.csv and the plots."""

import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from rlmf.analysis.answer_files import GivenPath
from rlmf.analysis.evidence import read_evidence
from rlmf.analysis.summarising import as_one_system, summarise
from rlmf.report import outputs
from rlmf.report.page import Page
from rlmf.report.spreadsheet import as_csv
from rlmf.support.files import write_json, write_text


def write_report(
    paths: Sequence[Path | GivenPath],
    folder: Path,
    split: str = "test",
    error_rate: float | None = None,
    *,
    baseline: str | None = None,
    overwrite: bool = False,
) -> Page:
    """An `error_rate` stands for later reports in this folder too."""
    if error_rate is not None:
        outputs.check_rate(error_rate, "--error-rate")
    outputs.check_folder(folder, overwrite=overwrite)
    given = [as_one_system(each, split) if isinstance(each, GivenPath) else GivenPath(each) for each in paths]
    rate = error_rate or outputs.standing_rate(folder, [each.path for each in given])
    evidence = read_evidence(given, split, baseline)
    page = Page.of(summarise(evidence, rate), evidence)
    html = page.html()
    if error_rate is not None:
        outputs.name_rate(folder, error_rate)
    write_json(folder / outputs.SUMMARY, page.summary.model_dump(mode="json"))
    write_text(folder / outputs.SPREADSHEET, as_csv(page.summary))
    _write_plots(page, folder)
    write_text(folder / outputs.PAGE, html)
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
