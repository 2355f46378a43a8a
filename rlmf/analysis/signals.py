"""Every confidence signal for the same answers, as a predictor of being right."""

from dataclasses import dataclass
from statistics import mean

import numpy as np

from rlmf.analysis.answer_sets import AnswerSet
from rlmf.analysis.results import NO_LABELS, ONE_CLASS, calibration_estimates
from rlmf.analysis.summary import Signal
from rlmf.metrics.arrays import Floats, Indices

_LABELS = {
    "stated": "Stated",
    "intrinsic": "Intrinsic",
    "p_true": "P(True)",
    "p_ik": "P(IK)",
    "p_yes": "P(Yes, I know)",
    "log_probability": "Log-probability",
    "sample_entropy": "Sample entropy",
}
_SIGN_OF_THE_LOGARITHM = {"log_probability": 1, "sample_entropy": -1}
_METRICS = ("auroc", "brier", "ece")


@dataclass(frozen=True)
class Signals:
    values: dict[str, Floats]
    """Per answer, with higher for surer, and NaN for missing."""
    rows: Indices
    """The labelled answers that have every signal that any has."""

    @property
    def present(self) -> dict[str, Floats]:
        """The values on those rows, of the signals that have some."""
        return {name: each[self.rows] for name, each in self.values.items() if not np.isnan(each[self.rows]).all()}


def signal_label(signal: str) -> str:
    return _LABELS.get(signal, signal)


def signals_in(of: AnswerSet) -> Signals | None:
    carried = _columns([answer.signals or {} for answer in of.answers])
    if not carried:
        return None
    for name, sign in _SIGN_OF_THE_LOGARITHM.items():
        # Rounding can leave a sure answer's logarithm a hair above 0. One far above is no logarithm of a probability.
        if name in carried:
            logarithm = sign * carried[name]
            carried[name] = logarithm if (logarithm > 1e-6).any() else np.exp(np.minimum(logarithm, 0))
    values = {"stated": of.stated, "intrinsic": of.intrinsic} | carried
    order = [*(name for name in _LABELS if name in values), *sorted(values.keys() - _LABELS.keys())]
    missing = [np.isnan(each[of.labelled]) for each in values.values()]
    lacking = sum((each for each in missing if not each.all()), np.zeros(len(of.labelled)))
    return Signals({name: values[name] for name in order}, of.labelled[lacking == 0])


def signals_of(of: AnswerSet) -> list[Signal]:
    if (signals := signals_in(of)) is None:
        return []
    tokens = _columns([answer.signal_tokens or {} for answer in of.answers])
    present, found = signals.present, []
    for name, values in signals.values.items():
        signal = Signal(
            system=of.system, dataset=of.dataset, signal=name, n=len(signals.rows) if name in present else 0
        )
        if name in present:
            scores = calibration_estimates(of, values, signals.rows)
            signal.auroc, signal.brier, signal.ece = map(scores.get, _METRICS)
            off_scale = "It is not from 0 to 1, so it is no probability."
            signal.reasons = {
                each: ONE_CLASS if each == "auroc" else off_scale for each in _METRICS if each not in scores
            }
        else:
            lack = "No labelled answer has it." if len(signals.rows) else "No labelled answer has every signal."
            signal.reasons = dict.fromkeys(_METRICS, lack if len(of.labelled) else NO_LABELS)
        spent = tokens.get(name, np.full(len(values), np.nan))[signals.rows if name in present else slice(None)]
        if np.isnan(spent).all():
            signal.reasons["tokens"] = "No answer says how many tokens it cost."
        else:
            # Exact, so that no sum of huge counts overflows.
            signal.tokens = mean(spent[~np.isnan(spent)].tolist())
        found.append(signal)
    return found


def _columns(held: list[dict[str, float | None]]) -> dict[str, Floats]:
    names = {name for each in held for name in each}
    columns = {name: np.array([each.get(name) for each in held], dtype=float) for name in names}
    return {name: np.where(np.isfinite(column), column, np.nan) for name, column in columns.items()}
