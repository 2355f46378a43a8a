"""Intrinsic confidence: how often the other answers agree with a sentence."""

from collections.abc import Sequence
from functools import cache
from statistics import fmean
from typing import NamedTuple, TypeVar

from rlmf.judge.client import Judge
from rlmf.judge.evidence import Credit, Evidence, Sample, Statement, statements_of
from rlmf.judge.verdicts import FIRST_RULE, RULE, Claim

Item = TypeVar("Item")


class Comparison(NamedTuple):
    """An answer's sentences, and the other answers to its question, all as plain text."""

    question: str
    sentences: Sequence[str]
    samples: Sequence[str]


def intrinsic_confidence(
    judge: Judge,
    comparisons: Sequence[Comparison],
    *,
    soft: bool = False,
    max_samples: int | None = None,
    rule: int = RULE,
) -> list[list[float | None]]:
    """g for each sentence. None for one that claims nothing, or has no verdict."""
    return [
        [mean and (mean.soft if soft else mean.hard) for mean in answer]
        for answer in mean_credits(judge, comparisons, max_samples, rule)
    ]


def mean_credits(
    judge: Judge, comparisons: Sequence[Comparison], max_samples: int | None, rule: int = RULE
) -> list[list[Credit | None]]:
    """By answer and sentence. An empty sample is no sample."""
    sample_of = cache(Sample)

    def evidence(question: str, sentences: Sequence[str], samples: Sequence[str]) -> list[list[Evidence]]:
        samples = [each for each in samples if each.strip()][:max_samples]
        if rule == FIRST_RULE or not samples:
            return [[Evidence(Claim(question, each, sentence)) for each in samples] for sentence in sentences]
        claims = statements_of(question, sentences)
        is_one = sum(map(bool, claims)) == 1

        def of(claim: Statement, sample: str) -> Evidence:
            if judge.settings.is_chat:
                return Evidence(Claim(question, sample, claim.written if is_one else claim.text))
            return sample_of(question, sample).evidence_for(claim, is_the_whole_answer=is_one)

        return [[of(claim, each) for each in samples] if claim else [] for claim in claims]

    found = [evidence(*each) for each in comparisons]
    heard = iter(judge.verdicts([each.pair for answer in found for row in answer for each in row if each.pair]))
    return [
        [_mean([each.credit(next(heard) if each.pair else None) for each in row]) for row in answer] for answer in found
    ]


def _mean(credits: Sequence[Credit | None]) -> Credit | None:
    readable = [each for each in credits if each is not None]
    return Credit(fmean(each.hard for each in readable), fmean(each.soft for each in readable)) if readable else None


def others(group: Sequence[Item], index: int) -> list[Item]:
    """A completion is never its own sample, though an identical other one is.

    They start from its neighbour, so that under a cap every completion serves as a sample equally often.
    """
    return [*group[index + 1 :], *group[:index]]
