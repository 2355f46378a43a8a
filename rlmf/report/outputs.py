"""What a report keeps in its folder: its files, told from a user's by how they begin, and the named error rate."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import BaseModel, Field

from rlmf.analysis.typed_labels import SHEET, is_a_sheet
from rlmf.runs import RunFolder
from rlmf.support.errors import UserError
from rlmf.support.files import read_versioned, remove, write_json

logger = logging.getLogger(__name__)

PAGE, SUMMARY, SPREADSHEET, PLOTS = "report.html", "summary.json", "summary.csv", "report-plots"
ERROR_RATE = "error-rate.json"

_BEGINNINGS = {
    PAGE: rb"<!doctype html>.*Content-Security-Policy.*<title>Confidence report: ",
    SUMMARY: rb'\{\s*"format": \d+,\s*"headline": ',
    SPREADSHEET: rb"system,dataset,split,judge,judges,expressed_by,[\w,]*,handover_coverage,reasons\r*\n",
    ERROR_RATE: rb'\{\s*"format": \d+,\s*"error_rate": ',
}
# Matplotlib puts metadata before the definitions unless it is told not to, and our plots have one width.
_PLOT = rb'<\?xml[^>]*>\s*<!DOCTYPE svg[^>]*>\s*<svg [^>]*width="309\.6pt"[^>]*>\s*<defs>'
_HEAD_BYTES = 16384
_RATE_FORMAT, _LEAST_RATE = 1, 1e-6


class _NamedRate(BaseModel):
    """It sets the threshold that `serve` uses, so it outlives a report."""

    format: int = _RATE_FORMAT
    error_rate: float | None = Field(None, ge=_LEAST_RATE, lt=1)
    configured: float | None = None
    """The last that a config named. While that stays the same, it names nothing new."""


def check_folder(folder: Path, *, overwrite: bool = False) -> None:
    """Refuse a folder in which a report would replace something that no report wrote."""
    if taken := next((each for each in (folder, *folder.parents) if each.is_file()), None):
        raise UserError(f"{taken} is a file. Give -o a folder to write the report in.")
    if taken := next((folder / name for name in (*_BEGINNINGS, SHEET) if (folder / name).is_dir()), None):
        raise UserError(f"{taken} is a folder, where the report writes a file. Move it, or give -o another folder.")
    if not overwrite and (theirs := list(_the_users(folder))):
        raise UserError(
            f"{folder} holds {' and '.join(theirs)}, which no report of rlmf wrote. Move what is yours, or give -o "
            "another folder. `rlmf report --overwrite` replaces it."
        )


def is_ours(file: Path) -> bool:
    """Whether a report wrote it, by how it begins. Its name must be one of a report's fixed files."""
    return _begins_with(file, _BEGINNINGS[file.name])


def remove_report(folder: Path) -> None:
    """The named error rate stays, as does whatever is the user's."""
    # It needs the numerical libraries, which planning a run does without.
    from rlmf.report.review import remove_review

    remove_review(folder)
    for name in (PAGE, SUMMARY, SPREADSHEET):
        if is_ours(folder / name):
            remove(folder / name)
    remove_plots(folder)


def remove_plots(folder: Path) -> None:
    """Only those that a report drew. The folder goes too, if that leaves it empty."""
    plots = _our_plots(folder)
    for plot in plots:
        plot.unlink()
    if plots and not any((folder / PLOTS).iterdir()) and not (folder / PLOTS).is_symlink():
        (folder / PLOTS).rmdir()


def _the_users(folder: Path) -> Iterator[str]:
    for name in _BEGINNINGS:
        if (file := folder / name).is_file() and file.stat().st_size and not is_ours(file):
            yield name
    if (sheet := folder / SHEET).is_file() and sheet.stat().st_size and not is_a_sheet(sheet):
        yield SHEET
    # What a user added to our plots is in no danger, since only ours are removed.
    has_been_ours = _our_plots(folder) or is_ours(folder / SUMMARY) or (folder / "run.json").is_file()
    if (folder / PLOTS).is_file() or (any((folder / PLOTS).glob("[!.]*")) and not has_been_ours):
        yield PLOTS


def _our_plots(folder: Path) -> list[Path]:
    return [plot for plot in (folder / PLOTS).glob("*.svg") if _begins_with(plot, _PLOT)]


def _begins_with(file: Path, pattern: bytes) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return re.match(pattern, opened.read(_HEAD_BYTES), re.DOTALL) is not None


def check_rate(rate: float, source: str) -> None:
    """Refuse an error rate that is out of range. `source` is the flag or key that gave it."""
    if not _LEAST_RATE <= rate < 1:
        raise UserError(f"{source} is {rate:g}, and must lie between 0.000001 and 1. For 10%, write 0.1.")


def standing_rate(folder: Path, sources: Sequence[Path]) -> float | None:
    """That of the report's folder, or else the strictest of the runs that it reports on."""
    of_runs = (_named(path).error_rate for path in sources if (path / "eval").is_dir())
    return _named(folder).error_rate or min(filter(None, of_runs), default=None)


def name_rate(folder: Path, rate: float) -> None:
    """Make this the folder's error rate, until the user names another or the config's changes."""
    try:
        configured = _named(folder).configured
    except UserError:
        # Naming a rate is how a damaged file is mended.
        configured = _configured(folder)
    _save_rate(folder, rate, configured)


def follow_config(folder: Path, rate: float | None) -> None:
    """For a run to call before it replaces its config.yaml or its report. Only a rate that has changed is taken."""
    named = _named(folder)
    if rate is not None and (rate != named.configured or named.error_rate is None):
        check_rate(rate, "evaluate.error_rate")
        if named.error_rate not in (None, rate):
            logger.warning("evaluate.error_rate changes the error rate from %g to %g.", named.error_rate, rate)
        _save_rate(folder, rate, rate)
    elif named.error_rate is not None:
        if rate not in (None, named.error_rate):
            logger.info("The error rate stays %g, which was named after the config's %g.", named.error_rate, rate)
        _save_rate(folder, named.error_rate, named.configured)


def _named(folder: Path) -> _NamedRate:
    if (file := folder / ERROR_RATE).is_file():
        try:
            return read_versioned(file, _NamedRate, _RATE_FORMAT)
        except UserError as error:
            raise UserError(f"{error} Or name the rate again, with `rlmf report --error-rate`.") from error
    return _NamedRate(error_rate=_in_the_summary(folder / SUMMARY), configured=_configured(folder))


def _in_the_summary(file: Path) -> float | None:
    """Where a folder with no file for it holds the rate."""
    try:
        handovers = json.loads(file.read_bytes())["handover"] if is_ours(file) else []
        return next((float(each["error_rate"]) for each in handovers if each["named"]), None)
    except (ValueError, KeyError, TypeError):
        return None


def _configured(folder: Path) -> float | None:
    rate = RunFolder(folder).settings().get("evaluate.error_rate")
    return rate if isinstance(rate, float) else None


def _save_rate(folder: Path, rate: float, configured: float | None) -> None:
    write_json(folder / ERROR_RATE, _NamedRate(error_rate=rate, configured=configured).model_dump())
