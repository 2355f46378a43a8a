"""What a run's report found of the model that it ships."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from rlmf.analysis.summary import SUMMARY_FORMAT
from rlmf.models.saved import is_a_run, most_trained_in
from rlmf.support.files import read_versioned


class Measured(BaseModel):
    """The part of summary.json that is about one system's test answers."""

    format: int = SUMMARY_FORMAT
    results: list[dict[str, Any]] = []
    handover: list[dict[str, Any]] = []

    @property
    def threshold(self) -> float | None:
        """The strictest over the datasets. None unless every one of them has a threshold that passed its check."""
        found = [None if each.get("check_failed") else each.get("threshold") for each in self.handover]
        return max(float(each or 0) for each in found) if found and None not in found else None


def measured(name: str) -> Measured:
    """Of a run, a model that it was measured on, or an exported model."""
    model = Path(name).expanduser().resolve()
    model = most_trained_in(model) or model
    run = model.parent.parent
    is_measured = is_a_run(run) and model in (run / "sft/model", most_trained_in(run))
    if not (path := (run if is_measured else model) / "summary.json").is_file():
        return Measured()
    summary = read_versioned(path, Measured, SUMMARY_FORMAT)
    if not is_measured:
        return summary
    present = {result.get("system") for result in summary.results}
    by_rl = next((name for name in ("rlmf", "shuffled") if name in present), "grpo")
    system = by_rl if model.parent.name == "train" else model.parent.name
    results = [each for each in summary.results if each.get("system") == system]
    return Measured(results=results, handover=[each for each in summary.handover if each.get("system") == system])
