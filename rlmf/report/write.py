"""Write report.html, and beside it summary.json, summary.csv and the plots."""

import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from rlmf.core.errors import UserError
from rlmf.core.files import whole, write_json, write_text
from rlmf.report.page import Page
from rlmf.report.reading import read_evidence
from rlmf.report.spreadsheet import as_csv
from rlmf.report.summarising import summarise

# Each report replaces this folder, so it has a name that is unlikely to be the user's own.
PLOTS = "report-plots"


def write_report(paths: Sequence[Path], folder: Path, split: str = "test", error_rate: float | None = None) -> Page:
    if error_rate is not None and not 1e-6 <= error_rate < 1:
        raise UserError(f"--error-rate is {error_rate:g}, and must lie between 0.000001 and 1. For 10%, write 0.1.")
    if taken := next((each for each in (folder, *folder.parents) if each.is_file()), None):
        raise UserError(f"{taken} is a file. Give -o a folder to write the report in.")
    evidence = read_evidence(paths, split)
    page = Page.of(summarise(evidence, error_rate), evidence)
    html = page.html()
    write_json(folder / "summary.json", page.summary.model_dump(mode="json"))
    write_text(folder / "summary.csv", as_csv(page.summary))
    _write_plots(page, folder / PLOTS)
    write_text(folder / "report.html", html)
    return page


def _write_plots(page: Page, folder: Path) -> None:
    plots = [(f"{each.dataset}-{plot.name}", plot) for each in page.sections for plot in each.plots + each.signal_plots]
    with whole(folder) as partial:
        partial.mkdir()
        for name, plot in plots + [(plot.name, plot) for plot in page.training]:
            # A name comes from the user's rows, and may hold a slash, be very long, or differ only by case.
            stem = re.sub(r"[^a-z0-9_]+", "-", name.casefold())[-120:].strip("-")
            files = (partial / f"{stem}{f'-{number}' if number > 1 else ''}.svg" for number in count(1))
            next(file for file in files if not file.exists()).write_text(plot.svg, encoding="utf-8")
