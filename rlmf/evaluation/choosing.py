"""Choosing among checkpoints or prompts by their answers."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TypeVar

from rlmf.core.records import Answer
from rlmf.metrics.faithfulness import Confidences

Candidate = TypeVar("Candidate")

# What the best constant scores where g runs from 0 to 1.
_USUAL_FLOOR = 0.75


def faithfulness_of(answer: Answer) -> float | None:
    """F, or None where no sentence has a g."""
    scores = Confidences.of([answer.sentences or []])
    return float(scores.faithfulness()[0]) if scores else None


def merit(answers: Sequence[Answer]) -> float:
    """cMFG* times the share of answers that it rests on, so that leaving the hard ones unreadable cannot win.

    Where g has collapsed, even a constant scores well. What that adds is taken off.
    """
    if not (scores := Confidences.of(answer.sentences or [] for answer in answers)):
        return 0
    return (scores.cmfg_star() - max(0, scores.constant_floor() - _USUAL_FLOOR)) * len(scores) / len(answers)


def best_of(candidates: Mapping[Candidate, Sequence[Answer]]) -> Candidate:
    """The one with the highest mean merit over the datasets. A tie goes to the first."""

    def mean_merit(candidate: Candidate) -> float:
        answers = candidates[candidate]
        merits = [merit([a for a in answers if a.dataset == name]) for name in {a.dataset for a in answers}]
        return fmean(merits) if merits else 0

    return max(candidates, key=mean_merit)
