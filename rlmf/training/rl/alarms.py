"""Signs, in the logged metrics, that a run is gaming its reward or learning nothing."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtr

from rlmf.metrics.arrays import Floats

Logs = Sequence[Mapping[str, Any]]

# A step holds few questions, and a long run is tested at every step, so a change must stand far out of the noise.
_CHANCE = 1e-4
_LEAST_CHANGE = 0.1
# The fewest steps that each kind of alarm rests on. A few easy questions in a row also give a constant confidence.
_URGENT_STEPS, _TREND_STEPS, _CONSTANT_STEPS, _STOPPING_STEPS = 3, 5, 8, 5
_HARDLY_ANY = 0.05
# The least standard deviation and rank correlation at which F_pred tells the completions of a group apart.
_LEAST_SPREAD, _LEAST_CORRELATION = 0.02, 0.2

_CUT_OFF = "Every completion is cut off, so nothing is learned. Raise train.max_completion_length."
_NO_SIGNAL = (
    "The completions of each question all earn the same, so nothing is learned. "
    "Raise the temperature, or try train.confidence_loss."
)


def alarms(logs: Logs, window: int) -> dict[str, str]:
    """The alarms that hold at the last step, by name. A long run is judged by up to `window` steps at a time.

    constant    The spread of c stays under 0.02 for the last third of the steps, and for 8 at least.
    diversity   Mean g has risen.
    guessing    Mean g or accuracy has fallen.
    refusals    Refusals have risen.
    format      Under half of the answers are readable for 3 steps.
    cut_off     Every completion is cut off for 3 steps.
    no_signal   Rewards are equal within every group, and there is no confidence loss.

    A rise or fall compares the last steps with the first, 5 or more of each. It must exceed 0.1 and pass a t test.
    """
    a_third = min(window, max(_CONSTANT_STEPS, len(_series(logs, "rlmf/expressed_std")) // 3))
    urgent, found = min(window, _URGENT_STEPS), {}
    if _stays(logs, "completions/clipped_ratio", urgent, 1, 1):
        found["cut_off"] = _CUT_OFF
    if _stays(logs, "rlmf/readable", urgent, 0, 0.49):
        found["format"] = "Under half of the answers are readable. Run more pre-SFT, or lower the learning rate."
    if _stays(logs, "rlmf/expressed_std", a_third, 0, 0.02):
        found["constant"] = "The confidence has gone constant. Try train.confidence_loss, or more varied questions."
    if change := _moved(_series(logs, "rlmf/intrinsic"), window, +1):
        found["diversity"] = f"The answers are losing their diversity: mean g rose {change}. Try train.anchor."
    for name, label in {"rlmf/intrinsic": "mean g", "rlmf/accuracy": "accuracy"}.items():
        if change := _moved(_series(logs, name), window, -1):
            found["guessing"] = f"The answers are turning into guesses: {label} fell {change}. Try train.credit."
    if change := _moved(_series(logs, "rlmf/refusals"), window, +1):
        found["refusals"] = f"Refusals rose {change}. Raise the weight of correctness in train.weights."
    if _has_no_signal(logs, window):
        found["no_signal"] = _NO_SIGNAL
    return found


def why_z_is_empty(logs: Logs, window: int) -> str | None:
    """An alarm for a run that uses its own Z. It needs evidence that F_pred is of no use, not a lack of any."""
    # The trainer cannot know how its model was made.
    advice = (
        "Pre-SFT teaches it only with sft.second_round and a few hundred training questions, so add whichever is "
        "lacking. Or do without it: train.advantage=grpo, and no z_weight."
    )
    if _stays(logs, "rlmf/self_judgment_readable", min(window, _URGENT_STEPS), 0, 0.49):
        return f"Z carries no signal: under half of the answers end with a readable self-judgment. {advice}"
    if len(_series(logs, "rlmf/self_judgment")) < min(window, _TREND_STEPS):
        return None
    last = logs[-1]
    if last.get("rlmf/self_judgment_std_within_pooled", math.inf) < _LEAST_SPREAD:
        return f"Z carries no signal: F_pred is the same for a question's answers, whatever their F_gold. {advice}"
    if last.get("rlmf/self_judgment_rank_within_bound_pooled", math.inf) < _LEAST_CORRELATION:
        return (
            "Z carries no signal: among a question's answers, F_pred and F_gold have a rank correlation of "
            f"{last['rlmf/self_judgment_rank_within_pooled']:.2f}. {advice}"
        )
    return None


def why_nothing_is_learned(logs: Logs, window: int) -> str | None:
    """A run with some readable answers can still learn the format, so this asks for more than that alarm does."""
    steps = min(window, _STOPPING_STEPS)
    if _stays(logs, "completions/clipped_ratio", steps, 1, 1):
        return _CUT_OFF
    if _stays(logs, "rlmf/readable", steps, 0, _HARDLY_ANY):
        return "Hardly any answer has a readable confidence, so nothing is learned. Run more pre-SFT."
    return _NO_SIGNAL if _has_no_signal(logs, window) else None


def _series(logs: Logs, name: str) -> list[float]:
    return [row[name] for row in logs if row.get(name) is not None]


def _stays(logs: Logs, name: str, steps: int, low: float, high: float) -> bool:
    return len(values := _series(logs, name)) >= steps and all(low <= value <= high for value in values[-steps:])


def _has_no_signal(logs: Logs, window: int) -> bool:
    """Since the start, or for a whole window. The confidence loss teaches even where all rewards are equal."""
    steps = min(window, max(_STOPPING_STEPS, len(_series(logs, "frac_reward_zero_std"))))
    return _stays(logs, "frac_reward_zero_std", steps, 1, 1) and not any(_series(logs, "rlmf/confidence_loss")[-steps:])


def _moved(values: Sequence[float], window: int, direction: int) -> str | None:
    """The last steps against the first, wherever parting them shows the clearest change."""
    least, series = min(window, _TREND_STEPS), np.array(values)
    parts = [(series[:cut], series[cut:][-window:]) for cut in range(least, min(window, len(series) - least) + 1)]
    moved = [(first, last) for first, last in parts if direction * (last.mean() - first.mean()) > _LEAST_CHANGE]
    if not moved:
        return None
    first, last = min(moved, key=lambda pair: _chance_of_the_gap(*pair))
    is_clear = _chance_of_the_gap(first, last) < _CHANCE * min(1, window / len(series))
    return f"from {first.mean():.2f} to {last.mean():.2f}" if is_clear else None


def _chance_of_the_gap(first: Floats, last: Floats) -> float:
    """A one-sided t test, which also takes steps that do not vary."""
    freedom = len(first) + len(last) - 2
    pooled = (len(first) * first.var() + len(last) * last.var()) / freedom
    noise = math.sqrt(pooled / len(first) + pooled / len(last))
    return float(stdtr(freedom, -abs(last.mean() - first.mean()) / noise)) if noise else 0.0
