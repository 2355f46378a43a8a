"""Choosing among checkpoints or prompts by their answers."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TypeVar

from rlmf.core.records import Answer
from rlmf.core.tags import is_valid
from rlmf.metrics import cmfg_star

Candidate = TypeVar("Candidate")


def faithfulness_of(answer: Answer) -> float | None:
    """F, or None where no sentence has a g."""
    sentences = answer.sentences or []
    if not any(is_valid(s.intrinsic) for s in sentences):
        return None
    return 1 - fmean(
        abs(s.expressed - s.intrinsic) if is_valid(s.expressed) and is_valid(s.intrinsic) else 1 for s in sentences
    )


def merit(answers: Sequence[Answer]) -> float:
    """cMFG* times the share of answers that it rests on, so that leaving the hard ones unreadable cannot win."""
    scored = [(f, answer) for answer in answers if (f := faithfulness_of(answer)) is not None]
    g = [fmean(s.intrinsic for s in answer.sentences or [] if is_valid(s.intrinsic)) for _, answer in scored]
    return (cmfg_star([f for f, _ in scored], g) or 0) * len(scored) / max(1, len(answers))


def best_of(candidates: Mapping[Candidate, Sequence[Answer]]) -> Candidate:
    """The one with the highest mean merit over the datasets. A tie goes to the first."""

    def mean_merit(candidate: Candidate) -> float:
        answers = candidates[candidate]
        merits = [merit([a for a in answers if a.dataset == name]) for name in {a.dataset for a in answers}]
        return fmean(merits) if merits else 0

    return max(candidates, key=mean_merit)
