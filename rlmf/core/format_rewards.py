"""The strict and the soft format reward."""

from collections import Counter
from typing import NamedTuple

from rlmf.core.tags import TAG, Span, find_pairs, find_spans, has_content, is_valid, read_number, without_thinking


class FormatRewards(NamedTuple):
    strict: float
    soft: float


def format_rewards(text: str) -> FormatRewards:
    """Strict is +1 or -1. Soft is 0 at best and -1 at worst."""
    text = without_thinking(text)
    spans = find_spans(text)
    return FormatRewards(_strict(text, spans), _soft(text, spans))


def _strict(text: str, spans: list[Span]) -> float:
    position = 0
    for sentence, confidence in find_pairs(text, spans):
        if text[position : sentence.outer_start].strip() or not is_valid(read_number(confidence.text)):
            return -1.0
        position = confidence.outer_end
    return 1.0 if position and not text[position:].strip() else -1.0


def _soft(text: str, spans: list[Span]) -> float:
    tags = Counter(TAG.findall(text))
    s_open, s_close = tags["", "sentence"], tags["/", "sentence"]
    c_open, c_close = tags["", "confidence"], tags["/", "confidence"]
    sentences = [span for span in spans if span.kind == "sentence"]
    confidences = [span for span in spans if span.kind == "confidence"]
    valid = [span for span in confidences if is_valid(read_number(span.text))]
    paired = sum(_follows_a_sentence(text, span.outer_start) for span in valid)
    good_sentences = sum(has_content(span.text) for span in sentences)

    if paired == 0:
        return -1.0
    if s_open != s_close or c_open != c_close:
        broken_sentences = (s_open != s_close) * (1 - good_sentences / max(s_open, s_close))
        broken_confidences = (c_open != c_close) * (1 - len(valid) / max(c_open, c_close))
        return -0.5 * broken_sentences - 0.5 * broken_confidences

    not_numbers = sum(bool(span.text) and read_number(span.text) is None for span in confidences)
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
        still_open[kind] = max(0, still_open[kind] + (-1 if slash else 1))
        if following:
            count = _count_words(following)
            words += count
            outside += 0 if any(still_open.values()) else count
    return outside / words


def _count_words(text: str) -> int:
    return sum(map(has_content, text.split()))
