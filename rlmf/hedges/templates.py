"""Confidence into words, with no model."""

import math
import random
import re
import unicodedata
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from rlmf.core.tags import is_valid
from rlmf.hedges.claims import asserts_nothing, refuses
from rlmf.hedges.grammar import Shape, apply, foreign_shape, in_brackets, names_in, shape_of
from rlmf.hedges.language import is_covered
from rlmf.hedges.layout import Piece, joined, tagged_pieces
from rlmf.hedges.map import Hedge, HedgeMap, bin_of, language_code, load_map
from rlmf.hedges.reading import Words, decisiveness, find_cues, halves, without_cues
from rlmf.text.markdown import blocks, fence_after, looks_like_code, marker_of

Flag = Literal["unreadable", "other_language", "already_hedged", "refusal", "code", "no_claim"]

HEDGE_BELOW = 0.9
"""A person who is this sure just says it."""
_CERTAIN_FROM = 0.9
_NEIGHBOURING_VALUES = 0.1
_REMEMBERED = 3
_ORDERS = 97


@dataclass(frozen=True)
class HedgedSentence:
    text: str
    """With its hedge."""
    original: str
    confidence: float | None
    """None where it is unreadable."""
    flags: tuple[Flag, ...] = ()
    """Why it has no phrase of the map."""
    claim: tuple[int, int] = (0, 0)
    """The part of `original` that takes the hedge: not a list marker, and not code."""

    @property
    def is_a_claim(self) -> bool:
        return not {"refusal", "no_claim", "code"} & set(self.flags)


class Hedger:
    """Hedges one answer, sentence by sentence. The question, if given, tells names and the language."""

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
        self._language = language_code(language or hedge_map.language)
        self._map, self._luck = hedge_map, _stirred(0, f"{seed}\n{question}")
        self._names = names_in(question)
        self._is_covered = is_covered(question, hedge_map) is not False
        self._fence: str | None = None
        self._recent: list[set[Words]] = []

    def piece(self, piece: Piece) -> HedgedSentence:
        return self.sentence(piece.text, piece.confidence)

    def ending(self) -> str:
        """What must follow the last piece."""
        return ""

    def sentence(self, text: str, confidence: float | None) -> HedgedSentence:
        confidence = confidence if is_valid(confidence) else None
        flags: tuple[Flag, ...] = ("unreadable",) if confidence is None else ()
        start, end, flag = self._place(text)
        if flag:
            return HedgedSentence(text, text, confidence, flags=(*flags, flag))
        words, flag = self._hedge(text[start:end], confidence, is_item=bool(text[:start].strip()))
        flags += (flag,) if flag else ()
        return HedgedSentence(text[:start] + words + text[end:], text, confidence, flags, (start, end))

    def _place(self, text: str) -> tuple[int, int, Flag | None]:
        """The last line that makes a claim, without its marker. Or why there is none."""
        found = [(0, len(text), False)]
        if self._fence or "\n" in text or "``" in text or "~~" in text:
            found = list(blocks(text, self._fence))
            for line in text.split("\n"):
                self._fence = fence_after(line, self._fence)
        flag: Flag = "no_claim"
        for start, end, is_code in reversed(found):
            line = text[start:end].rstrip()
            if is_code or line.lstrip().startswith("|") or looks_like_code(line):
                flag = "code"
            elif not asserts_nothing(line):
                return start + len(marker_of(line)), start + len(line), None
        return 0, 0, "refusal" if flag == "no_claim" and refuses(text) else flag

    def _hedge(self, text: str, confidence: float | None, *, is_item: bool) -> tuple[str, Flag | None]:
        if (covered := is_covered(text, self._map)) is not None:
            self._is_covered = covered
        if not self._is_covered or self._language != self._map.language:
            return in_brackets(text, "?") if confidence is None else text, "other_language"
        if refuses(text):
            return text, "refusal"
        cues = find_cues(text, self._map)
        if cues and decisiveness(cues, self._map) < _CERTAIN_FROM:
            self._remember({cue.words for cue in cues})
            return text, "already_hedged"
        if confidence is not None and confidence >= self._below:
            return text, None
        # What is left is a word such as "definitely", which the hedge would contradict.
        if cues:
            text = re.sub(r"(?<=^[Nn]o)t(?=\W*$)", "", without_cues(text, cues)) or "Yes."
        if confidence is None:
            return in_brackets(text, self._map.unknown), None
        self._names |= names_in(text)
        language = self._map.language
        shape = shape_of(text, self._names, is_item=is_item) if language == "en" else foreign_shape(text, language)
        chosen = self._choose(shape, confidence)
        self._remember(set(halves(chosen.phrase)))
        return apply(chosen, shape), None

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


def hedge(text: str, *, hedge_map: HedgeMap | str | Path | None = None, seed: int = 0) -> str:
    """A tagged answer, with its confidences in words. `hedge_map` is a map or its file; by default, the English one.

    Words outside the pairs are kept, as sentences whose confidence is unreadable.
    """
    pieces = tagged_pieces(text)
    hedger = Hedger(hedge_map if isinstance(hedge_map, HedgeMap) else load_map(hedge_map), seed)
    return joined(pieces, [hedger.sentence(piece.text, piece.confidence).text for piece in pieces])


def hedge_fixed(sentence: str, confidence: float, hedge_map: HedgeMap) -> str:
    """The sentence with the one phrase that stands for its bin."""
    # The baseline learns a wording for every bin, the last too.
    return _FixedHedger(hedge_map, hedge_below=math.inf).sentence(sentence, confidence).text


def _stirred(luck: int, text: str) -> int:
    """Text that looks the same gets the same words, however it is encoded."""
    return zlib.crc32(unicodedata.normalize("NFKC", text).encode(errors="replace"), luck)


@cache
def _shuffled(hedge_map: HedgeMap, number: int, luck: int, *, early_first: bool) -> list[Hedge]:
    hedges = random.Random(f"{number} {luck}").sample(hedge_map.bins[number], len(hedge_map.bins[number]))
    return sorted(hedges, key=lambda each: not (each.lead or each.adverb)) if early_first else hedges
