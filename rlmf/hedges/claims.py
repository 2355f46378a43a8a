"""Where the claims stand in a piece of an answer. What is not known to claim nothing is a claim.

So an unusual courtesy may get a hedge that it does not need. A heading or lead-in of two words, such as "Smoking
kills", is taken for a label unless it is the whole answer. A lone courtesy is a claim where it may answer the question,
as "Hello." may name a song. Refusals and courtesies are known in English only.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from rlmf.core.tags import has_content
from rlmf.hedges.layout import Piece
from rlmf.text.claims import Stance, Stances, stance_of
from rlmf.text.markdown import Block, blocks, clipped, marker_of, without_marker
from rlmf.text.sentences import is_wrapped, plain_spans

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
    return stance_of(without_marker(sentence), is_heading=False) == "refusal"


def asserts_nothing(sentence: str) -> bool:
    """For a question, a request, a courtesy or a label."""
    piece = Piece("", sentence, blocks=tuple(blocks(sentence)))
    return all(part.stance == "no_claim" for part in ClaimFinder("", is_english=True).parts(piece))


class ClaimFinder:
    """Follows one answer, a piece at a time."""

    def __init__(self, question: str, *, is_english: bool) -> None:
        self._stances = Stances(question, is_english=is_english)

    def parts(self, piece: Piece) -> Iterator[Part]:
        """The parts of the next piece, each with its stance. Code counts as a claim, and a table's header seldom."""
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
                self._stances.follow(words)
            else:
                is_alone = piece.is_alone and len(piece.blocks) == len(spans) == 1
                stance = self._stances.of_next(words, is_heading=block.kind == "heading", is_alone=is_alone)
            yield Part(block.start + start, block.start + end, stance, block)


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
