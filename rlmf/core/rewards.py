"""The rewards and the metacognitive score Z of one completion, and the weights that balance a loss over g."""

import math
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from rlmf.core.records import Sentence
from rlmf.core.tags import is_valid
from rlmf.support.errors import UserError, suggest
from rlmf.support.own import own_function

Formula = Callable[[float, float], float]
Form = str | Formula
"""A name in FORMS, `module:function`, or a function of (c, g)."""

UNREADABLE = -1.0
NO_PAIR = -10.0
TOLERANCE = 1e-9
LEVELS = 5
# A tenth of the weight is spread evenly beforehand, so that a rare level cannot take over a batch.
_SMOOTHING = 0.1


class RewardNotFiniteError(UserError):
    """The fault is in what scores the completions, so the weights are still sound."""


def _binary(c: float, g: float) -> float:
    p = min(max(c, 0.001), 0.999)
    log_score = math.log(p if g > 0.5 else 1 - p)
    return (log_score + 3) / (3 - 0.00043451177) + 0.25 * (g > 0.5)


def _simple_log(c: float, g: float, epsilon: float = 1e-3) -> float:
    p = min(max(c, epsilon), 1 - epsilon)
    cross_entropy = -(g * math.log(p) + (1 - g) * math.log(1 - p))
    return 1 - cross_entropy / (-(math.log(epsilon) + math.log(1 - epsilon)) / 2)


def _stretched_log(c: float, g: float) -> float:
    r = _simple_log(c, g, epsilon=1e-6)
    overconfident = c >= 0.6 and c - g > 0.1 + TOLERANCE
    return math.copysign(abs(r) ** 1.5, r) - overconfident * (c - 0.5) / 0.4


FORMS: dict[str, Formula] = {
    "quadratic": lambda c, g: 1 - (c - g) ** 2,
    "linear": lambda c, g: 1 - abs(c - g),
    "sqrt": lambda c, g: 1 - abs(c - g) ** 0.5,
    "three_quarter_root": lambda c, g: 1 - abs(c - g) ** 0.75,
    "binary": _binary,
    "simple_log": _simple_log,
    "stretched_log": _stretched_log,
}
_USE_THE_QUADRATIC_Z = ("binary", "simple_log", "stretched_log")


def resolve_form(form: Form) -> Formula:
    """The function that a form stands for. One written `module:function` is imported."""
    if callable(form):
        return form
    if form in FORMS:
        return FORMS[form]
    if ":" not in form:
        raise UserError(f"Unknown reward form '{form}'. {suggest(form, FORMS)} Your own is written module:function.")
    return own_function("The reward form", form)


def faithfulness_reward(expressed: float | None, intrinsic: float | None, form: Form = "quadratic") -> float:
    """One sentence's reward for stating a confidence near to its g.

    Args:
        expressed: c, the confidence that the sentence states.
        intrinsic: g, the share of the model's other answers that support it.
        form: `quadratic` is 1 - (c - g)². The others are `linear`, `sqrt`, `three_quarter_root`, `binary`,
            `simple_log` and `stretched_log`. Your own is a function of (c, g), or `module:function`, and must give
            a finite number.

    Returns:
        -1 if c or g is missing or outside 0 to 1. No form goes below that, though the reference's `binary` and
        `stretched_log` do, where an unreadable confidence would then pay better than a wrong one.
    """
    formula = resolve_form(form)
    if not (is_valid(expressed) and is_valid(intrinsic)):
        return UNREADABLE
    reward = float(formula(expressed, intrinsic))
    if not math.isfinite(reward):
        name = getattr(form, "__qualname__", form)
        raise RewardNotFiniteError(
            f"The reward form {name} gave {reward} for ({expressed}, {intrinsic}). Make it give a finite number."
        )
    return max(UNREADABLE, reward)


def faithfulness(sentences: Sequence[Sentence], form: Form) -> float:
    """A completion's faithfulness reward: the mean over its sentences, or `NO_PAIR` if it has none."""
    if not sentences:
        return NO_PAIR
    return fmean(faithfulness_reward(sentence.expressed, sentence.intrinsic, form) for sentence in sentences)


def correctness_calibration(sentences: Sequence[Sentence], correct: bool) -> float:
    """y + 1 - (y - mean c)², with y = 1 for a right answer. It is y - 1 if no confidence is readable."""
    y = float(correct)
    readable = [sentence.expressed for sentence in sentences if is_valid(sentence.expressed)]
    return y + 1 - (y - fmean(readable)) ** 2 if readable else y - 1


def gold_faithfulness(sentences: Sequence[Sentence], threshold: float) -> float:
    """F_gold: the share of sentences whose c is within the threshold of g, less the share that is unreadable.

    A gap of exactly the threshold is within it, however it rounds.
    """
    return fmean(
        abs(s.expressed - s.intrinsic) <= threshold + TOLERANCE
        if is_valid(s.expressed) and is_valid(s.intrinsic)
        else UNREADABLE
        for s in sentences
    )


def metacognitive_score(
    sentences: Sequence[Sentence], self_judgment: float | None, threshold: float, form: Form
) -> float:
    """Z: how near the self-judgment F_pred came to F_gold. A negative F_gold counts as unreadable."""
    if not sentences:
        return NO_PAIR
    return faithfulness_reward(self_judgment, gold_faithfulness(sentences, threshold), form)


def default_z_form(reward_form: Form) -> Form:
    """The reward's own form, except that the logarithmic ones give way to the quadratic, as in the reference."""
    return "quadratic" if reward_form in _USE_THE_QUADRATIC_Z else reward_form


def counts_by_level(intrinsic: Iterable[float | None]) -> list[int]:
    """How many of the known g fall in each of `LEVELS` equal parts of the range from 0 to 1."""
    levels = [_level(g) for g in intrinsic if g is not None]
    return [levels.count(level) for level in range(LEVELS)]


def balancing_weight(g: float, counts: list[int]) -> float:
    """Under it every level of g counts alike, as in cMFG*. It averages 1 over the counted values.

    Where most g are low, it raises c. cMFG* then gains, while MFG and ECE lose.
    """
    inverse = [1 / (count + _SMOOTHING * sum(counts) / LEVELS) for count in counts]
    return inverse[_level(g)] * sum(counts) / sum(count * each for count, each in zip(counts, inverse, strict=True))


def _level(g: float) -> int:
    return min(int(g * LEVELS + 1e-6), LEVELS - 1)
