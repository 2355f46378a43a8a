"""A pair of texts that is too long for the model's window, as inputs that fit it."""

import re
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import Any

from judge_server.errors import TooLongError

Input = dict[str, list[int]]
Pieces = list[list[Input]]
"""For each piece of the hypothesis, one input per piece of the premise."""

MOST_PIECES = 512
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f\n])")


def inputs_of(pairs: Sequence[Pieces]) -> list[Input]:
    return [each for pair in pairs for part in pair for each in part]


def in_pieces(tokenizer: Any, premise: str, hypothesis: str, window: int) -> Pieces:
    """The premise goes one and two sentences at a time, because NLI models miss a fact in a long passage."""
    lead = _shared_lead(premise, hypothesis)
    premise, hypothesis = premise.removeprefix(lead), hypothesis.removeprefix(lead)
    offsets = _offsets(tokenizer, lead)
    # Of a long question, the end is what asks.
    lead = lead[offsets[-(window // 8)][0] :] if len(offsets) > window // 8 else lead
    # Two premise pieces, a hypothesis piece and two leads then fit, with room for the special tokens.
    most = window // 4 - 8
    written = [sentence.strip() for sentence in _SENTENCE_END.split(premise) if sentence.strip()]
    _check_count(len(distinct := set(written)))
    cut = {sentence: _cut(tokenizer, sentence, most) for sentence in distinct}
    sentences = [piece for sentence in written for piece in cut[sentence]]
    premises = dict.fromkeys([*sentences, *map(" ".join, pairwise(sentences))] or [""])
    hypotheses = _cut(tokenizer, hypothesis, most)
    _check_count(len(premises) * len(hypotheses))
    return [
        [dict(tokenizer(lead + each, lead + part, truncation=True, max_length=window)) for each in premises]
        for part in hypotheses
    ]


def _check_count(pieces: int) -> None:
    if pieces > MOST_PIECES:
        raise TooLongError(f"A pair takes more than {MOST_PIECES} pieces. Send it in parts.")


def _shared_lead(premise: str, hypothesis: str) -> str:
    """The question that both begin with, which every piece needs."""
    pairs = zip(premise, hypothesis, strict=False)
    shared = premise[: sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))]
    return shared[: shared.rfind("? ") + 2 if "? " in shared else shared.rfind(" ") + 1]


def _offsets(tokenizer: Any, text: str) -> list[tuple[int, int]]:
    return tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]


def _cut(tokenizer: Any, text: str, most: int) -> list[str]:
    """Pieces of at most so many tokens."""
    starts = [0, *(start for start, _ in _offsets(tokenizer, text)[most::most])]
    return [text[start:end] for start, end in zip(starts, [*starts[1:], len(text)], strict=True)]
