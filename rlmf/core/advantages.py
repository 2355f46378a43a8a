"""From one group of completions to its rewards and advantages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlmf.core import rewards
from rlmf.core.format_rewards import format_rewards
from rlmf.core.records import Sentence
from rlmf.core.rewards import TOLERANCE, Form, RewardNotFiniteError
from rlmf.core.tags import parse
from rlmf.support.errors import UserError, suggest
from rlmf.support.own import is_own, own_function

Floats = NDArray[np.float64]
Advantage = str | Callable[..., ArrayLike]
"""A name in ADVANTAGES, `module:function`, or a function.

That is given one group's `faithfulness` and `others`, both weighted, and `z`, by name. It returns the advantages.
"""

REWARDS = ("strict", "soft", "correctness_calibration", "faithfulness")
ADVANTAGES = ("mf", "mf_minus_mean", "mf_minus_mean_over_std", "grpo")


@dataclass(frozen=True)
class GroupScores:
    """One value per completion. The four rewards are unweighted, and Z is not centred."""

    strict: Floats
    soft: Floats
    correctness_calibration: Floats
    faithfulness: Floats
    z: Floats
    advantages: Floats
    faithfulness_term: Floats
    """The part of `advantages` that comes from faithfulness, after scaling by Z."""
    z_term: Floats
    """The part that comes from Z as a reward of its own."""


def score_group(
    texts: Sequence[str],
    intrinsic: Sequence[Sequence[float | None]],
    correct: Sequence[bool | None] | None,
    self_judgments: Sequence[float | None] | None,
    *,
    reward_form: Form = "quadratic",
    weights: Sequence[float] = (3, 3, 1, 12),
    k: float = 1.0,
    threshold: float = 0.1,
    advantage: Advantage = "mf",
    piecewise: bool = False,
    z_form: Form | None = None,
    claims: Sequence[Sequence[bool]] | None = None,
    z_weight: float = 0.0,
    percentages: bool = False,
    inline_self_judgment: bool = False,
) -> GroupScores:
    """Score the completions of one question, as the trainer does. docs/method.md has the formulas.

    Args:
        texts: The completions, with their tags.
        intrinsic: For each completion, one g for each sentence that `parse` finds in it.
        correct: Each completion's grade, or None for one that has none. It is None itself without a gold answer.
        self_judgments: Each completion's F_pred. A missing one gives Z = -1.
        reward_form: The faithfulness reward of a sentence, as for `faithfulness_reward`.
        weights: Of the strict, soft, correctness and faithfulness rewards.
        k: The offset of Z in the scale, max(0, k + Z).
        threshold: The largest gap between c and g that F_gold counts as faithful.
        advantage: `mf` is the paper's, and `grpo` leaves Z out. `mf_minus_mean` centres Z within the group, and
            `mf_minus_mean_over_std` standardises it. Your own is a function, or `module:function`.
        piecewise: Also scale the completions below the mean, by k + 1 - Z. Neither scale is then held above 0.
        z_form: The formula for Z, of (F_pred, F_gold). By default it follows `reward_form`.
        claims: Which parsed sentences claim something, by default all. The others count only for the format.
        z_weight: Adds this weight times Z, less its group mean, under any `advantage`. It counts for every completion,
            where the reference asks for a least faithfulness. Z also rises when an answer is predictably
            unfaithful, so keep this well under the weight of faithfulness.
        percentages: The texts were asked to write `85%` for 0.85.
        inline_self_judgment: The texts were asked to end with their F_pred.

    Returns:
        The rewards, Z and the advantage of each completion, in the order of `texts`.
    """
    advantage = resolve_advantage(advantage)
    correct = [None] * len(texts) if correct is None else correct
    self_judgments = [None] * len(texts) if self_judgments is None else self_judgments
    if not len(texts) == len(intrinsic) == len(correct) == len(self_judgments) > 0:
        raise UserError(
            "A group needs at least one text, and one intrinsic, correct and self_judgments entry for each."
        )
    answers = [
        with_intrinsic(parse(text, percentages=percentages), g) for text, g in zip(texts, intrinsic, strict=True)
    ]
    if claims is not None:
        answers = [only_claims(*each) for each in zip(answers, claims, strict=True)]
    z_form = z_form or rewards.default_z_form(reward_form)

    strict, soft = np.array(
        [format_rewards(text, percentages=percentages, inline_self_judgment=inline_self_judgment) for text in texts]
    ).T
    calibration = _calibration(answers, correct)
    faithfulness = np.array([rewards.faithfulness(answer, reward_form) for answer in answers])
    z = np.array(
        [rewards.metacognitive_score(a, f, threshold, z_form) for a, f in zip(answers, self_judgments, strict=True)]
    )

    w_strict, w_soft, w_calibration, w_faithfulness = weights
    others = w_strict * strict + w_soft * soft + w_calibration * calibration
    gain, z_term = centred(w_faithfulness * faithfulness), centred(z_weight * z)
    if callable(advantage):
        gain = _by_own(advantage, w_faithfulness * faithfulness, others, z) - centred(others)
    elif advantage != "grpo":
        gain = scale_by_metacognition(gain, _z_variant(z, advantage), k, piecewise)
    return GroupScores(strict, soft, calibration, faithfulness, z, centred(others) + gain + z_term, gain, z_term)


def resolve_advantage(advantage: Advantage) -> Advantage:
    """One of our names, or a function."""
    if callable(advantage) or advantage in ADVANTAGES:
        return advantage
    if is_own(advantage):
        return own_function("advantage", advantage)
    raise UserError(
        f"Unknown advantage '{advantage}'. {suggest(advantage, ADVANTAGES)} Your own is written module:function."
    )


def _by_own(advantage: Callable[..., ArrayLike], faithfulness: Floats, others: Floats, z: Floats) -> Floats:
    # Copies, since it may well work in place.
    given = np.asarray(advantage(faithfulness=faithfulness, others=others.copy(), z=z.copy()), dtype=float)
    if given.shape != z.shape or not np.isfinite(given).all():
        name = getattr(advantage, "__qualname__", advantage)
        raise RewardNotFiniteError(
            f"The advantage {name} gave {given.tolist()!r:.80} for {len(z)} completions. Make it give one finite "
            "number for each, also where their rewards are equal."
        )
    return given


def _calibration(answers: Sequence[Sequence[Sentence]], correct: Sequence[bool | None]) -> Floats:
    """A completion with no grade takes the mean of the others, so that it neither gains nor loses by it."""
    graded = np.array([y is not None for y in correct])
    earned = np.array([rewards.correctness_calibration(a, bool(y)) for a, y in zip(answers, correct, strict=True)])
    return np.where(graded, earned, earned[graded].mean() if graded.any() else 0.0)


def with_intrinsic(sentences: Sequence[Sentence], intrinsic: Sequence[float | None]) -> list[Sentence]:
    """The sentences, each with its g. Raises `UserError` unless there is one value for each."""
    if len(sentences) != len(intrinsic):
        raise UserError(f"A text has {len(sentences)} sentences and {len(intrinsic)} intrinsic values. Give one each.")
    return [replace(sentence, intrinsic=g) for sentence, g in zip(sentences, intrinsic, strict=True)]


def only_claims(sentences: Sequence[Sentence], claims: Sequence[bool]) -> list[Sentence]:
    """An answer with no claim at all is as one that cannot be read, so that saying nothing never pays."""
    kept = [sentence for sentence, is_a_claim in zip(sentences, claims, strict=True) if is_a_claim]
    return kept or [Sentence(sentence.text) for sentence in sentences]


def centred(values: Floats) -> Floats:
    """Values less their mean. Rounding error is no gain: equal values give exact zeros."""
    gain = values - values.mean()
    return np.where(np.abs(gain) < TOLERANCE, 0.0, gain)


def scale_by_metacognition(gain: Floats, z: Floats, k: float, piecewise: bool) -> Floats:
    """Give more credit to above-average completions that the model also judged well."""
    if piecewise:
        return np.where(gain > 0, gain * (k + z), gain * (k + 1 - z))
    return np.where(gain > 0, gain * np.maximum(0.0, k + z), gain)


def _z_variant(z: Floats, advantage: str) -> Floats:
    if advantage == "mf":
        return z
    if advantage == "mf_minus_mean" or len(z) == 1:
        return centred(z)
    return centred(z) / (z.std(ddof=1) + 1e-8)
