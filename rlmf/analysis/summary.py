"""The records of summary.json. A figure that is undefined is null, and `reasons` says why."""

from typing import Literal

from pydantic import BaseModel

from rlmf.metrics.bootstrap import Estimate
from rlmf.readouts.best_signal import Over

SUMMARY_FORMAT = 1

Interval = tuple[float, float]
ShipVerdict = Literal["ship", "do not ship", "too few questions", "not measured"]


class Assessment(BaseModel):
    """The answer to one of the three questions, on one dataset."""

    answer: Literal["yes", "no", "cannot tell"]
    reason: str
    questions_needed: int | None = None
    """About how many in all, where more would help."""
    qualified: bool = False
    """So many answers failed or were cut off that it may not hold for all."""


class Assessments(BaseModel):
    """The three questions, for one system on one dataset. `verdicts_of` says what each answer takes."""

    beats_constant: Assessment | None
    predicts_being_right: Assessment | None
    """Both are null for a system that was asked for no confidence, unless a signal stands in for the second."""
    accuracy_fell: Assessment


class Category(BaseModel):
    """The answers of one result that share a `category`. Each figure is a mean over those that have it."""

    category: str | None
    n: int
    graded: int
    accuracy: Estimate | None
    confidence: float | None
    """c, or with none, the signal of each answer's weakest claim."""
    mfg: float | None
    intrinsic: float | None
    grounded: float | None
    doubtful: float | None
    """The share whose weakest claim lies under 0.5."""
    handed_over: float | None
    """At the threshold, provisional or not, or else by `below_threshold`. Null where there is neither."""


class ReadoutFigures(BaseModel):
    """The answers of one result under one read-out. The floors of the best constants are the result's."""

    cmfg_star: Estimate
    shuffled_cmfg_star: float
    gain_over_constant: Estimate
    gain_over_tokens: Estimate | None = None
    """Paired, on the same answers."""


class Result(BaseModel):
    """One system on one dataset. A figure that is a bare number has its 95% interval, if any, in `intervals`.

    The three floors are `constant_cmfg_star`, of the `best_constant`; `category_cmfg_star`, of the best constant per
    category; and `shuffled_cmfg_star`, of its own confidences in a random order. `accuracy` and the figures after it
    hold c against being right: `rlmf.metrics` explains them. `first_sampled` and `last_sampled` are in UTC.
    """

    system: str
    dataset: str
    split: str | None = None
    judge: str | None = None
    judges: list[str] = []
    expressed_by: list[str] = []
    """Where c comes from: `tags`, `tokens`, `llm` for a rater of hedges, `map` for the hedge map, or `none`."""
    raters: list[str] = []
    circular: bool = False
    """A hedge map both wrote and read the text, so the score shows only that it agrees with itself."""
    checkpoint: int | None = None
    n: int
    """Answers, over all seeds, with those that failed."""
    questions: int
    seeds: int
    left_out: int
    """The answers that have no sentence with a g, and so no faithfulness."""
    readable: float | None = None
    readable_as_sampled: float | None = None
    """The expected read-out always writes a number. This is the share where the model itself did."""
    cut_off: float | None = None
    refused: float | None = None
    signal: str | None = None
    """`confidence`, or what stands in for it in the figures of being right. `mixed` is each answer's best."""
    signals_used: dict[str, int] = {}
    """How many answers have each as their best."""
    with_a_signal: int = 0
    """The answers whose weakest claim has a value."""
    doubtful: float | None = None
    """Of those, the share whose weakest claim lies under 0.5."""
    below_threshold: float | None = None
    """The share that a run's own threshold hands over, where the answers say."""
    readout: str | None = None
    used_states: bool = False
    """The fitted read-out read hidden states."""
    readout_notes: list[str] = []
    """Why the read-out is simpler than was asked, or there is no `p_correct`."""
    mfg: float | None = None
    cmfg: float | None = None
    cmfg_star: float | None = None
    cmfg_star_by_readout: dict[str, float] = {}
    auroc_by_readout: dict[str, float] = {}
    readouts: dict[str, ReadoutFigures] = {}
    sampled_less_expected: Estimate | None = None
    """In cMFG*, paired: what is lost by taking the number as it is written."""
    cmfg_star_by_seed: dict[str, float] = {}
    effective_questions: float | None = None
    """How many equally weighted questions would give as steady a mean as cMFG* is."""
    best_constant: float | None = None
    constant_cmfg_star: float | None = None
    category_cmfg_star: float | None = None
    shuffled_cmfg_star: float | None = None
    gain_over_constant: Estimate | None = None
    beats_constant: bool = False
    """The gain's whole interval lies above 0, and the score is not circular."""
    gain_over_tokens: Estimate | None = None
    """cMFG*, less that of the same answers under the `tokens` read-out."""
    rank_correlation: float | None = None
    """Of c and g, between answers."""
    within_answer_correlation: float | None = None
    """Spearman's, of c and g within an answer: its mean over the `within_answer_n` answers in which both vary."""
    within_answer_n: int = 0
    self_judgment_correlation: float | None = None
    """Spearman's, of F_pred and the F_gold of the sampled confidences, over `self_judgment_n` answers."""
    self_judgment_n: int = 0
    distinct_sentences: float | None = None
    """The mean number of different claims in an answer."""
    grounded_mean: float | None = None
    intrinsic_mean: float | None = None
    intrinsic_std: float | None = None
    accuracy: float | None = None
    brier: float | None = None
    log_loss: float | None = None
    ece: float | None = None
    rms_calibration_error: float | None = None
    auroc: float | None = None
    aurc: float | None = None
    p_correct_ece: float | None = None
    p_correct_brier: float | None = None
    p_correct_auroc: float | None = None
    failed: int = 0
    """Answers that the model did not give. They enter no other figure."""
    cut: int = 0
    """Answers that were cut off. `cut_off` is their share of those given."""
    graded: int = 0
    first_sampled: str | None = None
    last_sampled: str | None = None
    undated: int = 0
    accuracy_baseline: str | None = None
    """The system that a fall in accuracy is judged against."""
    intervals: dict[str, Interval] = {}
    verdicts: Assessments | None = None
    reasons: dict[str, str] = {}
    warnings: list[str] = []
    categories: list[Category] = []
    """The largest first."""

    @property
    def plain(self) -> bool:
        """It was asked for no confidence."""
        return self.expressed_by == ["none"]

    @property
    def has_a_stand_in(self) -> bool:
        """It states no confidence, and `signal` takes its place."""
        return self.plain and self.signal is not None

    def estimate(self, name: str) -> Estimate | None:
        """The figure of this name, together with its interval."""
        value = getattr(self, name)
        return None if value is None else Estimate(value, self.intervals.get(name))


class Difference(BaseModel):
    """A system less a baseline, on the questions that both answered."""

    system: str
    baseline: str
    dataset: str
    circular: bool
    gated: bool = False
    """`--fail-if-worse` looks at it."""
    n: int
    """The questions that are scored in both."""
    labelled: int
    cmfg_star: Estimate | None
    cmfg_star_by_readout: dict[str, Estimate]
    gain_over_constant: Estimate | None = None
    """Its gain over its own best constant, less the baseline's over the baseline's."""
    auroc: Estimate | None = None
    brier: Estimate | None = None
    stand_ins: dict[str, Estimate] = {}
    """Between logs, for g and `grounded`: in the mean of each answer's weakest claim."""
    accuracy: Estimate | None
    baseline_accuracy: float | None
    gained: int
    lost: int
    """The questions on which it is right more often than the baseline, and less often."""
    lost_to_cuts: int
    lost_to_failures: int
    """The questions that the baseline got right, and that it has no grade for."""
    reasons: dict[str, str]


class TradeOff(BaseModel):
    """What one threshold does on the questions of the check."""

    threshold: float
    handed_over: float
    answered: int
    """The labelled questions at or above it."""
    errors_left: Estimate | None
    """The share of those that is wrong."""


class Handover(BaseModel):
    """Answer at or above `threshold`, and hand the rest to a person. From `coverage` on, it is the check's."""

    system: str
    dataset: str
    on: str = "confidence"
    """What the threshold is compared with: `p_correct`, or the result's `signal`. Without it, hand the answer over."""
    over: Over = "mean"
    """Of its sentences. Only a summary of the first release lacks it."""
    error_rate: float
    named: bool
    threshold: float | None
    provisional: bool = False
    """The labels are too few for the guarantee."""
    provisional_threshold: float | None = None
    """Where it is provisional: the lowest that kept to the rate on the labels there are."""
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
    trade_off: list[TradeOff] = []

    @property
    def usable_threshold(self) -> float | None:
        """The guaranteed one, or else the provisional one. None if its check failed."""
        if self.threshold is None:
            return self.provisional_threshold
        return None if self.check_failed else self.threshold


class Signal(BaseModel):
    """One confidence signal of one system on one dataset, as a predictor of being right."""

    system: str
    dataset: str
    signal: str
    n: int
    """The labelled answers that it is scored on."""
    answers: int = 0
    """All that have it."""
    mean: float | None = None
    doubtful: float | None = None
    """The share of those under 0.5."""
    spread: list[float] = []
    """The share in each fifth of 0 to 1."""
    cost: str = ""
    """What it takes to get for each new answer."""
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


class Alarm(BaseModel):
    """A sign, during training, that a run gamed its reward or learned nothing."""

    run: str
    name: str
    sentence: str
    """As it was last raised."""
    first_step: int
    last_step: int
    steps: int
    """How far training went."""


class TokenFloor(BaseModel):
    """What the untrained model scores under its best read-out. That takes no training, so training has to beat it."""

    system: str
    dataset: str
    readout: str = "tokens"
    cmfg_star: float
    gain_over_constant: float


class OverTheFloor(BaseModel):
    """A trained system's gain over its best constant, less the floor's over its own, paired."""

    system: str
    dataset: str
    floor: str
    """The untrained system."""
    readout: str
    """The one that the first screen speaks of, which the reported answers did not choose."""
    by_readout: dict[str, Estimate]


class Ship(BaseModel):
    """The one verdict: which system and read-out to use, and whether the test questions bear that out."""

    system: str | None
    """The best there is, whatever the verdict. Null where none has a confidence that could be scored."""
    readout: str | None
    """Null where its answers name none."""
    verdict: ShipVerdict
    reasons: list[str]
    sentence: str = ""
    """The verdict and why, with the accuracy, for someone who will read nothing else."""
    accuracy: float | None = None
    gain_over_constant: Estimate | None = None
    """On the questions that certify it."""
    chosen_on: Literal["validation", "half"] | None = None
    """Null where there was nothing to choose between."""


class Summary(BaseModel):
    """The whole of summary.json. The page, the spreadsheet and the terminal take their figures from it."""

    format: int = SUMMARY_FORMAT
    headline: str
    """The system that the first screen is about."""
    ship: Ship | None = None
    """A summary of the first release has none."""
    baseline: str | None = None
    """The headline's."""
    comparison: str = ""
    """Which baseline that is and why, and what its accuracy is compared with, in words."""
    systems: list[str]
    """The least trained first."""
    error_rate: float
    error_rate_named: bool
    notes: list[str]
    alarms: list[Alarm] = []
    results: list[Result] = []
    token_floors: list[TokenFloor] = []
    over_the_floor: list[OverTheFloor] = []
    what_training_buys: str = ""
    """In words, and whether that is worth its cost. Empty where no trained system states a number."""
    differences: list[Difference] = []
    handover: list[Handover] = []
    signals: list[Signal] = []
    checkpoints: list[Checkpoint] = []

    @property
    def is_of_logs(self) -> bool:
        """No system has both a confidence and a g to hold it against."""
        return all(result.plain or (result.readable and result.cmfg_star is None) for result in self.results)

    def natural_differences(self) -> dict[tuple[str, str], Difference]:
        """By system and dataset, its difference from its natural baseline, which is the first of its own."""
        return {(each.system, each.dataset): each for each in reversed(self.differences)}

    def accuracy_differences(self) -> dict[tuple[str, str], Difference]:
        """By system and dataset, the difference that says whether accuracy fell."""
        starts = {(each.system, each.dataset): each.accuracy_baseline for each in self.results}
        return {(d.system, d.dataset): d for d in self.differences if d.baseline == starts[d.system, d.dataset]}
