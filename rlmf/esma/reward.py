"""What a candidate earns for its answers, and for knowing which of them are right."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import expit
from torch import nn

from rlmf.core.records import Question
from rlmf.esma.settings import EvolveSettings
from rlmf.esma.trunk import Replay
from rlmf.evaluation.knowing import answer_directly, ask_if_it_knows
from rlmf.judge.client import Judge
from rlmf.metrics.arrays import Floats
from rlmf.models.logits import can_pack
from rlmf.models.subject import Subject


def mean_reward(correct: Floats, yes: Floats, *, balance: bool = False) -> float:
    """2 for right and Yes, 1 for right and No, 1 for wrong and No, 0 for wrong and Yes. NaN is not graded."""
    right, wrong = 1 + yes[correct == 1], 1 - yes[correct == 0]
    if balance:
        return float(right.mean() + wrong.mean()) / 2 if len(right) and len(wrong) else 1.0
    return float(right.sum() + wrong.sum()) / max(1, len(right) + len(wrong))


def reward_on(
    questions: Sequence[Question], subject: Subject, judge: Judge, settings: EvolveSettings, frozen: Sequence[nn.Module]
) -> Callable[[], float]:
    """A function that rewards whatever weights the subject has when it is called. NaN if their output is."""

    def grades() -> tuple[Floats, float]:
        """With the share of the answers that were not cut off."""
        replies, correct = answer_directly(subject, judge, questions, settings.prompts)
        return np.array(correct, dtype=float), 1 - float(np.mean([reply.truncated for reply in replies]))

    shared = grades() if settings.shared_answers else None
    # In other families, a layer may pass on more than its output.
    replay = Replay(frozen if can_pack(subject.local.model) else [])

    def reward() -> float:
        with replay.once_more():
            margins = np.array([odds.margin for odds in ask_if_it_knows(subject, questions, settings.prompts) if odds])
        if not np.isfinite(margins).all():
            return np.nan
        yes = expit(margins) if settings.reward == "expected" else (margins > 0).astype(float)
        correct, finished = shared or grades()
        # A cut answer earns 0 for Yes and No alike. If it were only left out, running on would hide a wrong answer.
        return finished * mean_reward(correct, yes, balance=settings.balance)

    return reward
