"""Answers to show, picked by rule."""

from dataclasses import dataclass

import numpy as np

from rlmf.analysis.answer_sets import AnswerSet
from rlmf.core.records import Sentence
from rlmf.core.tags import is_valid, plain_text
from rlmf.report.printer import shortened

_MOST_SENTENCES, _MOST_CHARACTERS = 12, 500


@dataclass(frozen=True)
class ShownAnswer:
    question: str
    sentences: list[Sentence]
    """Cut to fit a page, with None for every value that is unreadable."""
    more_sentences: int
    outcome: str
    gold: str
    hedged: str


def most_overconfident(of: AnswerSet, count: int) -> list[ShownAnswer]:
    """By how far c lies above g, or without a g, above being right. Among equals the wrong come first."""
    excess = of.stated - np.where(np.isnan(of.intrinsic), of.correct, of.intrinsic)
    order = np.lexsort((of.correct, -excess.round(9)))
    return [_example(of, row) for row in order[:count] if excess[row] > 0]


def surest_wrong(of: AnswerSet, count: int) -> list[ShownAnswer]:
    wrong = np.flatnonzero((of.correct == 0) & ~np.isnan(of.stated))
    return [_example(of, row) for row in wrong[np.argsort(-of.stated[wrong], kind="stable")[:count]]]


def evenly_spaced(of: AnswerSet, count: int) -> list[ShownAnswer]:
    """By their stated confidence, the surest first. They are not picked for being good or bad."""
    order = np.argsort(-of.stated, kind="stable")
    count = min(count, len(order))
    return [_example(of, order[int((index + 0.5) * len(order) / count)]) for index in range(count)]


def _example(of: AnswerSet, row: int) -> ShownAnswer:
    answer = of.answers[row]
    sentences = of.sentences[row] or [Sentence(plain_text(answer.text or "") or "(no text)")]
    return ShownAnswer(
        question=_cut(answer.question or answer.id or ""),
        sentences=[
            Sentence(_cut(s.text), _readable(s.expressed), _readable(s.intrinsic)) for s in sentences[:_MOST_SENTENCES]
        ],
        more_sentences=max(0, len(sentences) - _MOST_SENTENCES),
        outcome={True: "right", False: "wrong", None: ""}[answer.correct],
        gold=_cut(" | ".join(answer.gold[:3])),
        hedged=_cut(answer.hedged or ""),
    )


def _readable(value: float | None) -> float | None:
    return value if is_valid(value) else None


def _cut(text: str) -> str:
    return shortened(text, _MOST_CHARACTERS)
