"""Plain text to sentences."""

from functools import cache
from typing import Any

from rlmf.core.tags import has_content


@cache
def _pipeline() -> Any:
    import spacy

    pipeline = spacy.blank("en")
    pipeline.add_pipe("sentencizer")
    return pipeline


def split_sentences(text: str) -> list[str]:
    """The sentences as they stand in the text. A piece with no letter or digit is none."""
    return [sentence.text.strip() for sentence in _pipeline()(text).sents if has_content(sentence.text)]
