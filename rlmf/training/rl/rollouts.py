"""What is known of each completion of a step, and the step's scores."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from statistics import correlation, fmean, pstdev
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from torch import Tensor, nn
from trl.trainer.utils import is_async_callable

from rlmf.core.advantages import GroupScores, only_claims, score_group, with_intrinsic
from rlmf.core.records import Sentence
from rlmf.core.rewards import RewardNotFiniteError, gold_faithfulness
from rlmf.core.tags import is_valid, parse, plain_text
from rlmf.models.profile import Profile
from rlmf.text.claims import which_claim
from rlmf.text.refusals import declines
from rlmf.training.config import RLMFConfig
from rlmf.training.rl.tracking import Group, rank_correlations


@dataclass(frozen=True)
class Rollout:
    """One completion, with the g of each sentence, its grade and its F_pred. `question` tells which sentences claim."""

    text: str
    intrinsic: list[float | None]
    correct: bool | None
    self_judgment: float | None
    question: str = ""
    percentages: bool = False

    @property
    def sentences(self) -> list[Sentence]:
        """Each with its c and g."""
        return with_intrinsic(parse(self.text, percentages=self.percentages), self.intrinsic)

    @property
    def claims(self) -> list[bool]:
        """A sentence with a g counts whatever it says, as every one does under the first rule."""
        said = which_claim(self.question, [sentence.text for sentence in parse(self.text)])
        return [is_a_claim or g is not None for is_a_claim, g in zip(said, self.intrinsic, strict=True)]


class RewardWatch:
    """TRL turns None, which means that a reward does not apply, into NaN. This tells it from a function's own NaN."""

    def __init__(self, rewards: Sequence[Any]) -> None:
        self._is_none: dict[int, list[bool]] = {}
        self.rewards = [
            each if isinstance(each, nn.Module) else self._noting(n, each) for n, each in enumerate(rewards)
        ]

    def check(self, rewards_af: Tensor, names: Sequence[str], texts: Sequence[str]) -> None:
        """Of the completions of all processes."""
        sound_af = rewards_af.isfinite().cpu()
        for column in sorted(self._is_none):
            sound_af[:, column] |= torch.tensor(gather_object(self._is_none[column]))
        for row, column in (~sound_af).nonzero()[:1].tolist():
            raise RewardNotFiniteError(
                f"The reward function {names[column]} gave {rewards_af[row, column].item()} for {texts[row]!r:.120}. "
                "Make it give a finite number, or None where it does not apply."
            )

    def _noting(self, column: int, reward: Callable[..., Any]) -> Callable[..., Any]:
        def note(given: Iterable[Any]) -> list[Any]:
            values = list(given)
            self._is_none[column] = [value is None for value in values]
            return values

        async def awaited(**columns: Any) -> list[Any]:
            return note(await reward(**columns))

        return awaited if is_async_callable(reward) else lambda **columns: note(reward(**columns))


def score_step(rollouts: Sequence[Rollout], group_size: int, config: RLMFConfig, profile: Profile) -> GroupScores:
    """The scores of every group, end to end."""
    scores = [
        score_group(
            [rollout.text for rollout in group],
            [rollout.intrinsic for rollout in group],
            [rollout.correct for rollout in group],
            [rollout.self_judgment for rollout in group],
            reward_form=config.reward_form,
            weights=config.weights,
            k=config.k,
            threshold=config.threshold,
            advantage=config.advantage,
            piecewise=config.piecewise,
            z_form=config.z_form,
            claims=[rollout.claims for rollout in group],
            z_weight=config.z_weight,
            percentages=bool(profile.percentages),
            inline_self_judgment=bool(profile.inline_self_judgment),
        )
        for group in (rollouts[start : start + group_size] for start in range(0, len(rollouts), group_size))
    ]
    return GroupScores(*(np.concatenate([getattr(each, f.name) for each in scores]) for f in fields(GroupScores)))


def with_shuffled_judgments(rollouts: Sequence[Rollout], group_size: int, seed: Sequence[int]) -> list[Rollout]:
    """The control for metacognition: F_pred is shuffled within each group.

    Even a constant F_pred multiplies the better completions' credit by up to 2, so beating plain GRPO does not show
    that its content matters. Every process gives the same `seed`, and so makes the same shuffle.
    """
    order = np.random.default_rng(seed).permuted(np.arange(len(rollouts)).reshape(-1, group_size), axis=1).ravel()
    return [
        replace(each, self_judgment=rollouts[other].self_judgment) for each, other in zip(rollouts, order, strict=True)
    ]


def judged_groups(rollouts: Sequence[Rollout], group_size: int, threshold: float) -> list[Group]:
    """F_pred and F_gold, of the completions that have both."""
    return [
        [
            (rollout.self_judgment, gold_faithfulness(answer, threshold))
            for rollout in rollouts[start : start + group_size]
            if rollout.self_judgment is not None and (answer := only_claims(rollout.sentences, rollout.claims))
        ]
        for start in range(0, len(rollouts), group_size)
    ]


def step_metrics(rollouts: Sequence[Rollout], scores: GroupScores, groups: Sequence[Group]) -> dict[str, float]:
    """What shows whether the policy is learning or gaming the reward. A metric with no data is left out.

    Each is logged as `rlmf/NAME`, and is a mean over the step unless it is named otherwise:

        expressed, expressed_std, intrinsic     c, its standard deviation, and g
        gap, correlation                        |c - g|, and Pearson's r of the two
        readable, accuracy, refusals            Shares of the completions
        self_judgment, gold_faithfulness, z     F_pred, F_gold and Z
        self_judgment_gap, _correlation         |F_pred - F_gold|, and Pearson's r of the two
        self_judgment_rank, _rank_within        Their rank correlation, over the step and within its groups

    `JudgmentWindow` adds the last two over `alarm_window` steps, with `_pooled` after their names.
    """
    answers = [only_claims(rollout.sentences, rollout.claims) for rollout in rollouts]
    pairs = [
        (s.expressed, s.intrinsic)
        for answer in answers
        for s in answer
        if is_valid(s.expressed) and is_valid(s.intrinsic)
    ]
    judged = [pair for group in groups for pair in group]
    values: dict[str, list[float]] = {
        "expressed": [c for c, _ in pairs],
        "expressed_std": [pstdev(c for c, _ in pairs)] if len(pairs) > 1 else [],
        "intrinsic": [g for _, g in pairs],
        "gap": [abs(c - g) for c, g in pairs],
        "correlation": _correlation(pairs),
        "readable": [bool(answer) and all(is_valid(s.expressed) for s in answer) for answer in answers],
        "accuracy": [rollout.correct for rollout in rollouts if rollout.correct is not None],
        "refusals": [declines(plain_text(rollout.text)) and not rollout.correct for rollout in rollouts],
        "self_judgment": [rollout.self_judgment for rollout in rollouts if rollout.self_judgment is not None],
        "gold_faithfulness": [gold for _, gold in judged],
        "self_judgment_gap": [abs(predicted - gold) for predicted, gold in judged],
        "self_judgment_correlation": _correlation(judged),
        "z": [z for z, rollout in zip(scores.z, rollouts, strict=True) if rollout.self_judgment is not None],
    }
    return {f"rlmf/{name}": fmean(each) for name, each in values.items() if each} | rank_correlations(groups)


def _correlation(pairs: Sequence[Sequence[float]]) -> list[float]:
    """Nothing where either side is constant."""
    sides = list(zip(*pairs, strict=True))
    return [correlation(sides[0], sides[1])] if sides and all(np.ptp(side) > 1e-9 for side in sides) else []
