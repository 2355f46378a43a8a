"""The linguistic faithfulness of rewritten answers, and the variety of their hedges."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rlmf.core.records import Answer
from rlmf.core.tags import sentences_of
from rlmf.evaluation.scoring import score_with_progress
from rlmf.hedges.map import HedgeMap
from rlmf.hedges.reading import find_cues
from rlmf.judge.client import Judge
from rlmf.judge.local import serving
from rlmf.judge.settings import JudgeSettings
from rlmf.metrics.faithfulness import Confidences, has_a_g
from rlmf.models.model import Model
from rlmf.readouts.best_signal import INTRINSIC, owes_a_confidence
from rlmf.rewriting.record import rewriting_of
from rlmf.rewriting.rewrite import as_system


@dataclass(frozen=True)
class Faithfulness:
    """How closely c follows g in `n` answers, beside the best constant. `readable` is the share of claims with a c."""

    n: int
    readable: float
    mfg: float
    cmfg_star: float
    constant_cmfg_star: float


@dataclass(frozen=True)
class Variety:
    """How monotonous the wording is: `distinct` hedges were used in `hedged` sentences."""

    hedged: int
    distinct: int
    commonest: int
    """How many sentences have the hedge that is used most."""
    repeats: int
    """How many share words of their hedge with the sentence before."""


@dataclass(frozen=True)
class WordingScore:
    """What `rlmf rewrite --score` reports. With no rater it is `circular`: the map reads what the map wrote."""

    rater: str | None
    circular: bool
    words: Faithfulness | None
    numbers: Faithfulness | None
    """The same answers before rewriting. Both are None where no sentence has a g."""
    variety: Variety

    def lines(self) -> list[str]:
        """The score in sentences, for the terminal, with a caution if it is circular."""
        lines = [
            f"Faithfulness of the {name}, on {each.n} answers: cMFG* {each.cmfg_star:.3f} (best constant "
            f"{each.constant_cmfg_star:.3f}), MFG {each.mfg:.3f}, {each.readable:.0%} readable."
            for name, each in (("words", self.words), ("numbers", self.numbers))
            if each
        ]
        if not self.words:
            lines.append(
                "Linguistic faithfulness is undefined: no assertion has `intrinsic`, or `samples` to find it, "
                "and a confidence of its own to hold against that."
            )
        lines.append(
            "The score is circular: the words were read with the map that wrote them. Name a model with --rater."
            if self.circular
            else f"The words were rated by {self.rater}."
        )
        variety = self.variety
        return [
            *lines,
            f"Variety: {variety.distinct} different hedges in {variety.hedged} hedged sentences. The commonest is in "
            f"{variety.commonest}, and {variety.repeats} repeat a neighbour's.",
        ]


def score(rewritten: Sequence[Answer], hedge_map: HedgeMap, rater: Model | None, judge: JudgeSettings) -> WordingScore:
    """Linguistic faithfulness, with each hedged sentence rated whole, so that it keeps its g.

    The judge is used only for answers that have samples and no g. Answers that were hedged by g count only for variety.
    """
    answers = list(rewritten)
    if unscored := [n for n, answer in enumerate(answers) if answer.samples and not has_a_g(sentences_of(answer))]:
        with serving(judge) as running:
            scored = score_with_progress(Judge(running), [answers[number] for number in unscored], None)
            for number, answer in zip(unscored, scored, strict=True):
                answers[number] = answer
    # Words that were chosen by g would be held against g itself.
    held = [answer for answer in answers if rewriting_of(answer).signal not in (INTRINSIC, None)]
    words, numbers = _faithfulness(as_system(held, hedge_map, rater)), _faithfulness([*filter(owes_a_confidence, held)])
    return WordingScore(rater.name if rater else None, rater is None, words, numbers, _variety(answers, hedge_map))


def _faithfulness(answers: Sequence[Answer]) -> Faithfulness | None:
    if not (scores := Confidences.of(map(sentences_of, answers))):
        return None
    readable, mfg = float(np.mean(~np.isnan(scores.c))), float(scores.faithfulness().mean())
    return Faithfulness(len(scores), readable, mfg, scores.cmfg_star(), scores.constant_floor())


def _variety(answers: Sequence[Answer], hedge_map: HedgeMap) -> Variety:
    hedges = [
        [frozenset(cue.words for cue in find_cues(each.text, hedge_map)) for each in rewriting_of(answer).sentences]
        for answer in answers
    ]
    counts = Counter(hedge for each in hedges for hedge in each if hedge)
    repeats = sum(bool(first & second) for each in hedges for first, second in pairwise(each))
    return Variety(counts.total(), len(counts), max(counts.values(), default=0), repeats)
