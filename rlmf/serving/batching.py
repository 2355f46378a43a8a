"""Which callers of a local model are decoded together."""

from collections.abc import Sequence
from typing import NamedTuple

MOST_ROWS = 16
MOST_CACHED_TOKENS = 16_384
# On a CPU, reading this much padding costs about what decoding a second batch does.
MOST_PADDING = 512


class Size(NamedTuple):
    """In tokens."""

    prompt: int
    answer: int


def next_batch(waiting: Sequence[Size]) -> list[int]:
    """The places of the first caller, whatever its size, and of those nearest to it in length that fit the budgets."""
    first, *others = sorted(range(len(waiting)), key=lambda place: abs(waiting[place].prompt - waiting[0].prompt))
    batch = [first]
    for place in others:
        if _fits([waiting[each] for each in (*batch, place)]):
            batch.append(place)
    return batch


def _fits(sizes: Sequence[Size]) -> bool:
    width = max(size.prompt for size in sizes)
    return (
        len(sizes) <= MOST_ROWS
        and sum(width - size.prompt for size in sizes) <= MOST_PADDING
        and len(sizes) * (width + max(size.answer for size in sizes)) <= MOST_CACHED_TOKENS
    )
