"""A user's own read-outs. Each sees only what one generation gives, so it means the same when a model is served."""

from collections.abc import Sequence

from rlmf.core.records import Answer, Readouts, Sentence
from rlmf.core.tags import sentences_of
from rlmf.readouts.table import READOUTS
from rlmf.support.own import calling, is_own, one_for_each, own_function

_KEY = "The read-out"
_ADVICE = "It is given values by name, so take **rest too, and return a number from 0 to 1, or None, for each sentence."


def with_own_readouts(answer: Answer, names: Sequence[str]) -> Answer:
    """The answer with the values of these, in place of those of any others that it held. This imports them."""
    held = {name: values for name, values in (answer.readouts or {}).items() if not is_own(name)}
    if sentences_of(answer):
        held |= {name: _read(name, answer) for name in names}
    return answer.model_copy(update={"readouts": held or None})


def try_readouts(names: Sequence[str], *, tagged: bool) -> None:
    """Call each once on a made-up answer. `tagged` says whether some system will state its confidence."""
    readouts: Readouts = {"tokens": [0.74, 0.27]}
    answer = Answer(
        question="What is the capital of Peru?",
        sentences=[Sentence("It is Lima."), Sentence("It is large.")],
        word_logprobs=[[-0.1, -0.1, -0.1], [-0.2, -0.1, -1.0]],
        readouts=readouts | {"sampled": [0.9, 0.4], "expected": [0.8, 0.5]} if tagged else readouts,
    )
    with_own_readouts(answer, names)


def _read(name: str, answer: Answer) -> list[float | None]:
    read, sentences = own_function(_KEY, name), [sentence.text for sentence in sentences_of(answer)]
    # A copy, which the function is free to change.
    row = answer.model_dump(include={"question", "context", "choices", "messages", "word_logprobs", "readouts"})
    unknown = [None] * len(sentences)
    row["word_logprobs"] = row["word_logprobs"] or list(unknown)
    row["readouts"] = {key: (row["readouts"] or {}).get(key, list(unknown)) for key in READOUTS if READOUTS[key].read}
    with calling(_KEY, name, _ADVICE):
        return one_for_each(read(sentences=sentences, **row), len(unknown))
