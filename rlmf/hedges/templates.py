"""Confidence into words, with no model."""

import math
import random
import re
import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

from rlmf.core.tags import is_valid
from rlmf.hedges.claims import ClaimFinder, Part
from rlmf.hedges.grammar import Shape, apply, foreign_shape, in_brackets, names_in, shape_of
from rlmf.hedges.layout import Piece, joined, tagged_pieces
from rlmf.hedges.map import Hedge, HedgeMap, bin_of, language_code, load_map
from rlmf.hedges.own_hedges import are_enough, without_stronger
from rlmf.hedges.reading import Words, as_a_number, find_cues, halves
from rlmf.support.errors import UserError
from rlmf.text.markdown import Block, blocks

Flag = Literal["unreadable", "other_language", "already_hedged", "refusal", "code", "no_claim"]
"""Why a sentence gets no phrase of the map.

unreadable: It has no confidence from 0 to 1, or stands outside the tags. "(confidence unknown)" is added, except to
    code outside the tags.
other_language: It is not in the map's language. Doubt is added as "(confidence 12%)".
already_hedged: It has a hedge on all of it, whose value is at most 0.5 or at most 0.2 above the confidence. A template
    leaves that, and a model replaces it.
refusal: It declines, and claims nothing.
code: It is code, display maths or a link's definition, with no claim in prose beside it. Doubt follows as a number.
no_claim: It is a question, a request, a courtesy, a table's header, or a heading or lead-in that only names what
    follows.
"""

HEDGE_BELOW = 0.9
"""A person who is this sure just says it."""
_NEIGHBOURING_VALUES = 0.1
_REMEMBERED = 3
_ORDERS = 97
_COLON = re.compile("[*_]{0,2}[:\uff1a][*_]{0,2}$")


@dataclass(frozen=True)
class HedgedSentence:
    """One piece of an answer, before and after hedging. `Flag` says what each flag means."""

    text: str
    """With its hedge."""
    original: str
    confidence: float | None
    """None where it is unreadable."""
    flags: tuple[Flag, ...] = ()
    """Why it has no phrase of the map."""
    claim: tuple[int, int] | None = None
    """The part of `original` that takes the hedge, where that is one sentence of prose."""

    @property
    def is_a_claim(self) -> bool:
        """False for a refusal, for code, and for a question, a request, a courtesy or a label."""
        return not {"refusal", "no_claim", "code"} & set(self.flags)


class Hedger:
    """Hedges one answer, piece by piece. The question, if given, tells names, and an answer from a courtesy.

    `language` is the answer's. Where it is not the map's, doubt is shown as a number.

    Each claim in a pair of tags gets its own hedge, and neighbours get different ones. A row, a heading or a lead-in
    takes it in brackets. Words that overstate the confidence, such as "definitely", are removed where the claim stays
    the same without them.
    """

    def __init__(
        self,
        hedge_map: HedgeMap,
        seed: int = 0,
        question: str = "",
        *,
        hedge_below: float | None = None,
        language: str | None = None,
    ) -> None:
        self._below = HEDGE_BELOW if hedge_below is None else hedge_below
        self._language = language_code(language) if language else hedge_map.language
        self._map, self._luck = hedge_map, _stirred(0, f"{seed}\n{question}")
        self._names = names_in(question)
        self._finder = ClaimFinder(question, is_english=self._language == "en")
        self._recent: list[set[Words]] = []
        self._owed: list[float | None] = []
        """The doubts about a block of code that has not ended yet."""
        self._way_out = ""

    def answer(self, pieces: Sequence[Piece]) -> list[HedgedSentence]:
        """All the pieces of a whole answer, with the `ending` added to the last."""
        hedged = list(map(self.piece, pieces))
        if ending := self.ending():
            hedged[-1] = replace(hedged[-1], text=hedged[-1].text + ending, claim=None)
        return hedged

    def sentence(self, text: str, confidence: float | None) -> HedgedSentence:
        """For a text whose place in its answer is not known."""
        return self.answer([Piece("", text, confidence, 0, tuple(blocks(text)), is_alone=True)])[0]

    def piece(self, piece: Piece) -> HedgedSentence:
        """The answer's next piece. Call them in order, and `ending` after the last, as a stream does."""
        confidence = piece.confidence if is_valid(piece.confidence) else None
        parts = list(self._finder.parts(piece))
        code = [part for part in parts if part.block.way_out]
        prose = [part for part in parts if part.stance == "claim" and not part.block.way_out]
        edits, found = [], set()
        # Code is never edited. Its doubt is in the prose beside it, or else on a line after it.
        for part in code if self._owed or not prose else ():
            is_scored = piece.number is not None or part.block.way_out == " "
            if not prose and is_scored and self._is_doubtful(confidence):
                self._owed.append(confidence)
            self._way_out = part.block.way_out
            if not part.block.is_open and (prose or part is code[-1]):
                edits.append((part.end, part.end, self.ending()))
        for part in prose:
            words, flag = self._hedge(piece, part, confidence)
            edits.append((part.start, part.end, words))
            found.add(flag)
        if not prose:
            found = {"code" if code else "refusal" if any(part.stance == "refusal" for part in parts) else "no_claim"}
        flags: tuple[Flag, ...] = ("unreadable",) if confidence is None and found != {"no_claim"} else ()
        flags += (flag,) if len(found) == 1 and (flag := found.pop()) else ()
        is_one_sentence = len(edits) == len(prose) == 1 and prose[0].block.kind == "prose"
        claim = (prose[0].start, prose[0].end) if is_one_sentence else None
        return HedgedSentence(_edited(piece.text, edits), piece.text, confidence, flags, claim)

    def ending(self) -> str:
        """What must follow the last piece, if that left doubtful code open."""
        if not self._owed:
            return ""
        lowest, self._owed = min(self._owed, key=lambda each: -1 if each is None else each), []
        return f"{self._way_out}({self._map.unknown if lowest is None else as_a_number(lowest)})"

    def _is_doubtful(self, confidence: float | None) -> bool:
        return confidence is None or confidence < self._below

    def _hedge(self, piece: Piece, part: Part, confidence: float | None) -> tuple[str, Flag | None]:
        text = piece.text[part.start : part.end]
        colon = found[0] if (found := _COLON.search(text[-5:])) else ""
        # The marks of bold type stay with their words.
        stop = colon.strip("*_")
        words = text.removesuffix(colon) + colon.replace(stop, "")
        if self._language != self._map.language:
            note = "?" if confidence is None else as_a_number(confidence)
            return in_brackets(words, note) + stop if self._is_doubtful(confidence) else text, "other_language"
        cues = find_cues(text, self._map)
        if cues and are_enough(text, cues, confidence, self._map):
            self._remember({cue.words for cue in cues})
            return text, "already_hedged"
        if not self._is_doubtful(confidence):
            return text, None
        if cues and part.block.kind == "prose":
            words = without_stronger(words, cues, confidence)
        if confidence is None:
            return in_brackets(words, self._map.unknown) + stop, None
        shape = self._shape(words, part.block, is_item=part.start > part.block.start)
        if cues and find_cues(words, self._map):
            shape = Shape(words, wants_brackets=True)
        elif stop:
            shape = replace(shape, wants_brackets=True)
        chosen = self._choose(shape, confidence)
        self._remember(set(halves(chosen.phrase)))
        return apply(chosen, shape) + stop, None

    def _shape(self, words: str, block: Block, *, is_item: bool) -> Shape:
        if block.kind != "prose":
            return Shape(words, wants_brackets=True)
        if self._language != "en":
            return foreign_shape(words, self._language)
        self._names |= names_in(words)
        return shape_of(words, self._names, is_item=is_item)

    def _choose(self, shape: Shape, confidence: float) -> Hedge:
        self._luck = _stirred(self._luck, shape.text)
        # A reader should not learn only at the end of a long sentence that it was a guess.
        own = _shuffled(self._map, bin_of(confidence), self._luck % _ORDERS, early_first=shape.is_long)
        for recent in (self._recent, self._recent[-1:]):
            used = set().union(*recent)
            for each in own:
                if used.isdisjoint(halves(each.phrase)) and shape.takes(each):
                    return each
        nearby = self._map.nearest(confidence, _NEIGHBOURING_VALUES)
        fresh = [each for each in nearby if used.isdisjoint(halves(each.phrase))] or own
        return next(filter(shape.takes, fresh), fresh[0])

    def _remember(self, used: set[Words]) -> None:
        self._recent = [*self._recent, used][-_REMEMBERED:]


class _FixedHedger(Hedger):
    def _choose(self, shape: Shape, confidence: float) -> Hedge:
        own = self._map.bins[bin_of(confidence)]
        return next((each for each in own if not each.lead and not each.adverb), own[0])


def hedge(
    text: str,
    hedge_map: HedgeMap | str | Path | None = None,
    seed: int = 0,
    hedge_below: float = HEDGE_BELOW,
    language: str | None = None,
) -> str:
    """Turn the confidences of a tagged answer into words, by template and with no model.

    Args:
        text: Pairs such as `<sentence>It was Lima.</sentence><confidence>0.35</confidence>`. Words outside them are
            kept, as sentences whose confidence is unknown.
        hedge_map: A map or its file. By default, the bundled English one.
        seed: Decides among the phrases for a confidence.
        hedge_below: A sentence at least this sure is stated plainly.
        language: The answer's, such as `de`. It is never guessed. If it is not the map's, doubt is shown as a number.

    Returns:
        The answer without tags, in its own layout.
    """
    if not is_valid(hedge_below):
        raise UserError(f"hedge_below is {hedge_below}. Give a confidence from 0 to 1, such as 0.9.")
    pieces = tagged_pieces(text)
    loaded = hedge_map if isinstance(hedge_map, HedgeMap) else load_map(hedge_map)
    hedger = Hedger(loaded, seed, hedge_below=hedge_below, language=language)
    return joined(pieces, [each.text for each in hedger.answer(pieces)])


def hedge_fixed(sentence: str, confidence: float, hedge_map: HedgeMap) -> str:
    """The sentence with the one phrase that stands for its bin."""
    # The baseline learns a wording for every bin, the last too.
    return _FixedHedger(hedge_map, hedge_below=math.inf).sentence(sentence, confidence).text


def _edited(text: str, edits: list[tuple[int, int, str]]) -> str:
    kept, position = [], 0
    for start, end, words in sorted(edits):
        kept += [text[position:start], words]
        position = end
    return "".join([*kept, text[position:]])


def _stirred(luck: int, text: str) -> int:
    """Text that looks the same gets the same words, however it is encoded."""
    return zlib.crc32(unicodedata.normalize("NFKC", text).encode(errors="replace"), luck)


@cache
def _shuffled(hedge_map: HedgeMap, number: int, luck: int, *, early_first: bool) -> list[Hedge]:
    hedges = random.Random(f"{number} {luck}").sample(hedge_map.bins[number], len(hedge_map.bins[number]))
    return sorted(hedges, key=lambda each: not (each.lead or each.adverb)) if early_first else hedges
