"""The choice that an answer makes among those that its question offers."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from rlmf.judge import english
from rlmf.judge.final import Final
from rlmf.judge.parsing import ParsedAnswer, WordRange, places_of
from rlmf.judge.words import Words, keys_of, words_of

_YES_AND_NO = ("yes", "no")
_LISTS = frozenset(("or", "and", "both"))
_BEFORE_A_LETTER = _LISTS | {"not", "but", "than", "because", "since", "while"}
_AFTER_A_LETTER = _LISTS | {"is", "because", "since"}
_MOST_NAMED = 200


def chosen(question: str, answer: Final, choices: Sequence[str]) -> set[str]:
    """The choices that the answer makes, by letter or by text. The set is empty if its words leave that open."""
    bare = answer.text.removesuffix(".")
    if exact := [choice for choice in choices if choice.removesuffix(".") == bare]:
        return {exact[0]}
    # The stop after an option's letter ends a sentence, where that after an initial does not.
    text = re.sub(r"\b([A-Z])\.(?= (?![A-Z]\.))", r"\1!", answer.text)
    # A bracket opens a clause, which would part a letter from its negation.
    words = words_of(re.sub(r"(?:(?<=[Nn]ot )|(?<=n't )|(?<=nor ))\(([A-Za-z])\)", r"\1", text))
    named = _by_text(words, choices)
    named |= _by_letter(ParsedAnswer(question, words, list(named)), named, choices)
    reading = ParsedAnswer(question, words, list(named))
    made = {
        span: named[span]
        for span in sorted(named)[-_MOST_NAMED:]
        if not (reading.is_denied(span) or reading.is_in_doubt(span))
    }
    if len(set(made.values())) < 2:
        return set(made.values())
    # Of several, the answer is the one that opens or closes the reply, with little else.
    runs = _runs(reading, list(made))
    plain = [run for run in runs if all(_says_only(reading, span) for span in run)]
    ends = [run for run in plain if run is runs[0] or (run is runs[-1] and not answer.is_announced)]
    return {made[span] for run in ends for span in run}


def _by_text(words: Words, choices: Sequence[str]) -> dict[WordRange, str]:
    """ "York" is in "New York", and is not chosen by it."""
    named: dict[WordRange, str] = {}
    taken: set[int] = set()
    for choice in sorted(choices, key=lambda each: -len(words_of(each))):
        for span in places_of(choice.lower() if choice.lower() in _YES_AND_NO else choice, words):
            goes_on = span.end < len(words) and not words[span.end].follows_a_pause
            # "No idea" and "yes is wrong" are no answers.
            if not taken.intersection(range(*span)) and not (choice.lower() in _YES_AND_NO and goes_on):
                named[span] = choice
                taken.update(range(*span))
    return named


def _by_letter(reading: ParsedAnswer, by_text: dict[WordRange, str], choices: Sequence[str]) -> dict[WordRange, str]:
    """Neither "C. S. Lewis" nor "Carbon (C)" picks option C by its letter, nor "a" or "vitamin C" theirs."""
    words, lettered = reading.words, dict(zip(ascii_uppercase, choices, strict=False))
    taken = {place for span in by_text for place in range(*span)}
    symbols = {span.end for span in by_text if span.end < len(words) and "(" in words[span.end].gap}
    named, in_names = dict[WordRange, str](), dict[WordRange, str]()
    for place, word in enumerate(words):
        if word.text.upper() not in lettered or place in taken or word.gap in ("'", "-", "."):
            continue
        following = words[place + 1] if place + 1 < len(words) else None
        stands_apart = (
            following is None or following.gap.strip() or following.key in _AFTER_A_LETTER or "\n" in following.gap
        )
        is_a_word = (word.text in "AI" or word.text.islower()) and not (stands_apart or place + 1 in taken)
        is_an_article = word.text == "a" and place + 1 in taken and not stands_apart
        is_an_initial = following is not None and len(following.text) == 1 and following.gap.strip(" ") == "."
        before = WordRange(max(0, place - 1), place)
        is_in_a_name = word.gap == " " and reading.new_in(before) and words[before.start].key not in _BEFORE_A_LETTER
        if not (is_a_word or is_an_article or is_an_initial or place in symbols):
            (in_names if is_in_a_name else named)[WordRange(place, place + 1)] = lettered[word.text.upper()]
    # Where every other letter is ruled out, the one in "that leaves C" is an option's too.
    if named and all(reading.is_denied(span) or reading.is_in_doubt(span) for span in named):
        named |= in_names
    # "Tin (C)" names one choice twice, and must leave no word over.
    return named | {
        WordRange(s.end, s.end + 1): c for s, c in by_text.items() if s.end in symbols and len(words[s.end].text) == 1
    }


def _runs(reading: ParsedAnswer, spans: Sequence[WordRange]) -> list[list[WordRange]]:
    """Choices that are listed together, as in "B or D"."""
    runs: list[list[WordRange]] = []
    for span in spans:
        between = reading.words[runs[-1][-1].end : span.start + 1] if runs else ()
        new = {
            reading.words[place].key for place in reading.new_in(WordRange(span.start + 1 - len(between), span.start))
        }
        is_listed = new <= _LISTS and not any(word.starts_sentence for word in between)
        if runs and (is_listed or between[0].key == "or" or english.GUESSES.intersection(keys_of(between[-4:]))):
            runs[-1].append(span)
        else:
            runs.append([span])
    return runs


def _says_only(reading: ParsedAnswer, span: WordRange) -> bool:
    return all(
        reading.words[place].key in _LISTS | english.CONTRASTS for place in reading.new_in(reading.clause_of(span))
    )
