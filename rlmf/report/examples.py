"""Answers to show, picked by rule."""

from dataclasses import dataclass

import numpy as np

from rlmf.analysis.answer_sets import AnswerSet
from rlmf.core.records import Sentence
from rlmf.core.tags import is_valid, plain_text
from rlmf.readouts.best_signal import CONFIDENCE, short_name
from rlmf.report.printer import shortened
from rlmf.text.counted import which_count

_MOST_SENTENCES, _MOST_CHARACTERS = 12, 500


@dataclass(frozen=True)
class ShownSentence:
    """A sentence of an example, as the page shades it and the terminal lists it."""

    text: str
    figures: dict[str, float]
    """By name, those that it has."""
    shade: float | None
    """The first of them, if that is its answer's best signal."""
    is_unreadable: bool
    """It is a claim, and lacks the confidence that it should have."""


@dataclass(frozen=True)
class ShownAnswer:
    """An example, with its texts cut to length. `outcome` is `right`, `wrong` or empty."""

    question: str
    sentences: list[ShownSentence]
    """Cut to fit a page. The weakest is always among them."""
    more_sentences: int
    p_correct: float | None
    outcome: str
    gold: str
    hedged: str


def most_overconfident(of: AnswerSet, count: int) -> list[ShownAnswer]:
    """By how far c lies above g, or without a g, above being right. Among equals the wrong come first."""
    excess = of.stated - np.where(np.isnan(of.intrinsic), of.correct, of.intrinsic)
    order = np.lexsort((of.correct, -excess.round(9)))
    return [_example(of, row) for row in order[:count] if excess[row] > 0]


def least_sure(of: AnswerSet, count: int) -> list[ShownAnswer]:
    """By their weakest claim. Those with no signal are passed over."""
    order = np.argsort(of.weakest, kind="stable")[:count]
    return [_example(of, row) for row in order if not np.isnan(of.weakest[row])]


def surest_wrong(of: AnswerSet, count: int) -> list[ShownAnswer]:
    """The wrong answers with the highest confidence, which a threshold is least able to stop."""
    wrong = np.flatnonzero(of.correct == 0)
    wrong = wrong[~np.isnan(of.confidence[wrong])]
    return [_example(of, row) for row in wrong[np.argsort(-of.confidence[wrong], kind="stable")[:count]]]


def evenly_spaced(of: AnswerSet, count: int) -> list[ShownAnswer]:
    """By their confidence, the surest first. They are not picked for being good or bad."""
    order = np.argsort(-of.confidence, kind="stable")
    count = min(count, len(order))
    return [_example(of, order[int((index + 0.5) * len(order) / count)]) for index in range(count)]


def _example(of: AnswerSet, row: int) -> ShownAnswer:
    answer, best = of.answers[row], of.best[row]
    sentences = of.sentences[row] or [Sentence(plain_text(answer.text or "") or "(no text)")]
    values = best.values if best and best.values else [None] * len(sentences)
    name = "c" if best is None or best.name == CONFIDENCE else short_name(best.name)
    shown = []
    for sentence, value, counts in zip(sentences, values, which_count(sentences, answer.question), strict=True):
        held = {name: value} | {"g": sentence.intrinsic, "grounded": sentence.grounded}
        figures = {key: figure for key, figure in held.items() if is_valid(figure)}
        shown.append(ShownSentence(_cut(sentence.text), figures, value, counts and value is None and not of.plain))
    kept = shown[:_MOST_SENTENCES]
    if best and best.weakest and (place := sentences.index(best.weakest) if of.sentences[row] else 0) >= len(kept):
        kept[-1] = shown[place]
    return ShownAnswer(
        question=_cut(answer.question or answer.id or ""),
        sentences=kept,
        more_sentences=len(shown) - len(kept),
        p_correct=answer.p_correct,
        outcome={True: "right", False: "wrong", None: ""}[answer.correct],
        gold=_cut(" | ".join(answer.gold[:3])),
        hedged=_cut(answer.hedged or ""),
    )


def _cut(text: str) -> str:
    return shortened(text, _MOST_CHARACTERS)
