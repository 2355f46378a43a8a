"""Every confidence signal for the same answers, as a predictor of being right."""

from dataclasses import dataclass
from statistics import mean

import numpy as np

from rlmf.analysis.answer_sets import MIXED, AnswerSet
from rlmf.analysis.results import DOUBTFUL, NO_LABELS, ONE_CLASS, calibration_estimates
from rlmf.analysis.summary import Signal
from rlmf.metrics.arrays import Floats, Indices, shares_by_band
from rlmf.readouts.best_signal import GROUNDED, INTRINSIC, SIGN_OF_THE_LOGARITHM, short_name

_LABELS = {
    "stated": "Stated",
    "intrinsic": "Intrinsic, g",
    "grounded": "Grounded",
    "p_true": "P(True)",
    "p_ik": "P(IK)",
    "p_yes": "P(Yes, I know)",
    "log_probability": "Log-probability",
    "sample_entropy": "Sample entropy",
}
_FREE, _ONE_PASS = "the log-probabilities of the one generation", "one more pass of the model"
_COSTS = {
    "stated": "nothing beyond the one generation",
    "grounded": "the judge, and no further answer",
    "p_correct": "the signals that it was fitted on",
    **dict.fromkeys(("sampled", "expected", "tokens", "fitted", "log_probability"), _FREE),
    **dict.fromkeys(("p_true", "p_ik", "p_yes", "p_choice", "p_choice_scaled"), _ONE_PASS),
}
BANDS = 5
_METRICS = ("auroc", "brier", "ece")


@dataclass(frozen=True)
class Signals:
    """The signals of one set of answers, side by side, so that they can be compared on the same rows."""

    values: dict[str, Floats]
    """Per answer, with higher for surer, and NaN for missing."""
    rows: Indices
    """The labelled answers that have every signal that any has."""

    @property
    def present(self) -> dict[str, Floats]:
        """The values on those rows, of the signals that have some."""
        return {name: each[self.rows] for name, each in self.values.items() if not np.isnan(each[self.rows]).all()}


def signal_label(signal: str) -> str:
    """As a table or a legend calls it. A user's own keeps its name."""
    return _LABELS.get(signal, signal)


def in_words(signal: str) -> str:
    """As a sentence calls it."""
    return "each answer's best signal" if signal == MIXED else short_name(signal)


def signals_in(of: AnswerSet) -> Signals | None:
    """In plain answers a signal of sentences is that of the weakest claim, as in the hand-over, and else their mean."""
    carried = _columns([answer.signals or {} for answer in of.answers])
    if of.has_a_stand_in:
        own = of.stand_ins
    else:
        means = {"stated": of.stated, INTRINSIC: of.intrinsic, GROUNDED: of.mean_grounded}
        own = {name: each for name, each in means.items() if not np.isnan(each).all()}
        # Beside its g alone, a confidence has its figures elsewhere.
        if not carried and (of.plain or "stated" not in own or own.keys() == {"stated", INTRINSIC}):
            return None
    for name, sign in SIGN_OF_THE_LOGARITHM.items():
        # Rounding can leave a sure answer's logarithm a hair above 0. One far above is no logarithm of a probability.
        if name in carried:
            logarithm = sign * carried[name]
            carried[name] = logarithm if (logarithm > 1e-6).any() else np.exp(np.minimum(logarithm, 0))
    values = own | carried
    order = [*(name for name in _LABELS if name in values), *sorted(values.keys() - _LABELS.keys())]
    missing = [np.isnan(each[of.labelled]) for each in values.values()]
    lacking = sum((each for each in missing if not each.all()), np.zeros(len(of.labelled)))
    return Signals({name: values[name] for name in order}, of.labelled[lacking == 0])


def signals_of(of: AnswerSet) -> list[Signal]:
    """Each signal's figures and cost. One that does not lie from 0 to 1 gets only an AUROC, with higher as surer."""
    if (signals := signals_in(of)) is None:
        return []
    tokens = _columns([answer.signal_tokens or {} for answer in of.answers])
    found = []
    for name, values in signals.values.items():
        # In logs, the answers with passages may be other ones than those with samples.
        rows = of.labelled if of.has_a_stand_in else signals.rows
        rows = rows[~np.isnan(values[rows])]
        signal = Signal(system=of.system, dataset=of.dataset, signal=name, n=len(rows), cost=_cost(name, of))
        if len(rows):
            scores = calibration_estimates(of, values, rows)
            signal.auroc, signal.brier, signal.ece = map(scores.get, _METRICS)
            off_scale = "It is not from 0 to 1, so it is no probability."
            signal.reasons = {
                each: ONE_CLASS if each == "auroc" else off_scale for each in _METRICS if each not in scores
            }
        else:
            lack = (
                "No labelled answer has it."
                if len(signals.rows) or of.plain
                else "No labelled answer has every signal."
            )
            signal.reasons = dict.fromkeys(_METRICS, lack if len(of.labelled) else NO_LABELS)
        spent = tokens.get(name, np.full(len(values), np.nan))[rows if len(rows) else slice(None)]
        if np.isnan(spent).all():
            signal.reasons["tokens"] = "No answer says how many tokens it cost."
        else:
            # Exact, so that no sum of huge counts overflows.
            signal.tokens = mean(spent[~np.isnan(spent)].tolist())
        _add_spread(signal, values[~np.isnan(values)])
        found.append(signal)
    return found


def _add_spread(signal: Signal, values: Floats) -> None:
    signal.answers = len(values)
    if len(values) and 0 <= values.min() <= values.max() <= 1:
        signal.mean, signal.spread = float(values.mean()), shares_by_band(values, BANDS).tolist()
        signal.doubtful = float(np.mean(values < DOUBTFUL))
    else:
        lack = "It is not from 0 to 1." if len(values) else "No answer has it."
        signal.reasons |= dict.fromkeys(("mean", "doubtful"), lack)


def _cost(signal: str, of: AnswerSet) -> str:
    if signal not in (INTRINSIC, "sample_entropy"):
        return _COSTS.get(signal, "")
    drawn = [len(answer.samples) for answer in of.answers if answer.samples]
    count = round(mean(drawn)) if drawn else "several"
    return f"{count} further answer{'' if count == 1 else 's'}" + (", and the judge" if signal == INTRINSIC else "")


def _columns(held: list[dict[str, float | None]]) -> dict[str, Floats]:
    names = {name for each in held for name in each}
    columns = {name: np.array([each.get(name) for each in held], dtype=float) for name in names}
    return {name: np.where(np.isfinite(column), column, np.nan) for name, column in columns.items()}
