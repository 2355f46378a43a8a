"""The files of a report, told from a user's files of the same names by how they begin."""

import re
from collections.abc import Iterator
from pathlib import Path

from rlmf.support.errors import UserError
from rlmf.support.files import remove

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
_HEAD_BYTES = 4096


def check_folder(folder: Path, *, overwrite: bool = False) -> None:
    """Refuse a folder in which a report would replace something that no report wrote."""
    if taken := next((each for each in (folder, *folder.parents) if each.is_file()), None):
        raise UserError(f"{taken} is a file. Give -o a folder to write the report in.")
    if taken := next((folder / name for name in _BEGINNINGS if (folder / name).is_dir()), None):
        raise UserError(f"{taken} is a folder, where the report writes a file. Move it, or give -o another folder.")
    if not overwrite and (theirs := list(_the_users(folder))):
        raise UserError(
            f"{folder} holds {' and '.join(theirs)}, which no report of rlmf wrote. Move what is yours, or give -o "
            "another folder. `rlmf report --overwrite` replaces it."
        )


def is_ours(file: Path) -> bool:
    return _begins_with(file, _BEGINNINGS[file.name])


def remove_report(folder: Path) -> None:
    """The named error rate stays, as does whatever is the user's."""
    for name in (PAGE, SUMMARY, SPREADSHEET):
        if is_ours(folder / name):
            remove(folder / name)
    remove_plots(folder)


def remove_plots(folder: Path) -> None:
    plots = _our_plots(folder)
    for plot in plots:
        plot.unlink()
    if plots and not any((folder / PLOTS).iterdir()) and not (folder / PLOTS).is_symlink():
        (folder / PLOTS).rmdir()


def _the_users(folder: Path) -> Iterator[str]:
    for name in _BEGINNINGS:
        if (file := folder / name).is_file() and file.stat().st_size and not is_ours(file):
            yield name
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
