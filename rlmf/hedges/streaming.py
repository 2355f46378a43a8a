"""Which pieces of an answer that is still being written may be hedged and sent."""

from collections.abc import Sequence

from rlmf.hedges.layout import Piece
from rlmf.hedges.templates import HedgedSentence
from rlmf.text.markdown import blocks


def not_yet_sent(pieces: Sequence[Piece], sent: Sequence[HedgedSentence]) -> list[Piece]:
    """Later words can move a sentence's end, so what was sent is counted in characters other than space."""
    left = sum(len("".join(each.original.split())) for each in sent)
    for place, piece in enumerate(pieces):
        marks = [at for at, character in enumerate(piece.text) if not character.isspace()]
        if not left:
            return list(pieces[place:])
        if left < len(marks):
            gap, rest = piece.text[marks[left - 1] + 1 : marks[left]], piece.text[marks[left] :]
            return [piece._replace(gap=gap, text=rest, blocks=tuple(blocks(rest))), *pieces[place + 1 :]]
        left -= len(marks)
    return []


def before_a_stop(pieces: Sequence[Piece], stops: Sequence[str], *, is_whole: bool) -> tuple[list[Piece], bool]:
    """The pieces that may be sent, and whether a stop was met.

    A stop is sought in the model's own words, before they are hedged: so it meets no tag, and cuts off no hedge.
    Until the answer is whole, a piece is kept back if a stop may begin in it.
    """
    text = "".join(piece.gap + piece.text for piece in pieces)
    met = [text.index(stop) for stop in stops if stop in text]
    begun = [
        start
        for stop in ([] if is_whole or met else stops)
        for start in range(max(0, len(text) - len(stop) + 1), len(text))
        if stop.startswith(text[start:])
    ]
    left, kept = min(met or begun, default=len(text)), []
    for piece in pieces:
        left -= len(piece.gap)
        if left < len(piece.text):
            if met and (words := piece.text[: max(0, left)].rstrip()):
                kept.append(piece._replace(text=words))
            break
        kept.append(piece)
        left -= len(piece.text)
    return kept, bool(met)
