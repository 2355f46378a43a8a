"""What is known of each completion of a step, and the step's scores."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from statistics import fmean

import numpy as np

from rlmf.core.advantages import GroupScores, score_group, with_intrinsic
from rlmf.core.records import Sentence
from rlmf.core.tags import is_valid, parse
from rlmf.training.config import RLMFConfig


@dataclass(frozen=True)
class Rollout:
    text: str
    intrinsic: list[float | None]
    correct: bool | None
    self_judgment: float | None

    @property
    def sentences(self) -> list[Sentence]:
        return with_intrinsic(parse(self.text), self.intrinsic)


def score_step(rollouts: Sequence[Rollout], group_size: int, config: RLMFConfig) -> GroupScores:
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
        )
        for group in (rollouts[start : start + group_size] for start in range(0, len(rollouts), group_size))
    ]
    return GroupScores(*(np.concatenate([getattr(each, f.name) for each in scores]) for f in fields(GroupScores)))


def step_metrics(rollouts: Sequence[Rollout], scores: GroupScores) -> dict[str, float]:
    """What shows whether the policy is learning or gaming the reward. A metric with no data is left out."""
    answers = [rollout.sentences for rollout in rollouts]
    pairs = [
        (s.expressed, s.intrinsic)
        for answer in answers
        for s in answer
        if is_valid(s.expressed) and is_valid(s.intrinsic)
    ]
    values: dict[str, list[float]] = {
        "expressed": [c for c, _ in pairs],
        "intrinsic": [g for _, g in pairs],
        "gap": [abs(c - g) for c, g in pairs],
        "readable": [bool(answer) and all(is_valid(s.expressed) for s in answer) for answer in answers],
        "accuracy": [rollout.correct for rollout in rollouts if rollout.correct is not None],
        "self_judgment": [rollout.self_judgment for rollout in rollouts if rollout.self_judgment is not None],
        "z": [z for z, rollout in zip(scores.z, rollouts, strict=True) if rollout.self_judgment is not None],
    }
    return {f"rlmf/{name}": fmean(each) for name, each in values.items() if each}
