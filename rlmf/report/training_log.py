"""What a run logged while it trained."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlmf.core.records import check_format

logger = logging.getLogger(__name__)

_LOG_FORMAT = 1


@dataclass(frozen=True)
class TrainingLog:
    curves: dict[str, dict[float, float]]
    """Each metric's value by step."""


def read_training_log(run: Path) -> TrainingLog | None:
    """No score rests on the curves, so damage is named and does not stop the report."""
    lines, state = run / "train/metrics.jsonl", run / "train/trainer_state.json"
    entries = _logged(lines) if lines.is_file() else _history(state) if state.is_file() else []
    curves: dict[str, dict[float, float]] = defaultdict(dict)
    for entry in entries:
        if isinstance(entry, dict) and _is_number(entry.get("step")):
            for name, value in entry.items():
                # A resumed run logs some steps again, and the later line is the one that it went on from.
                if _is_number(value):
                    curves[name][entry["step"]] = value
    return TrainingLog(dict(curves)) if curves else None


def _logged(file: Path) -> Iterator[Any]:
    lines = file.read_bytes().rstrip().splitlines()
    for number, line in enumerate(lines, start=1):
        try:
            entry = json.loads(line)
        except ValueError:
            # The last line may be one that is being written.
            if line.strip() and number < len(lines):
                logger.warning("%s, line %d: this is not valid JSON. The training curves leave it out.", file, number)
            continue
        if isinstance(entry, dict):
            check_format(entry, _LOG_FORMAT, f"{file}, line {number}")
        yield entry


def _history(file: Path) -> list[Any]:
    try:
        return list(json.loads(file.read_bytes())["log_history"])
    except (ValueError, KeyError, TypeError):
        logger.warning("%s holds no readable log_history, so there are no training curves.", file)
        return []


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
