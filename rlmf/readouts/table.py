"""The read-outs, one row each, and the one way from a completion to its sentences with their confidences."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import AfterValidator

from rlmf.core.records import Answer, Readouts, Sentence
from rlmf.core.tags import sentences_in, sentences_of, with_confidences
from rlmf.models.engine import Completion
from rlmf.readouts import expected, sampled, tokens
from rlmf.support.own import is_own

BEST = "best"


@dataclass(frozen=True)
class Readout:
    """One way to get each sentence's c from a generation. None draws a further sample or asks the judge."""

    name: str
    label: str
    """What a sentence calls it."""
    needs_tags: bool
    read: Callable[[Completion, bool], list[float | None] | None] | None
    """Given a completion and whether it is in tags: each sentence's c, or None if it cannot tell any.

    One that needs a fit has none. Its values come from a `Calibration`.
    """


_ROWS = (
    Readout("sampled", "the stated number", True, sampled.read),
    Readout("expected", "the expected number", True, expected.read),
    Readout("tokens", "the probability of its words", False, tokens.read),
    Readout("fitted", "the fitted confidence", False, None),
)
READOUTS = {readout.name: readout for readout in _ROWS}
"""The simplest first."""
STATED = tuple(readout.name for readout in _ROWS if readout.needs_tags)


def _check_name(name: str) -> str:
    if name != BEST and name not in READOUTS and not is_own(name):
        raise ValueError(f"it must be {', '.join(READOUTS)} or {BEST}. Your own is written module:function.")
    return name


ReadoutName = Annotated[str, AfterValidator(_check_name)]


def read_out(completion: Completion, readout: str, *, tagged: bool) -> Answer:
    """Its sentences under every read-out that needs no fit, with this one in place.

    The completion may be drawn, streamed or given. `tagged` says whether the model was to write tags.
    """
    sentences, found = sentences_in(completion.text) if tagged else [], _values(completion, tagged)
    needs_tags = readout in READOUTS and READOUTS[readout].needs_tags
    if tagged and not (sentences or needs_tags) and any((plain := _values(completion, False)).values()):
        # The model ignored the format, which this read-out can do without.
        unstated: Readouts = {name: [None] * len(plain["tokens"]) for name in found}
        tagged, found = False, unstated | plain
    if not tagged:
        sentences = list(map(Sentence, tokens.plain_sentences(completion)))
    answer = Answer(
        text=completion.text,
        sentences=sentences,
        expressed_by="tags" if tagged else "tokens" if found else "none" if sentences else None,
        readouts=found or None,
        word_logprobs=tokens.word_logprobs(completion, tagged),
    )
    return with_readout(answer, "tokens" if needs_tags and not tagged else readout)


def no_richer_than(readout: str) -> list[str]:
    """Those that may stand in for it, the simplest first, and then itself. For a user's own, those without a fit."""
    if is_own(readout):
        return [*(name for name, row in READOUTS.items() if row.read), readout]
    names = list(READOUTS)
    return names[: names.index(readout) + 1] if readout in names else names


def as_it_would_ship(found: Readouts, readout: str) -> list[float | None]:
    """Its values, and where it has none, those of the richest one that may stand in."""
    by_sentence = zip(*(found[name] for name in reversed(no_richer_than(readout)) if name in found), strict=True)
    return [next((c for c in own if c is not None), None) for own in by_sentence]


def with_readout(answer: Answer, readout: str) -> Answer:
    """The answer with this read-out in its sentences and tags. Where it has no value, a simpler one's stands."""
    found = answer.readouts or {}
    if not (usable := [name for name in reversed(no_richer_than(readout)) if name in found]):
        return answer
    values = as_it_would_ship(found, readout)
    sentences = [replace(each, expressed=c) for each, c in zip(sentences_of(answer), values, strict=True)]
    text, is_as_written = answer.text, usable[0] == "sampled" and answer.readout in (None, "sampled")
    if text and answer.expressed_by != "tokens" and not is_as_written:
        text = with_confidences(text, values)
    return answer.model_copy(update={"sentences": sentences, "text": text, "readout": usable[0]})


def _values(completion: Completion, tagged: bool) -> Readouts:
    read = {row.name: row.read(completion, tagged) for row in READOUTS.values() if row.read}
    return {name: values for name, values in read.items() if values is not None}
