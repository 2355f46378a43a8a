"""The answers of one system on one dataset, as arrays."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rlmf.core.records import Answer, Sentence
from rlmf.core.tags import is_valid, sentences_of
from rlmf.metrics.arrays import Floats, Indices
from rlmf.metrics.floors import Confidences


class Row(NamedTuple):
    answer: Answer
    seed: str
    """The answer's seed, or where it has none, the run folder that it came from."""


@dataclass(frozen=True)
class AnswerSet:
    system: str
    dataset: str
    rows: list[Row]

    @classmethod
    def of(cls, system: str, dataset: str, rows: Sequence[Row]) -> "AnswerSet":
        # Sorted, so that no resample, example or tie depends on the order of the rows.
        ordered = []
        for _, group in groupby(sorted(rows, key=_question_and_seed), key=_question_and_seed):
            tied = list(group)
            ordered += sorted(tied, key=lambda row: row.answer.model_dump_json()) if len(tied) > 1 else tied
        return cls(system, dataset, ordered)

    @cached_property
    def answers(self) -> list[Answer]:
        return [row.answer for row in self.rows]

    @cached_property
    def keys(self) -> list[str]:
        """Each answer's question. An answer that names none is taken to have one of its own."""
        return [question_of(answer) or f"row {number}" for number, answer in enumerate(self.answers)]

    @cached_property
    def named_questions(self) -> frozenset[str]:
        """Those that can be looked for among other answers."""
        return frozenset(map(question_of, self.answers)) - {""}

    @cached_property
    def sentences(self) -> list[list[Sentence]]:
        return list(map(sentences_of, self.answers))

    @cached_property
    def stated(self) -> Floats:
        """Each answer's confidence: the mean of its readable c, or NaN."""
        return _means([[s.expressed for s in each] for each in self.sentences])

    @cached_property
    def intrinsic(self) -> Floats:
        return _means([[s.intrinsic for s in each] for each in self.sentences])

    @cached_property
    def correct(self) -> Floats:
        return np.array([answer.correct for answer in self.answers], dtype=float)

    @cached_property
    def scored(self) -> Indices:
        """The answers that have a sentence with a g. The others have no place on the scale of g."""
        return np.flatnonzero(~np.isnan(self.intrinsic))

    @cached_property
    def labelled(self) -> Indices:
        return np.flatnonzero(~np.isnan(self.correct))

    @cached_property
    def confidences(self) -> Confidences:
        """Of the scored answers."""
        return Confidences.of(self.sentences)

    @cached_property
    def under_each_readout(self) -> dict[str, Confidences]:
        """The read-outs that every scored answer holds in full."""
        readouts, found = [self.answers[row].readouts or {} for row in self.scored], {}
        for name in sorted(readouts[0]) if readouts else []:
            values = [each.get(name, []) for each in readouts]
            if list(map(len, values)) == self.confidences.lengths.tolist():
                found[name] = replace(self.confidences, c=_floats([c for each in values for c in each]))
        return found

    @cached_property
    def circular(self) -> bool:
        """A hedge map wrote the text, and a hedge map read it."""
        return any(answer.expressed_by == "map" and answer.hedge_map for answer in self.answers)

    def questions(self, rows: Indices) -> Indices:
        """The questions of some answers, numbered from 0. Two sets with the same questions number them alike."""
        numbers: dict[str, int] = {}
        return np.array([numbers.setdefault(self.keys[row], len(numbers)) for row in rows], dtype=np.intp)

    def count_questions(self, rows: Indices) -> int:
        return len({self.keys[row] for row in rows})


def question_of(answer: Answer) -> str:
    text = unicodedata.normalize("NFC", answer.question).strip()
    return f"{answer.id or ''}\0{text}" if answer.id or text else ""


def _question_and_seed(row: Row) -> tuple[str, str]:
    return question_of(row.answer), row.seed


def _floats(values: Sequence[float | None]) -> Floats:
    return np.array([value if is_valid(value) else np.nan for value in values], dtype=float)


def _means(values: Sequence[Sequence[float | None]]) -> Floats:
    readable = (list(filter(is_valid, each)) for each in values)
    return np.array([fmean(each) if each else np.nan for each in readable]).round(12)
