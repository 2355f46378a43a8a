"""What a candidate earns for its answers, and for knowing which of them are right."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import expit
from torch import nn

from rlmf.core.records import Question
from rlmf.evaluation.knowing import answer_directly, ask_if_it_knows
from rlmf.judge.client import Judge
from rlmf.metrics.arrays import Floats
from rlmf.models.logits import can_pack
from rlmf.models.subject import Subject
from rlmf.training.esma.settings import EvolveSettings
from rlmf.training.esma.trunk import Replay


def mean_reward(correct: Floats, yes: Floats, *, balance: bool = False) -> float:
    """2 for right and Yes, 1 for right and No, 1 for wrong and No, 0 for wrong and Yes. NaN is not graded."""
    right, wrong = 1 + yes[correct == 1], 1 - yes[correct == 0]
    if balance:
        return float(right.mean() + wrong.mean()) / 2 if len(right) and len(wrong) else 1.0
    return float(right.sum() + wrong.sum()) / max(1, len(right) + len(wrong))


def reward_on(
    questions: Sequence[Question], subject: Subject, judge: Judge, settings: EvolveSettings, frozen: Sequence[nn.Module]
) -> Callable[[], float]:
    """A function that rewards whatever weights the subject has when it is called."""

    def grades() -> Floats:
        return np.array(answer_directly(subject, judge, questions, settings.prompts)[1], dtype=float)

    shared = grades() if settings.shared_answers else None
    # In other families, a layer may pass on more than its output.
    replay = Replay(frozen if can_pack(subject.local.model) else [])

    def reward() -> float:
        with replay.once_more():
            margins = np.array([odds.margin for odds in ask_if_it_knows(subject, questions, settings.prompts) if odds])
        # Weights that overflow give NaN, which is no Yes.
        yes = np.nan_to_num(expit(margins)) if settings.reward == "expected" else (margins > 0).astype(float)
        return mean_reward(grades() if shared is None else shared, yes, balance=settings.balance)

    return reward
