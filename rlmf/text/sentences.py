"""Plain text or Markdown to sentences."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

from rlmf.core.tags import has_content
from rlmf.text.markdown import blocks, marker_of
from rlmf.text.stops import Referee, sentence_starts
from rlmf.text.words import CONJUNCTIONS, DETERMINERS, PREPOSITIONS

_WRAPPED_LINE = 50
_NEEDS_MORE = CONJUNCTIONS | DETERMINERS | PREPOSITIONS
_ITEM_IN_A_LINE = re.compile(r"(?:^|(?<=[.!?:;] ))(\d{1,3})[.)] +(?=\S)")
# These are no marker to Markdown, and "A. Smith" keeps its initial either way.
_ENUMERATOR = re.compile(r"[*_]*(?:Step )?(?:\d{1,3}|[IVX]+|[ivx]+|[a-z]|[A-Z](?=\.[*_]* +\S+ ))\.[*_]* +")
_MAY_HOLD_TWO = re.compile(r"[^\w\s,;:'\"()-][\s,;:'\"()-]*+\w")
_LONGEST_ABBREVIATION = 6


def split_sentences(text: str) -> list[str]:
    """The sentences as they stand in the text. A list item keeps its marker. A row, a heading or code is one sentence.

    A piece with no letter or digit is none.
    """
    found = []
    for block, is_prose in paragraphs(text):
        found += [block[start:end] for start, end in _spans(block, _is_an_abbreviation)] if is_prose else [block]
    return [sentence for sentence in found if has_content(sentence)]


def plain_spans(line: str) -> list[tuple[int, int]]:
    """The places of a line's sentences, without spaCy, which loads torch. A short name and a stop may not end one."""
    return _spans(line, lambda word: len(word) < _LONGEST_ABBREVIATION and word.istitle())


def paragraphs(text: str) -> Iterator[tuple[str, bool]]:
    """Each block, and whether it is prose. A line ends its sentence, unless the prose was wrapped."""
    spans: list[tuple[int, int, bool]] = []
    previous = ""
    for block in blocks(text):
        line, is_prose = text[block.start : block.end], block.kind == "prose"
        goes_on = is_prose and previous and is_wrapped(previous, text[spans[-1][1] : block.start], line)
        spans.append((spans.pop()[0] if goes_on else block.start, block.end, is_prose))
        previous = line if is_prose else ""
    return ((text[start:end], is_prose) for start, end, is_prose in spans)


def is_wrapped(line: str, gap: str, following: str) -> bool:
    """Whether a line's last sentence goes on in the next."""
    if gap.count("\n") != 1 or gap.startswith("  ") or line[-1] in ".!?:" or marker_of(following):
        return False
    words = line.split()
    if _ENUMERATOR.match(following) or len(words) < 3:
        return False
    if words[-1] in _NEEDS_MORE:
        return True
    is_long = len(line) >= _WRAPPED_LINE
    return (is_long or following[-1] in ".!?") if following[0].islower() else (is_long and line[-1] == ",")


def _spans(line: str, is_abbreviation: Referee) -> list[tuple[int, int]]:
    if not _MAY_HOLD_TWO.search(line):
        return [(0, len(line))]
    cuts = {0, len(line)}
    for start, end in pairwise(sorted({*cuts, *_items(line)})):
        words = start + len(marker_of(line[start:end]))
        words = found.end() if (found := _ENUMERATOR.match(line, words, end)) else words
        cuts |= {start, *(words + cut for cut in sentence_starts(line[words:end], is_abbreviation))}
    parts = [(start, line[start:end]) for start, end in pairwise(sorted(cuts))]
    return [(at + len(part) - len(part.lstrip()), at + len(part.rstrip())) for at, part in parts if part.strip()]


def _items(line: str) -> Iterator[int]:
    """A number starts an item only as part of a count, since "42." may be a sentence."""
    for first, second in pairwise(_ITEM_IN_A_LINE.finditer(line)):
        if int(second[1]) == int(first[1]) + 1:
            yield from (first.start(), second.start())


@lru_cache(4096)
def _is_an_abbreviation(word: str) -> bool:
    """spaCy's tokenizer leaves the full stop on the ones that it knows."""
    if len(word) > _LONGEST_ABBREVIATION or not word.isalpha() or word.isupper():
        return False
    return len(_tokenizer()(f"{word}.")) == 1


@cache
def _tokenizer() -> Any:
    import spacy

    return spacy.blank("en").tokenizer
