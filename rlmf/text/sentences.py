"""Plain text or Markdown to sentences."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

from rlmf.core.tags import has_content
from rlmf.text.markdown import INLINE_CODE, blocks, marker_of

_WRAPPED_LINE = 50
_ITEM_IN_A_LINE = re.compile(r"(?:^|(?<=[.!?:;] ))(\d{1,3})[.)] +(?=\S)")
# The English tokenizer cuts at spaces, and these scripts have none.
_UNSPACED_STOP = re.compile("[。\uff01\uff1f]+[」』”\uff09]*")
_MAY_HOLD_TWO = re.compile(r"[^\w\s,;:'\"()-]\W*\w")
# The tokenizer's time grows with the square of a word's length.
_LONG_WORD = re.compile(r"(?<=\S{20})\S{40,}(?=\S{5})")
_GOES_ON = re.compile(r"(?:[\"”)]|\.\.\.|\b(?:etc|approx))\.?\s+[a-z]|\b(?:No|Fig|Vol|pp|c|ca|approx)\.\s+\d")


@cache
def _sentencizer() -> tuple[Any, Any]:
    import spacy

    pipeline = spacy.blank("en")
    # Called one by one, the two parts are free of the pipeline's limit on length.
    return pipeline.tokenizer, pipeline.add_pipe("sentencizer")


def split_sentences(text: str) -> list[str]:
    """The sentences as they stand in the text. A list item keeps its marker, and a code block is one sentence.

    A piece with no letter or digit is none.
    """
    found = []
    for block, is_code in _paragraphs(text):
        found += [block] if is_code else [sentence for item in _items(block) for sentence in _sentences(item)]
    return [sentence.strip() for sentence in found if has_content(sentence)]


def _paragraphs(text: str) -> list[tuple[str, bool]]:
    """A line ends its sentence, unless it is long and the next goes on in lower case, as wrapped prose does."""
    spans: list[tuple[int, int, bool]] = []
    may_go_on = False
    for start, end, is_code in blocks(text):
        line = text[start:end].strip()
        goes_on = may_go_on and not is_code and line[:1].islower() and not marker_of(line)
        spans.append((spans.pop()[0] if goes_on else start, end, is_code))
        may_go_on = not is_code and len(line) >= _WRAPPED_LINE and line[0] != "#" and line[-1] not in ".!?:"
    return [(text[start:end].strip(), is_code) for start, end, is_code in spans]


def _items(line: str) -> Iterator[str]:
    """A number starts an item only as part of a count, since "42." may be a sentence."""
    numbered = [(found.start(), int(found[1])) for found in _ITEM_IN_A_LINE.finditer(line)]
    cuts = {found.end() for found in _UNSPACED_STOP.finditer(line)}
    for (first, number), (second, following) in pairwise(numbered):
        if following == number + 1:
            cuts |= {first, second}
    return (line[start:end] for start, end in pairwise(sorted({0, *cuts, len(line)})))


def _sentences(item: str) -> list[str]:
    skipped = len(marker_of(item))
    words = INLINE_CODE.sub(lambda found: "X" * len(found[0]), item[skipped:])
    if not _MAY_HOLD_TWO.search(words):
        return [item]
    words = _LONG_WORD.sub(lambda found: ("x " * len(found[0]))[: len(found[0])], words)
    tokenizer, sentencizer = _sentencizer()
    cuts = [0]
    for sentence in list(sentencizer(tokenizer(words)).sents)[1:]:
        start = sentence.start_char + len(sentence.text) - len(sentence.text.lstrip())
        # The sentencizer gives an opening quote or bracket to the sentence before.
        while words[start - 1] in "\"'“\u2018([*_¿¡":
            start -= 1
        before = words[max(0, start - 12) : start + 1]
        goes_on = any(found.end() == len(before) for found in _GOES_ON.finditer(before))
        if words[start - 1].isspace() and not goes_on:
            cuts.append(skipped + start)
    return [item[start:end] for start, end in pairwise([*cuts, len(item)])]
