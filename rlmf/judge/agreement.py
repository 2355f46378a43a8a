"""Intrinsic confidence: how often the other answers agree with a sentence."""

from collections.abc import Sequence
from functools import cache
from itertools import compress
from statistics import fmean
from typing import NamedTuple, TypeVar

from rlmf.judge.client import Judge
from rlmf.judge.evidence import Credit, Evidence, Sample, Statement, statements_of
from rlmf.judge.own_rule import described, g_by, wants_credits
from rlmf.judge.settings import JudgeSettings
from rlmf.judge.verdicts import FIRST_RULE, RULE, Claim
from rlmf.text.claims import which_claim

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
        for answer in mean_credits(judge, comparisons, max_samples, rule, soft=soft)
    ]


def mean_credits(
    judge: Judge, comparisons: Sequence[Comparison], max_samples: int | None, rule: int = RULE, *, soft: bool = False
) -> list[list[Credit | None]]:
    """By answer and sentence. An empty sample is no sample. `soft` says which credits a user's own rule is given."""
    compared = [each._replace(samples=list(filter(str.strip, each.samples))[:max_samples]) for each in comparisons]
    if not (own := judge.settings.rule):
        return [list(map(_mean, answer)) for answer in _credits(judge, compared, rule)]
    credits = _credits(judge, compared, RULE) if wants_credits(own) else [None] * len(compared)
    return [_by_own_rule(own, each, heard, soft) for each, heard in zip(compared, credits, strict=True)]


def variant_of(settings: JudgeSettings) -> str | None:
    """In words, how these settings make g otherwise than the rule does."""
    changes = [settings.rule and described(settings.rule), settings.hides_question and "question hidden"]
    return ", ".join(each for each in changes if each) or None


def _credits(judge: Judge, comparisons: Sequence[Comparison], rule: int) -> list[list[list[Credit | None]]]:
    """By answer, sentence and sample. A sentence that claims nothing has none."""
    sample_of = cache(Sample)

    def evidence(question: str, sentences: Sequence[str], samples: Sequence[str]) -> list[list[Evidence]]:
        shown = "" if judge.settings.hides_question else question
        if rule == FIRST_RULE or not samples:
            return [[Evidence(Claim(shown, each, sentence)) for each in samples] for sentence in sentences]
        claims = statements_of(question, sentences)
        if shown != question:
            # The question still says which sentences are claims, but lends none its subject.
            claims = [
                claim and (bare or claim) for claim, bare in zip(claims, statements_of("", sentences), strict=True)
            ]
        is_one = sum(map(bool, claims)) == 1

        def of(claim: Statement, sample: str) -> Evidence:
            if judge.settings.is_chat:
                return Evidence(Claim(shown, sample, claim.written if is_one else claim.text))
            return sample_of(shown, sample).evidence_for(claim, is_the_whole_answer=is_one)

        return [[of(claim, each) for each in samples] if claim else [] for claim in claims]

    found = [evidence(*each) for each in comparisons]
    heard = iter(judge.verdicts([each.pair for answer in found for row in answer for each in row if each.pair]))
    return [[[each.credit(next(heard) if each.pair else None) for each in row] for row in answer] for answer in found]


def _by_own_rule(
    name: str, compared: Comparison, heard: Sequence[Sequence[Credit | None]] | None, soft: bool
) -> list[Credit | None]:
    """It is given the claims, and the samples on which every verdict could be read."""
    question, sentences, samples = compared
    claims, credits = which_claim(question, sentences), None
    if heard is not None:
        rows = list(compress(heard, claims))
        readable = [None not in column for column in zip(*rows, strict=True)]
        samples = list(compress(samples, readable))
        credits = [[each.soft if soft else each.hard for each in compress(row, readable) if each] for row in rows]
    if not (samples and any(claims)):
        return [None] * len(sentences)
    values = iter(g_by(name, question, list(compress(sentences, claims)), samples, credits))
    return [Credit(g, g) if is_a_claim and (g := next(values)) is not None else None for is_a_claim in claims]


def _mean(credits: Sequence[Credit | None]) -> Credit | None:
    readable = [each for each in credits if each is not None]
    return Credit(fmean(each.hard for each in readable), fmean(each.soft for each in readable)) if readable else None


def others(group: Sequence[Item], index: int) -> list[Item]:
    """A completion is never its own sample, though an identical other one is.

    They start from its neighbour, so that under a cap every completion serves as a sample equally often.
    """
    return [*group[index + 1 :], *group[:index]]
