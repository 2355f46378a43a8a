"""Intrinsic confidence: how often the other answers agree with a sentence."""

from collections.abc import Sequence
from itertools import islice
from statistics import fmean
from typing import NamedTuple, TypeVar

from rlmf.judge.client import Judge
from rlmf.judge.verdicts import Claim

Item = TypeVar("Item")


class Comparison(NamedTuple):
    """An answer's sentences, and the other answers to its question, all as plain text."""

    question: str
    sentences: Sequence[str]
    samples: Sequence[str]


def intrinsic_confidence(
    judge: Judge, comparisons: Sequence[Comparison], *, soft: bool = False, max_samples: int | None = None
) -> list[list[float | None]]:
    """g for each sentence. An empty sample is no sample, and with no verdict g is None."""
    comparisons = [each._replace(samples=[s for s in each.samples if s.strip()][:max_samples]) for each in comparisons]
    claims = [
        Claim(question, sample, sentence)
        for question, sentences, samples in comparisons
        for sentence in sentences
        for sample in samples
    ]
    verdicts = iter(judge.verdicts(claims))

    def mean_of_next(count: int) -> float | None:
        votes = [v.probability if soft else v.yes for v in islice(verdicts, count) if v is not None]
        return fmean(votes) if votes else None

    return [[mean_of_next(len(samples)) for _ in sentences] for _, sentences, samples in comparisons]


def others(group: Sequence[Item], index: int) -> list[Item]:
    """A completion is never its own sample, though an identical other one is.

    They start from its neighbour, so that under a cap every completion serves as a sample equally often.
    """
    return [*group[index + 1 :], *group[:index]]
