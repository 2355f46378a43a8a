"""What a probe found: named figures with their intervals, as they are saved and printed."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel

from rlmf.core.records import Question
from rlmf.metrics.arrays import Floats
from rlmf.metrics.bootstrap import Estimate, ResampledCalibration, estimates
from rlmf.support.files import read_versioned, write_json

FINDINGS_FORMAT = 1

Figures = dict[str, Estimate | None]
Column = Sequence[float | None] | Floats
Row = TypeVar("Row", bound=Question)


class Group(BaseModel):
    """A probe's figures on the `n` questions of one dataset, under one way of asking them."""

    dataset: str
    condition: str
    n: int
    figures: Figures
    """None is undefined on these questions."""


class Findings(BaseModel):
    """One probe of one model, with the settings that it ran under."""

    format: int = FINDINGS_FORMAT
    probe: str
    model: str
    settings: dict[str, Any]
    groups: list[Group]

    def save(self, path: Path) -> None:
        """As JSON, which `read_findings` reads."""
        write_json(path, self.model_dump(mode="json"))


def read_findings(path: Path) -> Findings:
    """What `Findings.save` wrote. A newer format is refused."""
    return read_versioned(path, Findings, FINDINGS_FORMAT)


def by_dataset(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """The rows in their order. Those that name no dataset go under "answers"."""
    found: dict[str, list[Row]] = {}
    for row in rows:
        found.setdefault(row.dataset or "answers", []).append(row)
    return found


def first_labelled(questions: Sequence[Question], most: int) -> list[Question]:
    """Up to `most` of each dataset."""
    labelled = [question for question in questions if question.is_labelled]
    return [question for of_dataset in by_dataset(labelled).values() for question in of_dataset[:most]]


def figures(statistics: Callable[[Floats], dict[str, Floats]], questions: int) -> Figures:
    """`estimates`, with a None for each statistic that is undefined."""
    with np.errstate(invalid="ignore", divide="ignore"):
        found = estimates(statistics, questions) if questions else {}
        return {name: found.get(name) for name in statistics(np.ones((1, questions)))}


def means(columns: Mapping[str, Column]) -> Figures:
    """Each column's mean, over the rows where it is not None."""
    value_kq = np.array(list(columns.values()), dtype=float)
    known_kq = ~np.isnan(value_kq)

    def statistics(counts: Floats) -> dict[str, Floats]:
        return dict(zip(columns, np.nan_to_num(value_kq) @ counts.T / (known_kq @ counts.T), strict=True))

    return figures(statistics, value_kq.shape[1])


def calibration(confidence: Column, correct: Column) -> Figures:
    """AUROC, Brier score and ECE, over the rows with both. A score that is no probability has only the first."""
    c, y = np.asarray(confidence, dtype=float), np.asarray(correct, dtype=float)
    known = ~np.isnan(c + y)
    count = int(known.sum())
    found = figures(ResampledCalibration(c[known], y[known], np.arange(count)), count) if count else {}
    return {name: found.get(name) for name in ("auroc", "brier", "ece")}


def auroc_within(categories: Sequence[str | None], confidence: Column, correct: Column) -> Estimate | None:
    """AUROC over the pairs of one category, which telling easy categories from hard ones cannot raise."""
    c, y = np.asarray(confidence, dtype=float), np.asarray(correct, dtype=float)
    known = ~np.isnan(c + y) & np.array([bool(category) for category in categories], dtype=bool)
    c, y, names = c[known], y[known], np.array(categories, dtype=object)[known]
    members = [np.flatnonzero(names == name) for name in sorted(set(names))]
    parts = [(rows, ResampledCalibration(c[rows], y[rows], np.arange(len(rows)))) for rows in members]

    def statistics(counts: Floats) -> dict[str, Floats]:
        pairs = [(counts[:, rows] @ y[rows]) * (counts[:, rows] @ (1 - y[rows])) for rows in members]
        aurocs = [np.nan_to_num(of(counts[:, rows])["auroc"]) for rows, of in parts]
        return {"auroc": np.sum(np.multiply(pairs, aurocs), axis=0) / np.sum(pairs, axis=0)}

    return figures(statistics, len(c))["auroc"] if parts else None
