"""The records of summary.json. A figure that is undefined is null, and `reasons` says why."""

from typing import Literal

from pydantic import BaseModel

from rlmf.metrics.bootstrap import Estimate

SUMMARY_FORMAT = 1

Interval = tuple[float, float]


class Verdict(BaseModel):
    answer: Literal["yes", "no", "cannot tell"]
    reason: str
    questions_needed: int | None = None
    """About how many in all, where more would help."""


class Verdicts(BaseModel):
    beats_constant: Verdict
    predicts_being_right: Verdict
    accuracy_fell: Verdict


class Result(BaseModel):
    system: str
    dataset: str
    split: str | None = None
    judge: str | None = None
    judges: list[str] = []
    expressed_by: list[str] = []
    raters: list[str] = []
    circular: bool = False
    checkpoint: int | None = None
    n: int
    """Answers, over all seeds."""
    questions: int
    seeds: int
    left_out: int
    readable: float
    readable_as_sampled: float | None = None
    """The expected read-out always writes a number. This is the share where the model itself did."""
    cut_off: float | None = None
    refused: float
    readout: str | None = None
    mfg: float | None = None
    cmfg: float | None = None
    cmfg_star: float | None = None
    cmfg_star_by_readout: dict[str, float] = {}
    cmfg_star_by_seed: dict[str, float] = {}
    effective_questions: float | None = None
    best_constant: float | None = None
    constant_cmfg_star: float | None = None
    category_cmfg_star: float | None = None
    shuffled_cmfg_star: float | None = None
    gain_over_constant: Estimate | None = None
    beats_constant: bool = False
    rank_correlation: float | None = None
    intrinsic_mean: float | None = None
    intrinsic_std: float | None = None
    accuracy: float | None = None
    brier: float | None = None
    log_loss: float | None = None
    ece: float | None = None
    rms_calibration_error: float | None = None
    auroc: float | None = None
    aurc: float | None = None
    intervals: dict[str, Interval] = {}
    verdicts: Verdicts | None = None
    reasons: dict[str, str] = {}
    warnings: list[str] = []

    def estimate(self, name: str) -> Estimate | None:
        value = getattr(self, name)
        return None if value is None else Estimate(value, self.intervals.get(name))


class Difference(BaseModel):
    """A system less a baseline, on the questions that both answered."""

    system: str
    baseline: str
    dataset: str
    circular: bool
    n: int
    """The questions that are scored in both."""
    labelled: int
    cmfg_star: Estimate | None
    cmfg_star_by_readout: dict[str, Estimate]
    accuracy: Estimate | None
    reasons: dict[str, str]


class Handover(BaseModel):
    """Answer at or above `threshold`, and hand the rest to a person. From `coverage` on, it is the check's."""

    system: str
    dataset: str
    error_rate: float
    named: bool
    threshold: float | None
    reason: str
    outcome: Literal["found", "none", "cannot tell"]
    confidence_level: float
    fitted_on: Literal["validation", "half"]
    fit_questions: int
    questions_needed: int | None = None
    check_questions: int
    coverage: float | None = None
    check_answered: int | None = None
    check_wrong: int | None = None
    check_error: Estimate | None = None
    check_failed: bool | None = None
    """The check's whole interval lies above the error rate."""


class Signal(BaseModel):
    system: str
    dataset: str
    signal: str
    n: int
    auroc: Estimate | None = None
    brier: Estimate | None = None
    ece: Estimate | None = None
    tokens: float | None = None
    reasons: dict[str, str] = {}


class Checkpoint(BaseModel):
    """A checkpoint's validation answers."""

    system: str
    dataset: str
    step: int
    n: int
    chosen: bool
    circular: bool
    cmfg_star: Estimate | None
    constant_cmfg_star: float | None
    accuracy: float | None
    reasons: dict[str, str]


class Summary(BaseModel):
    format: int = SUMMARY_FORMAT
    headline: str
    """The system that the first screen is about."""
    notes: list[str]
    results: list[Result] = []
    differences: list[Difference] = []
    handover: list[Handover] = []
    signals: list[Signal] = []
    checkpoints: list[Checkpoint] = []

    def natural_differences(self) -> dict[tuple[str, str], Difference]:
        """By system and dataset, its difference from its natural baseline, which is the first of its own."""
        return {(each.system, each.dataset): each for each in reversed(self.differences)}
