"""The answers of one system on one dataset, as arrays."""

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, groupby
from operator import attrgetter
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from rlmf.core.records import Answer, Readouts, Sentence
from rlmf.core.tags import find_pairs, is_valid, read_number, sentences_of
from rlmf.data.splits import conversation_key
from rlmf.metrics.arrays import Floats, Indices
from rlmf.metrics.faithfulness import Confidences
from rlmf.readouts.best_signal import CONFIDENCE, P_CORRECT, BestSignal, best_signal, owes_a_confidence, stand_ins
from rlmf.readouts.p_correct import is_a_refusal
from rlmf.readouts.table import as_it_would_ship
from rlmf.support.own import is_own
from rlmf.text.counted import claims_among, which_count

MIXED = "mixed"
"""The signal of answers that do not all have the same best one."""
_TOPS = (10, 100)
_WORTH_A_WORD, _NO_ACCIDENT = 0.05, 0.2


@dataclass(frozen=True)
class OtherScale:
    """Confidences that were written on another scale than 0 to 1."""

    advice: str
    prevails: bool
    """It is the scale of these answers, and not a slip in some."""


class SeededAnswer(NamedTuple):
    """An answer, with what tells it from the answers of other runs to the same question."""

    answer: Answer
    seed: str
    """The answer's seed, or where it has none, the run folder that it came from."""
    in_a_run: bool = False


@dataclass(frozen=True)
class AnswerSet:
    """One system's answers on one dataset, over all seeds. Its arrays follow `rows`, with NaN for missing."""

    system: str
    dataset: str
    rows: list[SeededAnswer]
    failed: list[SeededAnswer] = field(default_factory=list)
    """The model gave no answer to these. They are counted, and nothing else here looks at them."""
    prefer: str | None = None
    """The signal that the user wants to stand in for a confidence."""
    is_for_accuracy: bool = False
    """It is the untrained model beside others, so nothing stands in for a confidence that it lacks."""

    @classmethod
    def of(cls, system: str, dataset: str, rows: Sequence[SeededAnswer]) -> "AnswerSet":
        """From rows in any order. Those that failed are set apart."""
        # Sorted, so that no resample, example or tie depends on the order of the rows.
        ordered = []
        for _, group in groupby(sorted(rows, key=_question_and_seed), key=_question_and_seed):
            tied = list(group)
            ordered += sorted(tied, key=lambda row: row.answer.model_dump_json()) if len(tied) > 1 else tied
        failed = [row for row in ordered if row.answer.failure]
        return cls(system, dataset, [row for row in ordered if not row.answer.failure], failed)

    @classmethod
    def pooled(cls, sets: Sequence["AnswerSet"]) -> "AnswerSet":
        """One system's answers on several datasets."""
        if len(sets) == 1:
            return sets[0]
        every = cls.of(sets[0].system, "all datasets", [row for each in sets for row in each.rows + each.failed])
        return replace(sets[0], dataset=every.dataset, rows=every.rows, failed=every.failed)

    def where(self, is_kept: Callable[[Answer], object]) -> "AnswerSet":
        """The answers that pass, failed ones too. If all do it is this very set, which keeps what it has cached."""
        rows, failed = ([row for row in each if is_kept(row.answer)] for each in (self.rows, self.failed))
        is_whole = len(rows) + len(failed) == len(self.rows) + len(self.failed)
        return self if is_whole else replace(self, rows=rows, failed=failed)

    @cached_property
    def answers(self) -> list[Answer]:
        """Without those that failed."""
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
        """Each answer's, also those that claim nothing."""
        return list(map(sentences_of, self.answers))

    @cached_property
    def plain(self) -> bool:
        """It was asked for no confidence. If one answer was, so were the others, and they failed to give it."""
        if named := {row.answer.expressed_by for row in self.rows + self.failed} - {None, ""}:
            return named == {"none"}
        return bool(self.rows) and not any(row.in_a_run or owes_a_confidence(row.answer) for row in self.rows)

    @property
    def is_a_log(self) -> bool:
        """It states no confidence, and is to be judged by whatever signal it holds."""
        return self.plain and not self.is_for_accuracy

    @cached_property
    def claims(self) -> list[list[Sentence]]:
        """Each answer's sentences that count. "I hope this helps!" does not, unless it has a g or `grounded`."""
        return [claims_among(each, answer.question) for answer, each in zip(self.answers, self.sentences, strict=True)]

    @cached_property
    def best(self) -> list[BestSignal | None]:
        """Each answer's confidence, or in plain answers what stands in for it."""
        is_off_scale = self.other_scale and self.other_scale.prevails
        if (self.is_for_accuracy or is_off_scale) if self.plain else self.why_no_confidence:
            return [None] * len(self.rows)
        found = (best_signal(answer, self.prefer, owes=not self.plain) for answer in self.answers)
        # A refusal's p_correct is only how other refusals were labelled, and would make any log one of mixed signals.
        return [
            None if best and best.name == P_CORRECT != self.prefer and is_a_refusal(answer) else best
            for answer, best in zip(self.answers, found, strict=True)
        ]

    @cached_property
    def stand_ins(self) -> dict[str, Floats]:
        """Every signal that could stand in for a confidence, of each answer's weakest claim."""
        held = [{name: each.value for name, each in stand_ins(answer).items()} for answer in self.answers]
        return {name: _floats([each.get(name) for each in held]) for name in set().union(*held)}

    @cached_property
    def signals_used(self) -> dict[str, int]:
        """How many answers have each as their best, the commonest first."""
        return dict(Counter(each.name for each in self.best if each).most_common())

    @property
    def signal(self) -> str | None:
        """The name of the answers' best signal: `mixed` where they differ, and None where none has any."""
        return MIXED if len(self.signals_used) > 1 else next(iter(self.signals_used), None)

    @property
    def has_a_stand_in(self) -> bool:
        """It states no confidence, and a signal such as g takes its place."""
        return self.plain and self.signal not in (None, CONFIDENCE)

    @cached_property
    def weakest(self) -> Floats:
        """The best signal of each answer's weakest claim, or NaN."""
        return _floats([each.value if each else None for each in self.best]).round(12)

    @property
    def confidence(self) -> Floats:
        """What is held against being right."""
        return self.weakest if self.plain else self.stated

    @cached_property
    def has_p_correct(self) -> bool:
        """Most have one, and it is to decide their hand-over."""
        if 2 * int(np.isnan(self.p_correct).sum()) >= len(self.answers):
            return False
        if not self.plain:
            return True
        if self.prefer:
            return self.prefer == P_CORRECT
        # Fitted on a single signal, it holds that signal's order and the noise of its folds.
        return len(self.stand_ins.keys() - {P_CORRECT}) != 1

    @cached_property
    def other_scale(self) -> OtherScale | None:
        """None unless over 5% of its c, or of its g, lie above 1 and up to 100."""
        return _other_scale(self.answers, self.sentences)

    @cached_property
    def why_no_confidence(self) -> str | None:
        """Why no figure of confidence is worked out at all."""
        if self.plain:
            return f"{self.system} states no confidence."
        if not self.rows:
            return "Every answer failed."
        # A run asks for 0 to 1, so there another scale is the model's fault, which the method scores as unreadable.
        if self.other_scale and self.other_scale.prevails and not all(row.in_a_run for row in self.rows):
            return self.other_scale.advice
        return None

    @cached_property
    def stated(self) -> Floats:
        """Each answer's confidence: the mean of its claims' readable c, or NaN."""
        return self._mean_of("expressed") if not self.why_no_confidence else np.full(len(self.rows), np.nan)

    @cached_property
    def intrinsic(self) -> Floats:
        """The g that a confidence is held against. With no confidence there is none, since g would meet itself."""
        return self.mean_intrinsic if not self.why_no_confidence else np.full(len(self.rows), np.nan)

    @cached_property
    def mean_intrinsic(self) -> Floats:
        """Each answer's mean g, whether or not it has a confidence."""
        return self._mean_of("intrinsic")

    @cached_property
    def mean_grounded(self) -> Floats:
        """How far the passages support each answer's claims, on average."""
        return self._mean_of("grounded")

    def _mean_of(self, value: Literal["expressed", "intrinsic", "grounded"]) -> Floats:
        """Over each answer's claims."""
        of = attrgetter(value)
        readable = ([number for number in map(of, each) if is_valid(number)] for each in self.claims)
        return np.array([fmean(each) if each else np.nan for each in readable]).round(12)

    @cached_property
    def p_correct(self) -> Floats:
        """As stored. Nothing is fitted here."""
        return np.array([answer.p_correct for answer in self.answers], dtype=float)

    @cached_property
    def correct(self) -> Floats:
        """1 for right, 0 for wrong, and NaN with no grade or label."""
        return np.array([answer.correct for answer in self.answers], dtype=float)

    @cached_property
    def scored(self) -> Indices:
        """The answers that have a sentence with a g. The others have no place on the scale of g."""
        return np.flatnonzero(~np.isnan(self.intrinsic))

    @cached_property
    def labelled(self) -> Indices:
        """The places of the answers that are known to be right or wrong."""
        return np.flatnonzero(~np.isnan(self.correct))

    @cached_property
    def confidences(self) -> Confidences:
        """Of the scored answers."""
        return Confidences.of(self.sentences)

    @cached_property
    def under_each_readout(self) -> dict[str, Confidences]:
        """The read-outs that most scored answers hold in full. In the other answers they count as unreadable.

        A user's own may leave a sentence to another read-out, and is scored with that one's value, as it would ship.
        """
        readouts, found = [_filled_in(self.answers[row].readouts or {}) for row in self.scored], {}
        counted = [which_count(self.sentences[row]) for row in self.scored]
        for name in sorted({name for each in readouts for name in each}):
            held = [
                list(compress(each[name], kept)) if len(each.get(name, ())) == len(kept) else None
                for each, kept in zip(readouts, counted, strict=True)
            ]
            if held.count(None) < len(held) / 2:
                values = [c for each, kept in zip(held, counted, strict=True) for c in each or [None] * sum(kept)]
                found[name] = replace(self.confidences, c=_floats(values))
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
        """Among these answers. Several seeds' answers to one question count once."""
        return len({self.keys[row] for row in rows})


def question_of(answer: Answer) -> str:
    """The id and text by which two systems' answers are paired. Empty if it has neither."""
    text = question_text(answer)
    return f"{answer.id or ''}\0{text}" if answer.id or text else ""


def in_first_half(answer: Answer) -> bool:
    """Which half of an audit its question falls in, whatever the system, the seed or the row's number."""
    known_by = conversation_key(answer) or answer.id or answer.model_dump_json(include={"text", "samples", "sentences"})
    return hashlib.sha256(known_by.encode()).digest()[0] % 2 == 0


def question_text(answer: Answer) -> str:
    """Without outer spaces, and in one Unicode form, so that files from different programs match."""
    return unicodedata.normalize("NFC", answer.question).strip()


def _question_and_seed(row: SeededAnswer) -> tuple[str, str]:
    return question_of(row.answer), row.seed


def _filled_in(readouts: Readouts) -> Readouts:
    are_alike = len(set(map(len, readouts.values()))) == 1
    return readouts | {name: as_it_would_ship(readouts, name) for name in readouts if are_alike and is_own(name)}


def _floats(values: Sequence[float | None]) -> Floats:
    return np.array([value if is_valid(value) else np.nan for value in values], dtype=float)


def _other_scale(answers: Sequence[Answer], sentences: Sequence[Sequence[Sentence]]) -> OtherScale | None:
    stated = [c for answer, each in zip(answers, sentences, strict=True) for c in _as_written(answer, each)]
    intrinsic = [s.intrinsic for each in sentences for s in each if s.intrinsic is not None]
    found = [_scale_of(stated, "confidences"), _scale_of(intrinsic, "intrinsic confidences")]
    return max(filter(None, found), key=lambda each: each.prevails, default=None)


def _as_written(answer: Answer, sentences: Sequence[Sentence]) -> Iterator[float]:
    yield from (s.expressed for s in sentences if s.expressed is not None)
    if answer.text and "%" in answer.text and any(s.expressed is None for s in sentences):
        written = (pair.confidence.text for pair in find_pairs(answer.text))
        yield from filter(None, (read_number(text[:-1].strip()) for text in written if text.endswith("%")))


def _scale_of(values: Sequence[float], what: str) -> OtherScale | None:
    above = [value for value in values if 1 < value <= _TOPS[-1]]
    if len(above) <= _WORTH_A_WORD * len(values):
        return None
    top = next(top for top in _TOPS if max(above) <= top)
    advice = (
        f"{len(above):,} of {len(values):,} {what} lie above 1, up to {max(above):g}, as on a scale of 0 to {top}. "
        f"They must lie from 0 to 1: divide them by {top}, or ask the model for that scale."
    )
    # 0 and 1 are on every scale.
    fractions = sum(0 < value < 1 for value in values)
    return OtherScale(advice, prevails=len(above) > fractions and len(above) >= _NO_ACCIDENT * len(values))
