"""Whether a longer or a shorter name is still that of the same thing."""

from rlmf.judge import english
from rlmf.judge.parsing import LONGEST_NAME, ParsedAnswer, WordRange
from rlmf.judge.words import MONTHS, Words, keys_of, words_of


def name_around(reading: ParsedAnswer, span: WordRange) -> WordRange:
    """With the words that make it part of a longer name."""
    start, end = span
    if reading.words[start].is_number or reading.words[end - 1].is_number:
        return span

    def is_a_name(place: int) -> bool:
        return (
            reading.is_new[place]
            and reading.words[place].is_capitalised
            and reading.key(place) not in english.NOT_NAMES
        )

    while span.start - start < LONGEST_NAME and reading.joins(start) and is_a_name(start - 1):
        start -= 1
    while end - span.end < LONGEST_NAME and reading.joins(end) and is_a_name(end):
        end += 1
    owner = start - 2 - (reading.key(start - 1) == "the")
    if (
        owner >= 0
        and reading.key(owner + 1) == "of"
        and is_a_name(owner)
        and reading.key(owner) not in english.POLITIES
    ):
        start = start if reading.words[owner].starts_sentence and reading.key(owner).endswith("s") else owner
    # Without capitals, a compound can be told from a sentence only where it is all that the clause says.
    clause = reading.clause_of(span)
    new = reading.new_in(clause)
    if (start, end) != span or not 0 < len(new) <= 2 or not all(_may_be_a_noun(reading, place) for place in new):
        return WordRange(start, end)
    first, last = min(start, new[0]), max(end, new[-1] + 1)
    # "A pupil of Plato" and "Plato's pupil" are someone else.
    if (new[-1] == start - 2 and reading.key(start - 1) == "of" and reading.key(new[0] - 1) in english.ARTICLES) or (
        new[0] == end + 1 and reading.key(end) == "s" and last == clause.end
    ):
        return span if reading.key(new[-1]) in english.POLITIES else WordRange(first, last)
    is_whole = last - first == end - start + len(new) and all(map(reading.joins, range(first + 1, last)))
    opens = first == start or (
        not reading.words[start].is_capitalised and (first == clause.start or reading.key(first - 1) in english.LEADS)
    )
    closes = last in (end, clause.end) or reading.key(last) in english.COPULAS
    return WordRange(first, last) if is_whole and opens and closes else span


def is_a_fuller_name(reading: ParsedAnswer, span: WordRange, name: WordRange, accepted: str) -> bool:
    """A first name or a maker before a name says which one. Before a place's name, it makes another place."""
    if english.TELLS_APART.intersection(reading.key(place) for place in range(*name) if place not in range(*span)):
        return False
    if {"of", "s"}.intersection(keys_of(reading.words[name.start : span.start] + reading.words[span.end : name.end])):
        return False
    if reading.asked & english.PEOPLE:
        return name.end == span.end or span.end - span.start == 1
    is_proper = not accepted.islower() and all(word.is_capitalised for word in reading.words[name.start : span.start])
    return name.end == span.end and is_proper and not reading.asked & english.PLACES


def is_a_short_form(question: str, part: Words, whole: Words) -> bool:
    """ "Nixon" is one of "Richard Nixon" and "1968" of "May 1968", but "York" is none of "New York"."""
    asked, dropped = set(keys_of(words_of(question))), set(keys_of(whole)) - set(keys_of(part)) - english.FILLERS
    meant = [word for word in part if word.key not in english.FILLERS]
    if not meant or part[-1] != whole[-1] or dropped & (english.TELLS_APART | english.NEGATORS | {"and"}):
        return False
    if not dropped:
        return True
    if part[-1].is_number:
        return bool(dropped.intersection(MONTHS)) and not asked & {"date", "day", "month"}
    if any("," in word.gap for word in whole) or any(key[0].isdigit() for key in dropped):
        return False
    return bool(asked & english.PEOPLE and part[-1].is_capitalised) or (len(meant) > 1 and not asked & english.PLACES)


def _may_be_a_noun(reading: ParsedAnswer, place: int) -> bool:
    word = reading.words[place]
    return (
        word.key.isascii()
        and word.key.isalpha()
        and not word.key.endswith(("ly", "ed"))
        and word.key not in english.NOT_NAMES
    )
