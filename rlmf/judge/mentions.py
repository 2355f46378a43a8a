"""What an answer does with an accepted one that stands in it: gives it, denies it, or lists it among guesses."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from rlmf.judge.names import is_a_fuller_name, name_around
from rlmf.judge.parsing import ParsedAnswer, WordRange, places_of
from rlmf.judge.rivals import has_a_rival, is_a_guess, is_overruled
from rlmf.judge.words import words_of

_MOST_MENTIONS = 50


class Stance(IntEnum):
    """From the weakest to the strongest."""

    REJECTED = 0
    """Denied, one guess of several, or overruled by another answer."""
    IN_A_LONGER_NAME = 1
    UNCLEAR = 2
    ASSERTED = 3
    """Said, among other things."""
    ALONE = 4
    """Said, with little else."""


class Mention(NamedTuple):
    """One accepted answer as it stands in a reply."""

    stance: Stance
    accepted: str
    name: str
    """The whole name of which it is a part."""


def best_mention(question: str, answer: str, gold: Sequence[str]) -> Mention | None:
    """The strongest stance that the answer takes on any accepted answer. None if it names none."""
    words = words_of(answer)
    found = [(span, accepted) for accepted in gold for span in places_of(accepted, words)]
    reading = ParsedAnswer(question, words, [span for span, _ in found])
    mentions = [
        Mention(_stance(reading, span, accepted), accepted, reading.text_of(name_around(reading, span)))
        for span, accepted in sorted(found, key=lambda each: (each[0].start, -each[0].end))[:_MOST_MENTIONS]
        if not reading.repeats_the_question(span)
    ]
    best = max(mentions, key=lambda mention: (mention.stance, len(mention.accepted)), default=None)
    if best and best.stance > Stance.UNCLEAR and any(reading.is_denied(span) for span, _ in found[:_MOST_MENTIONS]):
        return best._replace(stance=Stance.UNCLEAR)
    return best


def _stance(reading: ParsedAnswer, span: WordRange, accepted: str) -> Stance:
    name = name_around(reading, span)
    if (
        reading.is_denied(name)
        or reading.is_called_wrong(name)
        or is_a_guess(reading, name)
        or is_overruled(reading, name)
    ):
        return Stance.REJECTED
    if reading.is_in_doubt(name) or has_a_rival(reading, name):
        return Stance.UNCLEAR if name == span else Stance.IN_A_LONGER_NAME
    if name != span:
        return Stance.ASSERTED if is_a_fuller_name(reading, span, name, accepted) else Stance.IN_A_LONGER_NAME
    return Stance.ASSERTED if any(reading.is_new) else Stance.ALONE
