"""What can be graded from the words of an answer, with no judge."""

import re
from collections.abc import Sequence

from rlmf.judge import english
from rlmf.judge.names import is_a_short_form
from rlmf.judge.parsing import ParsedAnswer, places_of
from rlmf.judge.words import MONTHS, keys_of, words_of

# Its order of day and month is unknown.
_DATE_IN_DIGITS = re.compile(r"\b\d\d?([./-])\d\d?\1\d{2,4}\b")
_BARE_NAME = re.compile(r"\s*(?!Sorry|Unknow|Unanswer|Unclear|Impossible|No\b|Hm)[A-Z]\w+(?: [A-Z]\w+)*\. ")


def holds_an_answer(answer: str, gold: Sequence[str]) -> bool:
    """True if an accepted answer stands in the text as whole words, whatever the text says of it."""
    words = words_of(answer)
    return any(any(places_of(each, words)) if words_of(each) else each in answer for each in gold)


def is_exactly(answer: str, gold: Sequence[str]) -> bool:
    """Whether it is an accepted answer and no more, whatever its case, accents and spelling of numbers."""
    keys = keys_of(words_of(answer))
    return any(keys_of(words_of(each)) == keys if keys else each.strip(" .") == answer.strip(" .") for each in gold)


def has_other_numbers(question: str, answer: str, accepted: str) -> bool:
    """Whether each holds a number or a month that the other lacks."""
    asked, said, wanted = (
        {w.key for w in words_of(text) if w.is_number or (w.key in MONTHS and w.is_capitalised)}
        for text in (question, answer, accepted)
    )
    return bool(wanted - said and said - wanted - asked) and not _DATE_IN_DIGITS.search(f"{answer} {accepted}")


def shortened(question: str, answer: str, accepted: str) -> str | None:
    """The part of an accepted answer that stands in the text, if it can serve for the whole, as a surname can."""
    said = set(keys_of(words_of(answer)))
    whole = words_of(re.sub(r"\([^()]*\)", "", accepted))
    kept = tuple(word for word in whole if word.key in said)
    return " ".join(word.text for word in kept) if is_a_short_form(question, kept, whole) else None


def guesses(question: str, answer: str) -> bool:
    """Whether some clause gives a name, a number or a guess of its own."""
    reading = ParsedAnswer(question, words_of(answer), [])
    for clause in reading.clauses:
        new = [reading.words[place] for place in reading.new_in(clause)]
        names = any(word.is_number or (word.is_capitalised and not word.starts_sentence) for word in new)
        is_offered = reading.answer_in(clause) and english.GUESSES.intersection(
            keys_of(reading.words[clause.start : clause.end])
        )
        if (names or is_offered) and not reading.is_in_doubt(clause):
            return True
    return _BARE_NAME.match(answer) is not None
