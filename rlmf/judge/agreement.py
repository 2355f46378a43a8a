"""Intrinsic confidence: how often the other answers agree with a sentence."""

from collections.abc import Sequence
from functools import cache
from statistics import fmean
from typing import NamedTuple, TypeVar

from rlmf.judge.client import Judge
from rlmf.judge.evidence import Evidence, Sample, statements_of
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
    """g for each sentence. None for one that claims nothing, or has no verdict. An empty sample is no sample."""
    comparisons = [each._replace(samples=[s for s in each.samples if s.strip()][:max_samples]) for each in comparisons]
    return [list(map(_mean, answer)) for answer in credits(judge, comparisons, soft=soft)]


def credits(judge: Judge, comparisons: Sequence[Comparison], *, soft: bool = False) -> list[list[list[float | None]]]:
    """By answer, sentence and sample: how far the sample supports the sentence. None where a verdict is unreadable."""
    sample_of = cache(Sample)

    def evidence(question: str, sentences: Sequence[str], samples: Sequence[str]) -> list[list[Evidence]]:
        claims = statements_of(question, sentences) if samples else [None for _ in sentences]
        is_one = sum(map(bool, claims)) == 1
        return [
            [
                Evidence(Claim(question, sample, claim.written if is_one else claim.text))
                if judge.settings.is_chat
                else sample_of(question, sample).evidence_for(claim, is_the_whole_answer=is_one)
                for sample in samples
            ]
            if claim
            else []
            for claim in claims
        ]

    found = [evidence(*each) for each in comparisons]
    heard = iter(judge.verdicts([each.pair for answer in found for row in answer for each in row if each.pair]))
    return [
        [[each.credit(next(heard) if each.pair else None, soft=soft) for each in row] for row in answer]
        for answer in found
    ]


def _mean(credits: Sequence[float | None]) -> float | None:
    readable = [each for each in credits if each is not None]
    return fmean(readable) if readable else None


def others(group: Sequence[Item], index: int) -> list[Item]:
    """A completion is never its own sample, though an identical other one is.

    They start from its neighbour, so that under a cap every completion serves as a sample equally often.
    """
    return [*group[index + 1 :], *group[:index]]
