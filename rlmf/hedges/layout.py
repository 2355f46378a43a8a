"""An answer as a row of pieces, each with the whitespace before it, so that its layout survives rewriting."""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rlmf.core.records import Sentence
from rlmf.core.tags import find_pairs, has_content, plain_text, read_confidence, without_a_cut_off_tag, without_thinking
from rlmf.text.markdown import Block, blocks, clipped, marker_of

_FENCES = ("```", "~~~")
_TABLE_RULE = re.compile(r" *\|(?: *:?-+:? *\|)+ *")
_BROKEN_PAIR_ENDS = re.compile(r"(?<=</confidence>)|(?=<sentence>)")


class Piece(NamedTuple):
    """A sentence with its confidence, or a line that stood outside the tags, with what goes before it."""

    gap: str
    """Whitespace, and any list marker or rule that stood outside the tags."""
    text: str
    confidence: float | None = None
    number: int | None = None
    """Its place among the answer's sentences. None for words that stand in no pair."""
    blocks: tuple[Block, ...] = ()
    """What its lines are in the whole answer's Markdown, with their places in `text`."""
    is_alone: bool = False


def tagged_pieces(text: str) -> list[Piece]:
    """A piece for each pair of tags, and for each line outside them. Thinking and a cut-off tag are dropped."""
    text = without_thinking(text)
    found: list[Piece] = []
    position, gap = 0, ""
    for number, pair in enumerate(find_pairs(text)):
        gap = _add_stray(text[position : pair.sentence.outer_start], gap, found)
        inside = text[pair.sentence.start : pair.sentence.end]
        # Spaces just inside a tag are padding, but a line break and the indent after it are layout.
        before, after = inside[: len(inside) - len(inside.lstrip())], inside[len(inside.rstrip()) :]
        gap += before if "\n" in gap + before else ""
        found.append(Piece(gap, pair.sentence.text, read_confidence(pair.confidence.text), number))
        position, gap = pair.confidence.outer_end, after if "\n" in after and "\n" not in before else ""
    _add_stray(without_a_cut_off_tag(text[position:]), gap, found)
    return _spaced(found)


def listed_pieces(sentences: Sequence[Sentence], text: str) -> list[Piece]:
    """For sentences that came without tags. `text` gives their layout, if they all stand in it."""
    found: list[Piece] = []
    position = 0
    for number, sentence in enumerate(sentences):
        start = text.find(sentence.text.strip(), position)
        if start < 0:
            return _spaced([Piece("", s.text.strip(), s.expressed, place) for place, s in enumerate(sentences)])
        gap = _add_stray(text[position:start], "", found)
        found.append(Piece(gap, sentence.text.strip(), sentence.expressed, number))
        position = start + len(sentence.text.strip())
    _add_stray(text[position:], "", found)
    return _spaced(found)


def joined(pieces: Sequence[Piece], texts: Iterable[str]) -> str:
    """The answer in its own layout, with a new text for each piece."""
    return "".join(piece.gap + text for piece, text in zip(pieces, texts, strict=True))


def _add_stray(outside: str, gap: str, found: list[Piece]) -> str:
    """Add what stands outside the pairs, a line at a time, and return the gap that is left after it."""
    if not outside.strip():
        return gap + outside
    for part in _BROKEN_PAIR_ENDS.split(outside):
        words = plain_text(part)
        gap += part[: len(part) - len(part.lstrip())]
        position = 0
        for block in blocks(words):
            line = words[block.start : block.end]
            is_marker = block.end == len(words) and marker_of(f"{line} x").strip() == line
            if block.kind == "code" or line == "\\]" or (has_content(line) and not is_marker):
                found.append(Piece(gap + words[position : block.start], line))
                position, gap = block.end, ""
        gap += words[position:] + (part[len(part.rstrip()) :] if part.strip() else "")
    return gap


def _spaced(found: list[Piece]) -> list[Piece]:
    spaced = [piece._replace(gap=piece.gap.lstrip()) for piece in found[:1]]
    for piece in found[1:]:
        previous = spaced[-1].text
        if not piece.gap.strip(" ") and (piece.text.startswith(_FENCES) or previous.endswith(_FENCES)):
            piece = piece._replace(gap="\n")
        elif _TABLE_RULE.fullmatch(piece.gap):
            piece = piece._replace(gap=f"\n{piece.gap.strip()}\n")
        elif not piece.gap:
            starts_a_line = piece.text.startswith("|") or marker_of(piece.text) or "#" in marker_of(previous)
            piece = piece._replace(gap="\n" if starts_a_line else " ")
        spaced.append(piece)
    return _placed(spaced)


def _placed(pieces: list[Piece]) -> list[Piece]:
    text = joined(pieces, (piece.text for piece in pieces))
    waiting, placed, end = deque(blocks(text)), [], 0
    for piece in pieces:
        start, own = end + len(piece.gap), []
        end = start + len(piece.text)
        while waiting and waiting[0].start < end:
            block = waiting[0]
            if part := clipped(block, text, start, end):
                # One cell of a row takes its hedge as any sentence does.
                kind = "prose" if block.kind == "row" and "|" not in piece.text else block.kind
                own.append(
                    Block(part.start - start, part.end - start, kind, block.way_out, block.is_open or block.end > end)
                )
            if block.end > end:
                break
            waiting.popleft()
        placed.append(Piece(*piece[:4], tuple(own), len(pieces) == 1))
    return placed
