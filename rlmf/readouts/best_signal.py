"""The best that an answer holds of how far to trust each sentence, and the one value that decides its hand-over."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Literal

from rlmf.core.records import Answer, Sentence
from rlmf.core.systems import NUMERIC, SYSTEMS, Cost
from rlmf.core.tags import TAG, is_valid, plain_text, sentences_of
from rlmf.readouts.table import READOUTS
from rlmf.support.errors import UserError
from rlmf.text.counted import which_count

Over = Literal["weakest", "mean"]
"""What stands for an answer's sentences. The first release set its thresholds on the mean."""

CONFIDENCE, INTRINSIC, GROUNDED, P_CORRECT = "confidence", "intrinsic", "grounded", "p_correct"
PROBES = ("p_true", "p_ik", "p_yes", "log_probability", "sample_entropy")
SIGN_OF_THE_LOGARITHM = {"log_probability": 1, "sample_entropy": -1}
_CONFIDENT_SYSTEMS = {NUMERIC, *(name for name, system in SYSTEMS.items() if system.cost != Cost.UNTRAINED)}

Values = list[float | None]


@dataclass(frozen=True)
class BestSignal:
    """One signal of one answer. `name` is `confidence`, or what stands in for it."""

    name: str
    sentences: list[Sentence]
    values: Values
    """For each sentence, from 0 to 1. None where it is unknown, or the sentence claims nothing."""
    value: float | None
    """That of the weakest claim."""
    weakest: Sentence | None
    """None where the signal is of the whole answer and cannot tell its claims apart, or there is no claim."""


def owes_a_confidence(answer: Answer) -> bool:
    """It has one, or was to give one and failed. Nothing stands in for that."""
    if answer.expressed_by:
        return answer.expressed_by != "none"
    is_stated = any(sentence.expressed is not None for sentence in answer.sentences or [])
    return is_stated or answer.system in _CONFIDENT_SYSTEMS or TAG.search(answer.text or "") is not None


def best_signal(answer: Answer, prefer: str | None = None, *, owes: bool | None = None) -> BestSignal | None:
    """Its confidence, or else the first that it has of `prefer`, a read-out, g, grounded, p_correct and its `signals`.

    `owes` is for a caller who knows from the system's other answers that this one was to state a confidence.
    """
    if not (owes_a_confidence(answer) if owes is None else owes):
        found = stand_ins(answer)
        return found.get(prefer or "") or next(iter(found.values()), None)
    sentences = sentences_of(answer)
    counted = which_count(sentences, answer.question)
    values = _of_claims([sentence.expressed for sentence in sentences], counted)
    # An unreadable claim is the weakest.
    weakest = min(
        compress(sentences, counted), key=lambda s: s.expressed if is_valid(s.expressed) else -1, default=None
    )
    value = weakest.expressed if weakest and is_valid(weakest.expressed) else None
    return BestSignal(CONFIDENCE, sentences, values, value, weakest)


def stand_ins(answer: Answer) -> dict[str, BestSignal]:
    """Every signal that could stand in for its confidence, the best first.

    The richest stored read-out comes first. Of its `signals`, only those from 0 to 1 count, and `log_probability` does
    as its exponential, and `sample_entropy` H as exp(-H).
    """
    sentences = sentences_of(answer) or [Sentence(plain_text(answer.text or ""))]
    counted, found = which_count(sentences, answer.question), dict[str, BestSignal]()
    for name, held in _held(answer, sentences):
        values = _of_claims(held if isinstance(held, list) else [held] * len(sentences), counted)
        if known := [(value, place) for place, value in enumerate(values) if value is not None]:
            value, place = min(known)
            weakest = sentences[place] if isinstance(held, list) or len(known) == 1 else None
            found.setdefault(name, BestSignal(name, sentences, values, value, weakest))
    return found


def signal_named(name: str | None, answers: Sequence[Answer]) -> str | None:
    """The signal that a user means, which some answer that states no confidence must have."""
    if name is None:
        return None
    name, held = INTRINSIC if name == "g" else name, dict[str, BestSignal]()
    for answer in answers:
        held |= {} if owes_a_confidence(answer) else stand_ins(answer)
        if name in held:
            return name
    choice = f"They have {', '.join(map(short_name, held))}." if held else "Leave it out."
    raise UserError(f"--signal is for answers that state no confidence, and none of those has {name!r:.40}. {choice}")


def short_name(signal: str) -> str:
    """As a user types and reads it: g is stored as `intrinsic`."""
    return "g" if signal == INTRINSIC else signal


def _of_claims(values: Values, counted: Sequence[bool]) -> Values:
    return [value if counts and is_valid(value) else None for value, counts in zip(values, counted, strict=True)]


def _held(answer: Answer, sentences: Sequence[Sentence]) -> Iterator[tuple[str, Values | float | None]]:
    for name in reversed(READOUTS):
        if len(values := (answer.readouts or {}).get(name, [])) == len(sentences):
            yield name, values
    yield INTRINSIC, [sentence.intrinsic for sentence in sentences]
    yield GROUNDED, [sentence.grounded for sentence in sentences]
    yield P_CORRECT, answer.p_correct
    signals = answer.signals or {}
    for name in [*(name for name in PROBES if name in signals), *sorted(signals.keys() - set(PROBES))]:
        if (value := signals[name]) is not None and name in SIGN_OF_THE_LOGARITHM:
            logarithm = SIGN_OF_THE_LOGARITHM[name] * value
            value = math.exp(min(logarithm, 0)) if logarithm <= 1e-6 else None
        yield name, value
