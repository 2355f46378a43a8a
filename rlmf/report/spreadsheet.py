"""summary.csv: a row per system and dataset."""

import csv
import io
from typing import Any

from rlmf.analysis.summary import Assessments, Result, Summary
from rlmf.metrics.bootstrap import Estimate
from rlmf.readouts.table import READOUTS

_NESTED = {"cmfg_star_by_readout", "auroc_by_readout", "cmfg_star_by_seed", "gain_over_constant", "intervals"}
_NESTED |= {"verdicts", "reasons"}
_OF_THE_HANDOVER = ("on", "provisional", "error_rate", "threshold", "coverage")
_WITH_INTERVALS = ("cmfg_star", "accuracy", "brier", "ece", "auroc")


def as_csv(summary: Summary) -> str:
    differences, changes = summary.natural_differences(), summary.accuracy_differences()
    handovers = {(each.system, each.dataset): each for each in summary.handover}
    ship, rows = summary.ship, []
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
            | {f"cmfg_star_{name}": result.cmfg_star_by_readout.get(name) for name in READOUTS}
            | {"ship": ship.verdict if ship and ship.system == result.system else None}
            | {f"handover_{name}": getattr(handover, name, None) for name in _OF_THE_HANDOVER}
            | {"reasons": [f"{name}: {reason}" for name, reason in result.reasons.items()]}
        )
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows(map(_cell, row.values()) for row in rows)
    return text.getvalue()


def _figures(result: Result) -> dict[str, Any]:
    row = result.model_dump(exclude=_NESTED) | _spread("gain_over_constant", result.gain_over_constant)
    for name in _WITH_INTERVALS:
        row |= _spread(name, result.estimate(name))
    verdicts = {name: getattr(result.verdicts, name) for name in Assessments.model_fields}
    return row | {f"verdict_{name}": verdict and verdict.answer for name, verdict in verdicts.items()}


def _spread(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    low, high = (estimate.interval if estimate else None) or (None, None)
    return {name: estimate.value if estimate else None, f"{name}_low": low, f"{name}_high": high}


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        value = " | ".join(value)
    # A spreadsheet would run such text as a formula. The apostrophe makes it text.
    if isinstance(value, str) and (value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))):
        return f"'{value}"
    return value
