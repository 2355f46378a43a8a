"""The `tokens` read-out: the probability of a sentence's own words."""

import math
import re

from rlmf.core.tags import find_pairs, has_content, plain_text, without_thinking
from rlmf.models.engine import Completion
from rlmf.text.markdown import marker_of
from rlmf.text.sentences import split_sentences

_TAG = r"</?(?:sentence|confidence|metascore)>"
_NOT_SAID = re.compile(rf"<(?:confidence|metascore)>.*?(?={_TAG}|\Z)|{_TAG}", re.DOTALL)


def read(completion: Completion, tagged: bool) -> list[float | None] | None:
    """The product over each sentence's word tokens. It falls with length, and with the ways to word a fact."""
    found = word_logprobs(completion, tagged)
    return None if found is None else [math.exp(sum(logs)) if logs else None for logs in found]


def word_logprobs(completion: Completion, tagged: bool) -> list[list[float] | None] | None:
    """For each sentence, those of its tokens that write a letter or digit of it. None if no sentence has them all."""
    if completion.tokens is None:
        return None
    text, found = _only_words(completion.text), list[list[float] | None]()
    writer, logs_of = list[int](), list[list[float | None]]([[]])
    for token in completion.tokens:
        # A token without text holds the first bytes of the next one's character, and is counted with it.
        logs_of[-1].append(token.logprob)
        if token.text:
            writer += [len(logs_of) - 1] * len(token.text)
            logs_of.append([])
    for start, end in _tagged_places(completion.text) if tagged else _plain_places(text, plain_sentences(completion)):
        start += len(marker_of(text[start:end]))
        writers = dict.fromkeys(writer[place] for place in range(start, end) if has_content(text[place]))
        logs = [log for each in writers for log in logs_of[each]]
        known = [round(log, 6) for log in logs if log is not None]
        found.append(known if known and len(known) == len(logs) else None)
    return found if any(found) or not found else None


def plain_sentences(completion: Completion) -> list[str]:
    """While an answer is being streamed, its last sentence may not be whole."""
    return split_sentences(plain_text(completion.text))[: None if completion.finish else -1]


def _tagged_places(text: str) -> list[tuple[int, int]]:
    return [(text.index(span.text, span.start), span.end) for span, _ in find_pairs(text)]


def _only_words(text: str) -> str:
    """With spaces in place of the thinking, the tags and their numbers."""
    return _NOT_SAID.sub(lambda found: " " * len(found[0]), without_thinking(text)).rjust(len(text))


def _plain_places(text: str, sentences: list[str]) -> list[tuple[int, int]]:
    """Spaces are passed over, since a sentence has one where the text has a stray tag."""
    places = [place for place, character in enumerate(text) if not character.isspace()]
    squeezed, found, end = "".join(text.split()), [], 0
    for sentence in sentences:
        own = "".join(sentence.split())
        start = squeezed.index(own, end)
        end = start + len(own)
        found.append((places[start], places[end - 1] + 1))
    return found
