"""A pair of texts as inputs that fit the model's window."""

from typing import Any

from judge_server.errors import TooLongError

Input = dict[str, list[int]]
Pieces = list[list[Input]]
"""For each piece of the hypothesis, one input per piece of the premise."""

MOST_PIECES = 64


def in_pieces(tokenizer: Any, premise: str, hypothesis: str, window: int) -> Pieces:
    # A piece may take a token or two more once it stands alone.
    room = window - tokenizer.num_special_tokens_to_add(pair=True) - 8
    hypotheses, longest = _cut(tokenizer, hypothesis, room * 2 // 3)
    premises, _ = _cut(tokenizer, premise, room - longest)
    if len(premises) * len(hypotheses) > MOST_PIECES:
        raise TooLongError(f"A pair takes more than {MOST_PIECES} windows of {window} tokens. Send it in parts.")
    return [[dict(tokenizer(each, part)) for each in premises] for part in hypotheses]


def _cut(tokenizer: Any, text: str, most: int) -> tuple[list[str], int]:
    """Pieces that overlap by a quarter, so that a fact on a border is whole in one, and the longest's length."""
    offsets = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
    if len(offsets) <= most:
        return [text], len(offsets)
    starts = [*range(0, len(offsets) - most, most * 3 // 4), len(offsets) - most]
    return [text[offsets[start][0] : offsets[start + most - 1][1]] for start in starts], most
