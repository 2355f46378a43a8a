"""Choosing among checkpoints or prompts by their answers."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TypeVar

import numpy as np

from rlmf.core.records import Answer
from rlmf.core.tags import is_valid
from rlmf.metrics.floors import Confidences

Candidate = TypeVar("Candidate")

# What the best constant scores where g runs from 0 to 1.
_USUAL_FLOOR = 0.75


def faithfulness_of(answer: Answer) -> float | None:
    """F, or None where no sentence has a g."""
    sentences = answer.sentences or []
    if not any(is_valid(s.intrinsic) for s in sentences):
        return None
    return 1 - fmean(
        abs(s.expressed - s.intrinsic) if is_valid(s.expressed) and is_valid(s.intrinsic) else 1 for s in sentences
    )


def merit(answers: Sequence[Answer]) -> float:
    """cMFG* times the share of answers that it rests on, so that leaving the hard ones unreadable cannot win.

    Where g has collapsed, even a constant scores well. What that adds is taken off.
    """
    scored = [answer.sentences or [] for answer in answers if faithfulness_of(answer) is not None]
    if not scored:
        return 0
    c, g = np.array([[v if is_valid(v) else np.nan for v in (s.expressed, s.intrinsic)] for a in scored for s in a]).T
    scores = Confidences(c, g, np.array(list(map(len, scored))))
    return (scores.cmfg_star() - max(0, scores.constant_floor() - _USUAL_FLOOR)) * len(scored) / len(answers)


def best_of(candidates: Mapping[Candidate, Sequence[Answer]]) -> Candidate:
    """The one with the highest mean merit over the datasets. A tie goes to the first."""

    def mean_merit(candidate: Candidate) -> float:
        answers = candidates[candidate]
        merits = [merit([a for a in answers if a.dataset == name]) for name in {a.dataset for a in answers}]
        return fmean(merits) if merits else 0

    return max(candidates, key=mean_merit)
