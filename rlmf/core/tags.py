"""The answer format: `<sentence>…</sentence><confidence>…</confidence>`, repeated.

One `<metascore>…</metascore>` may follow, with the model's self-judgment. A number is from 0 to 1, or a percentage.
"""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypeGuard

from rlmf.core.records import Answer, Sentence

_KINDS = ("sentence", "confidence", "metascore")
TAG = re.compile(f"<(/?)({'|'.join(_KINDS)})>")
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
        """Where its opening tag begins in the text."""
        return self.start - len(f"<{self.kind}>")

    @property
    def outer_end(self) -> int:
        """Where its closing tag ends in the text."""
        return self.end + len(f"</{self.kind}>")


class Pair(NamedTuple):
    """A sentence and the confidence that follows it, which may or may not be a number."""

    sentence: Span
    confidence: Span


def has_content(text: str) -> bool:
    """Whether it holds a letter or digit of any script. The reference counts only those of ASCII."""
    return _LETTER_OR_DIGIT.search(text) is not None


def read_number(text: str) -> float | None:
    """A plain decimal, such as `0.5`, `.5`, `1.` or `-2`. None for anything else, such as `nan`, `5e-1` or `0_5`."""
    if not _NUMBER.fullmatch(text):
        return None
    number = float(text)
    return number if math.isfinite(number) else None


def read_confidence(text: str, *, percentages: bool | None = None) -> float | None:
    """On the scale from 0 to 1. A percentage needs its sign, so that `1` has one meaning.

    `percentages` says which of the two ways of writing counts. None takes both.
    """
    is_one = text.endswith("%")
    if percentages not in (None, is_one) or (number := read_number(text.removesuffix("%").rstrip())) is None:
        return None
    return number / 100 if is_one else number


def write_confidence(value: float, decimals: int, *, percentages: bool = False) -> str:
    """Rounded to so many decimals of the scale from 0 to 1. A percentage is a whole number."""
    return f"{round(value, decimals):.0%}" if percentages else f"{value:.{decimals}f}"


def sentences_of(answer: Answer) -> list[Sentence]:
    """Those stored with the answer, or else those in the tags of its text."""
    return sentences_in(answer.text or "") if answer.sentences is None else answer.sentences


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
    """Each sentence with content that has only whitespace before a confidence. A broken pair leaves the next whole.

    `spans` saves finding them again.
    """
    return [
        Pair(left, right)
        for left, right in pairwise(find_spans(text) if spans is None else spans)
        if (left.kind, right.kind) == ("sentence", "confidence")
        and has_content(left.text)
        and not text[left.outer_end : right.outer_start].strip()
    ]


def parse(text: str, *, percentages: bool | None = False) -> list[Sentence]:
    """The sentences of a tagged answer. It never raises: what is no whole pair is passed over.

    Args:
        text: An answer, such as `<sentence>Lima.</sentence><confidence>0.8</confidence>`.
        percentages: A number is written as `85%` and read as 0.85. None takes both ways of writing it.

    Returns:
        A `Sentence` for each pair. Its `expressed` is None where the confidence is no number, and is kept as written
        where it lies outside 0 to 1.
    """
    return [
        Sentence(sentence.text, read_confidence(confidence.text, percentages=percentages))
        for sentence, confidence in find_pairs(text)
    ]


def sentences_in(text: str) -> list[Sentence]:
    """Of any model's answer, whichever way it writes its numbers. Only RL's rewards hold it to one."""
    return parse(text, percentages=None)


def find_self_judgment(text: str) -> Span | None:
    """The inline self-judgment, if there is just one, with nothing between it and the last confidence."""
    spans = find_spans(text)
    if len(spans) < 2 or spans[-2].kind != "confidence" or text[spans[-2].outer_end : spans[-1].outer_start].strip():
        return None
    return spans[-1] if [span for span in spans if span.kind == "metascore"] == spans[-1:] else None


def self_judgment_in(text: str, *, percentages: bool | None = None) -> float | None:
    """The F_pred that an answer ends with, or None if it is missing, misplaced or not from 0 to 1."""
    span = find_self_judgment(text)
    number = read_confidence(span.text, percentages=percentages) if span else None
    return number if is_valid(number) else None


def without_a_cut_off_tag(text: str) -> str:
    """For an answer in tags, which may reach its limit in the middle of one."""
    before, bracket, begun = text.rpartition("<")
    return before if bracket and any(kind.startswith(begun.removeprefix("/")) for kind in _KINDS) else text


def plain_text(text: str) -> str:
    """The answer as the judge sees it: no thinking, tags or numbers of theirs, even where the tags are broken."""
    text = without_thinking(text)
    is_in_tags = TAG.search(text) or (text.strip() != "<" and "<sentence".startswith(text.strip()))
    pieces = TAG.split(without_a_cut_off_tag(text) if is_in_tags else text)
    kept = [pieces[0]]
    for slash, kind, following in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        if following and (slash or kind == "sentence"):
            touches = kept[-1][-1:].strip() and following[0].strip()
            kept.append(f" {following}" if touches else following)
    return "".join(kept).strip()


def tag(sentence: str, confidence: str) -> str:
    """One pair of the answer format. The confidence is already written out, as by `write_confidence`."""
    return f"<sentence>{sentence}</sentence><confidence>{confidence}</confidence>"


def with_self_judgment(text: str, self_judgment: str) -> str:
    """A tagged answer, and after it its F_pred."""
    return f"{text}<metascore>{self_judgment}</metascore>"


def with_confidences(text: str, confidences: Sequence[float | None], decimals: int = 2) -> str:
    """The same answer with another number in each pair for which one is given. A percentage stays one."""
    pieces, position = [], 0
    for pair, confidence in zip(find_pairs(text), confidences, strict=False):
        if confidence is not None:
            number = write_confidence(confidence, decimals, percentages=pair.confidence.text.endswith("%"))
            pieces += [text[position : pair.confidence.start], number]
            position = pair.confidence.end
    return "".join([*pieces, text[position:]])
