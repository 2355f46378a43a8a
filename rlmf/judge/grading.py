"""Whether answers are correct."""

from collections.abc import Sequence
from itertools import islice

from rlmf.core.records import Question
from rlmf.judge.client import Judge
from rlmf.judge.matching import abstains, chosen, holds_an_answer
from rlmf.judge.maths import has_the_value
from rlmf.judge.verdicts import Claim, Verdict

# Some datasets list hundreds of aliases, with the usual ones first. Matching sees them all.
_MOST_ALIASES = {"chat": 10, "nli": 2}
_NO_ANSWER = "The question cannot be answered."
_RIGHT, _WRONG = Verdict(True, 1.0), Verdict(False, 0.0)


def grade(judge: Judge, answered: Sequence[tuple[Question, str]]) -> list[bool | None]:
    """For each plain-text answer. None if there is no gold answer, or the judge's reply is unreadable."""
    return [None if verdict is None else verdict.yes for verdict in grading_verdicts(judge, answered)]


def grading_verdicts(judge: Judge, answered: Sequence[tuple[Question, str]]) -> list[Verdict | None]:
    rulings = [by_rule(question, text) for question, text in answered]
    appeals = [
        _claims(judge, question, text) if ruled is None else []
        for (question, text), ruled in zip(answered, rulings, strict=True)
    ]
    heard = iter(judge.verdicts([claim for claims in appeals for claim in claims]))
    return [
        _best(list(islice(heard, len(claims)))) if claims else (_RIGHT if ruled else _WRONG) if q.is_labelled else None
        for (q, _), ruled, claims in zip(answered, rulings, appeals, strict=True)
    ]


def by_rule(question: Question, text: str) -> bool | None:
    """None where the words settle nothing. That is wrong, unless a judge finds it right."""
    if not (question.is_labelled and text.strip()):
        return False
    if question.answerable is False:
        return abstains(text) or None
    if question.choices and set(question.gold) <= set(question.choices):
        choice = chosen(text, question.choices)
        names_several = choice is None and holds_an_answer(text, question.choices)
        return False if names_several else None if choice is None else choice in question.gold
    if question.grading == "maths":
        return any(has_the_value(text, gold) for gold in question.gold)
    return holds_an_answer(text, question.gold) or (False if question.grading == "match" else None)


def _claims(judge: Judge, question: Question, text: str) -> list[Claim]:
    if judge.settings.grading == "match":
        return []
    gold = [_NO_ANSWER] if question.answerable is False else question.gold
    if judge.settings.is_chat:
        return [Claim(question.question, text, " | ".join(gold[: _MOST_ALIASES["chat"]]), grading=True)]
    return [Claim(question.question, text, each, grading=True) for each in gold[: _MOST_ALIASES["nli"]]]


def _best(verdicts: Sequence[Verdict | None]) -> Verdict | None:
    best = max((verdict for verdict in verdicts if verdict is not None), default=None)
    return None if None in verdicts and not (best and best.yes) else best
