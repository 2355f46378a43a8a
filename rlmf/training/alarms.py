"""Signs, in the logged metrics, that a run is gaming its reward or learning nothing."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, variance
from typing import Any

Logs = Sequence[Mapping[str, Any]]

# A step holds few questions, and a long run is tested at every step, so a change must stand far out of the noise.
_STANDARD_ERRORS = 4
_LEAST_CHANGE = 0.1
# Nothing is learned while these hold, so they do not wait for a whole window.
_URGENT_STEPS = 3


def alarms(logs: Logs, window: int) -> dict[str, str]:
    """The alarms that hold at the last step, by name. A trend compares the last `window` steps with the first."""

    def series(name: str) -> list[float]:
        return [row[name] for row in logs if row.get(name) is not None]

    def stays(name: str, steps: int, low: float, high: float) -> bool:
        return len(values := series(name)) >= steps and all(low <= value <= high for value in values[-steps:])

    def moved(name: str, direction: int) -> str | None:
        values = series(name)
        if len(values) < 2 * window:
            return None
        first, last = values[:window], values[-window:]
        noise = math.sqrt((variance(first) + variance(last)) / window)
        is_clear = direction * (fmean(last) - fmean(first)) > max(_LEAST_CHANGE, _STANDARD_ERRORS * noise)
        return f"from {fmean(first):.2f} to {fmean(last):.2f}" if is_clear else None

    urgent, found = min(window, _URGENT_STEPS), {}
    if stays("completions/clipped_ratio", urgent, 1, 1):
        found["cut_off"] = "Every completion is cut off, so nothing is learned. Raise train.max_completion_length."
    if stays("rlmf/readable", urgent, 0, 0.49):
        found["format"] = "Under half of the answers are readable. Run more pre-SFT, or lower the learning rate."
    if stays("rlmf/expressed_std", window, 0, 0.02):
        found["constant"] = "The confidence has gone constant. Try train.confidence_loss, or more varied questions."
    if change := moved("rlmf/intrinsic", +1):
        found["diversity"] = f"The answers are losing their diversity: mean g rose {change}. Try train.anchor."
    for name, label in {"rlmf/intrinsic": "mean g", "rlmf/accuracy": "accuracy"}.items():
        if change := moved(name, -1):
            found["guessing"] = f"The answers are turning into guesses: {label} fell {change}. Try train.credit."
    if change := moved("rlmf/refusals", +1):
        found["refusals"] = f"Refusals rose {change}. Raise the weight of correctness in train.weights."
    return found
