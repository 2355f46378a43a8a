"""Where the claims stand in a piece of an answer. What is not known to claim nothing is a claim."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from rlmf.core.tags import has_content
from rlmf.hedges.layout import Piece
from rlmf.text.clauses import acts_of, clauses_of
from rlmf.text.courtesies import is_assent, may_take_a_name
from rlmf.text.labels import is_a_label, names_a_part
from rlmf.text.markdown import Block, blocks, clipped, marker_of, without_marker
from rlmf.text.sentences import is_wrapped, plain_spans
from rlmf.text.words import AUXILIARIES, is_in_title_case

Stance = Literal["claim", "refusal", "no_claim"]

_GIVES_A_FACT = re.compile(r"\d|\b(?:because|since|, as) (?!I\b|my\b|an? |\w+ (?:could|may|might|would)\b)")
_ONLY_ASKS = re.compile("[^,;:.!\uff0c。،]*[?\uff1f؟][*_]*")
_ASKS_FOR_A_NAME = re.compile(r"\b(?:who|what|which|name|spell)\b", re.IGNORECASE)
_ASKS_FOR_WORDS = re.compile(r"\b(?:translat|do you say|in English|last words)", re.IGNORECASE)
_CODE = re.compile(
    r"def \w+\(|class \w+[(:]|import [\w.]+;?$|from [\w.]+ import |#include|#!|//|\$ |(?:SELECT|INSERT|UPDATE) .*"
    r"\b(?:FROM|INTO|SET)\b|(?:const|let|var) \w+ =|function\b.*\(|return\b[^.]*$|[a-z_][\w.]*\(.*\);?$"
    r"|[a-z_][\w.]+ = .*[^.]$|(?:for|while|if|elif) .*:$|else:|[{}]|</?[a-zA-Z!].*>$|.*(?:\{|\);)$"
)


class Part(NamedTuple):
    """A sentence, a heading or a row, without its marker, or a block of code."""

    start: int
    end: int
    stance: Stance
    block: Block


def refuses(sentence: str) -> bool:
    """ "I don't know" does, and "I don't know, but it may be Lima" and "Lima, but I'm not sure" do not."""
    return _stance(without_marker(sentence), is_heading=False) == "refusal"


def asserts_nothing(sentence: str) -> bool:
    """For a question, a request, a courtesy or a label."""
    piece = Piece("", sentence, blocks=tuple(blocks(sentence)))
    return all(part.stance == "no_claim" for part in ClaimFinder("", is_english=True).parts(piece))


class ClaimFinder:
    """Follows one answer, since "Hello." may name a song, and a name may sign a letter."""

    def __init__(self, question: str, *, is_english: bool) -> None:
        self._question, self._is_english = question, is_english
        self._previous = ""

    def parts(self, piece: Piece) -> Iterator[Part]:
        text = piece.text
        for block in _unwrapped(piece):
            line = text[block.start : block.end]
            if block.way_out:
                yield Part(block.start, block.end, "claim", block)
            elif block.kind == "prose" and _CODE.match(line):
                way_out = "\n\n" if len(piece.blocks) > 1 else " "
                yield Part(block.start, block.end, "claim", block._replace(kind="code", way_out=way_out))
            elif has_content(line):
                yield from self._parts_of_a_line(line, block, piece)

    def _parts_of_a_line(self, line: str, block: Block, piece: Piece) -> Iterator[Part]:
        is_row = block.kind in ("row", "header")
        spans = plain_spans(line) if block.kind == "prose" else [(0, len(line.rstrip("| \t" if is_row else "# \t")))]
        for start, end in spans:
            start += len(marker_of(line[start:end]))
            words = line[start:end]
            if not has_content(words):
                continue
            if is_row:
                is_all_there_is = block is piece.blocks[0] and len(piece.blocks) < 3 and re.search(r"\d", words)
                stance: Stance = "claim" if block.kind == "row" or is_all_there_is else "no_claim"
            else:
                is_alone = piece.is_alone and len(piece.blocks) == len(spans) == 1
                stance = self._in_context(words, is_heading=block.kind == "heading", is_alone=is_alone)
            self._previous = words
            yield Part(block.start + start, block.start + end, stance, block)

    def _in_context(self, words: str, *, is_heading: bool, is_alone: bool) -> Stance:
        if (not self._is_english or words[0] == "¿" or words[-1] in "\uff1f؟") and _ONLY_ASKS.fullmatch(words):
            return "no_claim"
        if self._previous.endswith(",") and may_take_a_name(self._previous[:-1]) and _is_a_signature(words):
            return "no_claim"
        stance = _stance(words, is_heading=is_heading)
        if stance == "claim" or self._previous:
            return stance
        # A label with nothing under it is the answer.
        if is_alone and words[-1] != ":" and is_a_label(words, is_heading=is_heading):
            return stance if is_heading and names_a_part(words) else "claim"
        if is_heading:
            return "claim" if is_alone else stance
        if is_alone and (_ASKS_FOR_WORDS.search(self._question) or self._may_be_a_title(words)):
            return "claim"
        is_a_courtesy = stance == "no_claim" and words.rstrip("*_")[-1] not in ",:?"
        return "claim" if is_a_courtesy and self._may_be_the_answer(words, is_alone) else stance

    def _may_be_a_title(self, words: str) -> bool:
        return is_in_title_case(words, at_least=2) and _ASKS_FOR_A_NAME.search(self._question) is not None

    def _may_be_the_answer(self, courtesy: str, is_alone: bool) -> bool:
        first, second, *_ = *self._question.lower().split(), "", ""
        if self._question and set(acts_of(self._question)) <= {"courtesy"}:
            return False
        if any(map(is_assent, clauses_of(courtesy))):
            return is_alone or (first in AUXILIARIES and second != "you")
        wants_a_name = _ASKS_FOR_A_NAME.search(self._question) or not (self._question or courtesy.endswith("!"))
        return is_alone and len(courtesy.split()) <= 2 and bool(wants_a_name)


def _stance(words: str, *, is_heading: bool) -> Stance:
    acts = set(acts_of(words))
    if acts & {"claim", "no_answer"} or ("aside" in acts and ("declines" not in acts or _GIVES_A_FACT.search(words))):
        return "no_claim" if is_a_label(words, is_heading=is_heading) else "claim"
    return "refusal" if "declines" in acts else "no_claim"


def _unwrapped(piece: Piece) -> list[Block]:
    # A stop sequence may have cut the text short.
    own = [part for block in piece.blocks if (part := clipped(block, piece.text, 0, len(piece.text)))]
    joined = own[:1]
    for previous, block in pairwise(own):
        line, following = (piece.text[each.start : each.end] for each in (previous, block))
        gap = piece.text[previous.end : block.start]
        if previous.kind == block.kind == "prose" and is_wrapped(line, gap, following) and not _CODE.match(following):
            block = block._replace(start=joined.pop().start)
        joined.append(block)
    return joined


def _is_a_signature(words: str) -> bool:
    return len(words.split()) <= 4 and words[-1].isalpha() and all(word[0].isupper() for word in words.split())
