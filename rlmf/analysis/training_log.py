"""What a run logged while it trained."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlmf.analysis.summary import Alarm
from rlmf.core.systems import GRPO
from rlmf.support.files import check_format

logger = logging.getLogger(__name__)

_LOG_FORMAT = 1
# The axes of a plot overflow long before a float does.
_LARGEST = 1e100


@dataclass(frozen=True)
class TrainingLog:
    """One run's `train/metrics.jsonl`, with the alarms of its GRPO baseline too."""

    curves: dict[str, dict[float, float]]
    """Each metric's value by step."""
    alarms: list[Alarm]


def read_training_log(run: Path) -> TrainingLog | None:
    """No score rests on the curves, so damage is named and does not stop the report."""
    entries = _entries(run / "train")
    curves: dict[str, dict[float, float]] = defaultdict(dict)
    for entry in entries:
        for name, value in entry.items():
            # A resumed run logs some steps again, and the later line is the one that it went on from.
            if _is_number(value):
                curves[name][entry["step"]] = value
    alarms = [*_alarms(entries, run), *_alarms(_entries(run / GRPO), run / GRPO)]
    return TrainingLog(dict(curves), alarms) if curves or alarms else None


def _entries(stage: Path) -> list[dict[str, Any]]:
    file = stage / "metrics.jsonl"
    entries = _logged(file) if file.is_file() else ()
    return [entry for entry in entries if isinstance(entry, dict) and _is_number(entry.get("step"))]


def _alarms(entries: list[dict[str, Any]], run: Path) -> list[Alarm]:
    # Other lines may share a step's number, and say nothing of alarms.
    by_step = {int(entry["step"]): entry.get("alarms") for entry in entries if entry.keys() & {"alarms", "reward"}}
    found: dict[str, Alarm] = {}
    for step, raised in sorted(by_step.items()):
        for name, sentence in raised.items() if isinstance(raised, dict) else ():
            first = found[name].first_step if name in found else step
            found[name] = Alarm(
                run=str(run), name=name, sentence=str(sentence), first_step=first, last_step=step, steps=step
            )
    steps = int(max((entry["step"] for entry in entries), default=0))
    return [alarm.model_copy(update={"steps": steps}) for alarm in found.values()]


def _logged(file: Path) -> Iterator[Any]:
    lines = file.read_bytes().rstrip().splitlines()
    for number, line in enumerate(lines, start=1):
        try:
            entry = json.loads(line)
        except (ValueError, RecursionError):
            # The last line may be one that is being written.
            if line.strip() and number < len(lines):
                logger.warning("%s, line %d: this is not valid JSON. The training curves leave it out.", file, number)
            continue
        if isinstance(entry, dict):
            check_format(entry, _LOG_FORMAT, f"{file}, line {number}")
        yield entry


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < _LARGEST
