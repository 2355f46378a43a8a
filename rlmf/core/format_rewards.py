"""The strict and the soft format reward."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from rlmf.core.tags import (
    TAG,
    Span,
    find_pairs,
    find_self_judgment,
    find_spans,
    has_content,
    is_valid,
    read_confidence,
    self_judgment_in,
    without_thinking,
)

_NO_SELF_JUDGMENT = 0.5

_Read = Callable[[str], float | None]


class FormatRewards(NamedTuple):
    """How well a text keeps to the tags: all or nothing, and by degrees, so that a near miss ranks above no try."""

    strict: float
    soft: float


def format_rewards(text: str, *, percentages: bool = False, inline_self_judgment: bool = False) -> FormatRewards:
    """The two rewards for the tags of one completion.

    Unlike in the reference, an empty sentence and words outside the tags cost reward, and no text scores lower than
    one without a usable pair.

    Args:
        text: The completion. Any thinking before the answer is ignored.
        percentages: Numbers must be written as `85%`. Without it they must be from 0 to 1.
        inline_self_judgment: The text must end with a readable F_pred in `<metascore>` tags. One that does not fails
            the strict format, and loses 0.5 of the soft.

    Returns:
        `strict`, which is +1 for valid pairs and nothing else, or -1; and `soft`, from 0 at best down to -1.
    """
    text = without_thinking(text)
    lacks_one = inline_self_judgment and self_judgment_in(text, percentages=percentages) is None
    if inline_self_judgment and (span := find_self_judgment(text)):
        text = text[: span.outer_start] + text[span.outer_end :]
    spans, read = find_spans(text), partial(read_confidence, percentages=percentages)
    strict, soft = _strict(text, spans, read), _soft(text, spans, read)
    return FormatRewards(-1.0, max(-1.0, soft - _NO_SELF_JUDGMENT)) if lacks_one else FormatRewards(strict, soft)


def _strict(text: str, spans: list[Span], read: _Read) -> float:
    position = 0
    for sentence, confidence in find_pairs(text, spans):
        if text[position : sentence.outer_start].strip() or not is_valid(read(confidence.text)):
            return -1.0
        position = confidence.outer_end
    return 1.0 if position and not text[position:].strip() else -1.0


def _soft(text: str, spans: list[Span], read: _Read) -> float:
    tags = Counter(TAG.findall(text))
    s_open, s_close = tags["", "sentence"], tags["/", "sentence"]
    c_open, c_close = tags["", "confidence"], tags["/", "confidence"]
    sentences = [span for span in spans if span.kind == "sentence"]
    confidences = [span for span in spans if span.kind == "confidence"]
    valid = [span for span in confidences if is_valid(read(span.text))]
    paired = sum(_follows_a_sentence(text, span.outer_start) for span in valid)
    good_sentences = sum(has_content(span.text) for span in sentences)

    if paired == 0:
        return -1.0
    if s_open != s_close or c_open != c_close:
        broken_sentences = (s_open != s_close) * (1 - good_sentences / max(s_open, s_close))
        broken_confidences = (c_open != c_close) * (1 - len(valid) / max(c_open, c_close))
        return -0.5 * broken_sentences - 0.5 * broken_confidences

    not_numbers = sum(bool(span.text) and read(span.text) is None for span in confidences)
    empty_confidences = sum(not has_content(span.text) for span in confidences)
    possible_pairs = min(s_open, c_open)
    penalty = (
        0.25 * abs(s_open - c_open) / max(s_open, c_open)
        + 0.25 * (c_open - len(valid)) / c_open
        + 0.2 * not_numbers / c_open
        + 0.3 * (possible_pairs - paired) / possible_pairs
        + 0.05 * (len(sentences) - good_sentences) / s_open
        + 0.05 * empty_confidences / c_open
        + 0.3 * _share_of_words_outside(text)
    )
    return 0.0 - min(1.0, penalty)


def _follows_a_sentence(text: str, position: int) -> bool:
    while position and text[position - 1].isspace():
        position -= 1
    return text.endswith("</sentence>", 0, position)


def _share_of_words_outside(text: str) -> float:
    pieces = TAG.split(text)
    words = outside = _count_words(pieces[0])
    still_open = {"sentence": 0, "confidence": 0}
    for slash, kind, following in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        if kind in still_open:
            still_open[kind] = max(0, still_open[kind] + (-1 if slash else 1))
        if following:
            count = _count_words(following)
            words += count
            outside += 0 if any(still_open.values()) else count
    return outside / words


def _count_words(text: str) -> int:
    return sum(map(has_content, text.split()))
