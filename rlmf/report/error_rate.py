"""The error rate that was named for a folder. It sets the threshold that `serve` uses, so it outlives a report."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, Field

from rlmf.report.outputs import ERROR_RATE, SUMMARY, is_ours
from rlmf.report.runs import RecordedRun
from rlmf.support.errors import UserError
from rlmf.support.files import read_versioned, write_json

logger = logging.getLogger(__name__)

_FORMAT = 1
_LEAST = 1e-6


class _Named(BaseModel):
    format: int = _FORMAT
    error_rate: float | None = Field(None, ge=_LEAST, lt=1)
    configured: float | None = None
    """The last that a config named. While that stays the same, it names nothing new."""


def check_rate(rate: float, source: str) -> None:
    if not _LEAST <= rate < 1:
        raise UserError(f"{source} is {rate:g}, and must lie between 0.000001 and 1. For 10%, write 0.1.")


def standing_rate(folder: Path, sources: Sequence[Path]) -> float | None:
    """That of the report's folder, or else the strictest of the runs that it reports on."""
    of_runs = (_named(path).error_rate for path in sources if (path / "eval").is_dir())
    return _named(folder).error_rate or min(filter(None, of_runs), default=None)


def name_rate(folder: Path, rate: float) -> None:
    try:
        configured = _named(folder).configured
    except UserError:
        # Naming a rate is how a damaged file is mended.
        configured = _configured(folder)
    _save(folder, rate, configured)


def follow_config(folder: Path, rate: float | None) -> None:
    """For a run to call before it replaces its config.yaml or its report. Only a rate that has changed is taken."""
    named = _named(folder)
    if rate is not None and (rate != named.configured or named.error_rate is None):
        check_rate(rate, "evaluate.error_rate")
        if named.error_rate not in (None, rate):
            logger.warning("evaluate.error_rate changes the error rate from %g to %g.", named.error_rate, rate)
        _save(folder, rate, rate)
    elif named.error_rate is not None:
        if rate not in (None, named.error_rate):
            logger.info("The error rate stays %g, which was named after the config's %g.", named.error_rate, rate)
        _save(folder, named.error_rate, named.configured)


def _named(folder: Path) -> _Named:
    if (file := folder / ERROR_RATE).is_file():
        try:
            return read_versioned(file, _Named, _FORMAT)
        except UserError as error:
            raise UserError(f"{error} Or name the rate again, with `rlmf report --error-rate`.") from error
    return _Named(error_rate=_in_the_summary(folder / SUMMARY), configured=_configured(folder))


def _in_the_summary(file: Path) -> float | None:
    """Where a folder with no file for it holds the rate."""
    try:
        handovers = json.loads(file.read_bytes())["handover"] if is_ours(file) else []
        return next((float(each["error_rate"]) for each in handovers if each["named"]), None)
    except (ValueError, KeyError, TypeError):
        return None


def _configured(folder: Path) -> float | None:
    rate = RecordedRun(folder).config.get("evaluate.error_rate")
    return rate if isinstance(rate, float) else None


def _save(folder: Path, rate: float, configured: float | None) -> None:
    write_json(folder / ERROR_RATE, _Named(error_rate=rate, configured=configured).model_dump())
