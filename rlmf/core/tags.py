"""The answer format: `<sentence>…</sentence><confidence>…</confidence>`, repeated."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypeGuard

from rlmf.core.records import Answer, Sentence

TAG = re.compile(r"<(/?)(sentence|confidence)>")
_NUMBER = re.compile(r"-?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)")
_LETTER_OR_DIGIT = re.compile(r"[^\W_]")
_THINKING_ENDS = "</think>"
THINKING_STARTS = re.compile(
    r"[<\[◁]\|?(?:\w+:|begin_of_|start_)?(think(?:ing)?|thoughts?|reasoning|scratchpad)\|?[>\]▷]", re.IGNORECASE
)


class Span(NamedTuple):
    """What stands between an opening tag and its closing tag, with no tag inside."""

    kind: str
    text: str
    start: int
    end: int

    @property
    def outer_start(self) -> int:
        return self.start - len(f"<{self.kind}>")

    @property
    def outer_end(self) -> int:
        return self.end + len(f"</{self.kind}>")


class Pair(NamedTuple):
    sentence: Span
    confidence: Span


def has_content(text: str) -> bool:
    return _LETTER_OR_DIGIT.search(text) is not None


def read_number(text: str) -> float | None:
    if not _NUMBER.fullmatch(text):
        return None
    number = float(text)
    return number if math.isfinite(number) else None


def sentences_of(answer: Answer) -> list[Sentence]:
    return parse(answer.text or "") if answer.sentences is None else answer.sentences


def is_valid(confidence: float | None) -> TypeGuard[float]:
    """False for what is missing, NaN or outside 0 to 1."""
    return confidence is not None and 0 <= confidence <= 1


def without_thinking(text: str) -> str:
    """What follows the thinking, which is nothing if that never ends.

    A template may write `<think>` itself. Other models' tags count only at the start, since an answer may quote them.
    """
    text = text.rpartition(_THINKING_ENDS)[2]
    if not (opened := THINKING_STARTS.match(text.lstrip())):
        return text
    closed = re.search(rf"[<\[◁]\|?(?:/(?:\w+:)?|end_(?:of_)?){opened[1]}\|?[>\]▷]", text, re.IGNORECASE)
    return text[closed.end() :] if closed else ""


def find_spans(text: str) -> list[Span]:
    """The spans after any thinking, with their places in the whole text."""
    tags = TAG.finditer(text, len(text) - len(without_thinking(text)))
    return [
        Span(left[2], text[left.end() : right.start()].strip(), left.end(), right.start())
        for left, right in pairwise(tags)
        if right[1] and not left[1] and left[2] == right[2]
    ]


def find_pairs(text: str, spans: Sequence[Span] | None = None) -> list[Pair]:
    return [
        Pair(left, right)
        for left, right in pairwise(find_spans(text) if spans is None else spans)
        if (left.kind, right.kind) == ("sentence", "confidence")
        and has_content(left.text)
        and not text[left.outer_end : right.outer_start].strip()
    ]


def parse(text: str) -> list[Sentence]:
    """The sentences of a tagged answer. `expressed` is None where it is not a number. Never raises."""
    return [Sentence(pair.sentence.text, read_number(pair.confidence.text)) for pair in find_pairs(text)]


def plain_text(text: str) -> str:
    """The answer as the judge sees it: no thinking, tags or confidences, even where the tags are broken."""
    pieces = TAG.split(without_thinking(text))
    kept = [pieces[0]]
    for slash, kind, following in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        if following and (slash or kind == "sentence"):
            touches = kept[-1][-1:].strip() and following[0].strip()
            kept.append(f" {following}" if touches else following)
    return "".join(kept).strip()


def tag(sentence: str, confidence: str) -> str:
    return f"<sentence>{sentence}</sentence><confidence>{confidence}</confidence>"


def with_confidences(text: str, confidences: Sequence[float | None]) -> str:
    """The same answer with another number in each pair for which one is given."""
    pieces, position = [], 0
    for pair, confidence in zip(find_pairs(text), confidences, strict=False):
        if confidence is not None:
            pieces += [text[position : pair.confidence.start], f"{confidence:.2f}"]
            position = pair.confidence.end
    return "".join([*pieces, text[position:]])
