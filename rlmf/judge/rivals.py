"""Other answers beside the accepted one: in a list of guesses, or in a clause of their own."""

from collections.abc import Iterator, Sequence

from rlmf.judge import english
from rlmf.judge.parsing import LONGEST_NAME, ParsedAnswer, WordRange
from rlmf.judge.words import Word, Words, keys_of

_LONGEST_LIST = 50
_WORDS_AROUND_A_LIST = 3


def is_a_guess(reading: ParsedAnswer, name: WordRange) -> bool:
    """It is one of several answers on offer: joined to another by "or", or in a bare list of three or more."""
    before, after = list(_listed(reading, name, -1)), list(_listed(reading, name, 1))
    rivals = [item for item, _ in before + after if reading.new_in(item)]
    links = [link for _, link in before + after]
    # "Denali, or Mount McKinley" explains a name, where "Denali or Logan" offers a second one.
    if links == [", or"] or not rivals or _names_it(reading, min([name, *rivals]).start):
        return False
    is_a_long_list = len(rivals) > 1 and _is_a_bare_list(reading, [name, *rivals], _WORDS_AROUND_A_LIST)
    return is_a_long_list or any("or" in link for link in links)


def is_overruled(reading: ParsedAnswer, name: WordRange) -> bool:
    """A later clause such as "but it is Melbourne" gives another answer."""
    for clause in reading.clauses:
        rival = reading.answer_in(clause) if clause.start >= name.end else None
        if rival and _are_alike(reading, name, rival) and _is_given_alike(reading, name, rival):
            opening = range(clause.start - (reading.key(clause.start - 1) in english.CONTRASTS), rival.start)
            if (english.CONTRASTS | english.HEDGES).intersection(map(reading.key, opening)) and _is_offered(
                reading, rival, clause
            ):
                return True
    return False


def has_a_rival(reading: ParsedAnswer, name: WordRange) -> bool:
    """Another clause reads as an answer too. Once the answer is plainly given, only a bare name competes."""
    is_plain = reading.new_in(reading.clause_of(name)) == reading.new_in(name)
    for clause in reading.clauses:
        rival = reading.answer_in(clause)
        if rival is None or not _are_alike(reading, name, rival) or rival.start in range(*name):
            continue
        if rival == clause:
            # Set off by commas, a bare name only says more of its neighbour, unless it opens the answer.
            if _is_a_sentence(reading, clause) or (clause.start == 0 and not is_plain):
                return True
        elif (
            (rival.start < name.start or not is_plain)
            and _is_given_alike(reading, name, rival)
            and _is_offered(reading, rival, clause)
        ):
            return True
    listed = [(item, link) for step in (-1, 1) for item, link in _listed(reading, name, step) if reading.new_in(item)]
    return any(link == ", or" for _, link in listed) or _is_a_bare_list(reading, [name, *(item for item, _ in listed)])


def _is_a_bare_list(reading: ParsedAnswer, items: Sequence[WordRange], other_words: int = 0) -> bool:
    """The items are all that the answer says, to a question that asks for one."""
    others = sum(reading.is_new[: min(items).start]) + sum(reading.is_new[max(items).end :])
    return len(items) > 1 and others <= other_words and not reading.asked & english.SEVERAL


def _names_it(reading: ParsedAnswer, place: int) -> bool:
    """After "also known as", a list is of one thing's names."""
    before = set(keys_of(reading.words[max(0, place - 4) : place]))
    return "also" in before and bool(before & {"known", "called"})


def _listed(reading: ParsedAnswer, name: WordRange, step: int) -> Iterator[tuple[WordRange, str]]:
    """The items on one side of it in a list, each with what joins it on: "," (or "and"), "or", or ", or"."""
    item = name
    for _ in range(_LONGEST_LIST):
        edge = item.end if step > 0 else item.start - 1
        place = edge
        while reading.key(place) in english.IN_A_LIST and place not in reading.known:
            place += step
        if not 0 <= place < len(reading.words):
            return
        low, high = sorted((edge - step, place))
        between = set(keys_of(reading.words[low + 1 : high]))
        marks = "".join(word.gap for word in reading.words[low + 1 : high + 1])
        far = place
        while (
            reading.joins(far + (step > 0))
            and _continues(reading, far + step, place)
            and abs(far - place) < LONGEST_NAME
        ):
            far += step
        item = WordRange(min(place, far), max(place, far) + 1)
        alike = _are_alike(reading, name, item)
        # "Sodium, a metal" is no list, and "the Nile, the Rhine" is one.
        describes = bool(between & english.ARTICLES) and reading.key(name.start - 1) not in english.ARTICLES
        alike = alike and not (describes and step > 0 and not reading.words[place].is_capitalised)
        is_parted = any(mark in marks for mark in ",/;?\n") or (marks == " " and reading.words[place].is_number)
        if "or" in between and (alike or not reading.words[name.start].is_number):
            explains = (
                ("," in marks or "(" in marks)
                and not between & english.HEDGES
                and not reading.words[name.start].is_number
            )
            yield item, ", or" if explains else "or"
        elif alike and between & english.HEDGES and not between & english.COPULAS:
            yield item, "or"
        elif alike and not between & english.COPULAS and ("and" in between or is_parted):
            yield item, ","
        else:
            return


def _continues(reading: ParsedAnswer, place: int, first: int) -> bool:
    is_said = (reading.is_new[place] or place in reading.known) and not reading.words[place].is_number
    return (
        is_said
        and reading.key(place) not in english.IN_A_LIST
        and _shape(reading.words[place]) == _shape(reading.words[first])
    )


def _is_offered(reading: ParsedAnswer, rival: WordRange, clause: WordRange) -> bool:
    """It ends "it is …" or opens "… wrote it", and is no mere apposition or title."""
    if rival.end < clause.end:
        return reading.key(rival.end) not in english.PREPOSITIONS and '"' not in reading.words[rival.end].gap
    lead = set(keys_of(reading.words[clause.start : rival.start])) - english.ARTICLES - english.PREPOSITIONS
    return bool(lead & (english.FILLERS | english.CONTRASTS)) or (bool(lead) and reading.words[rival.start].is_number)


def _is_a_sentence(reading: ParsedAnswer, span: WordRange) -> bool:
    return reading.words[span.start].starts_sentence and (
        span.end == len(reading.words) or reading.words[span.end].starts_sentence
    )


def _is_given_alike(reading: ParsedAnswer, name: WordRange, rival: WordRange) -> bool:
    """ "It is in Asia" does not compete with "It is Vietnam"."""

    def preposition(span: WordRange) -> str:
        key = reading.key(span.start - 1 - (reading.key(span.start - 1) in english.ARTICLES))
        return key if key in english.PREPOSITIONS and reading.joins(span.start) else ""

    return preposition(rival) in ("", preposition(name))


def _are_alike(reading: ParsedAnswer, one: WordRange, other: WordRange) -> bool:
    first, second = (reading.words[span.start : span.end] for span in (one, other))
    if first[0].is_number or second[0].is_number:
        # "Apollo 11, 1969" and "18 apples, 3 boxes" are no lists.
        return first[0].is_number and second[0].is_number and abs(len(first[0].key) - len(second[0].key)) < 2
    return bool(_shapes(first) & _shapes(second))


def _shape(word: Word) -> str:
    return "number" if word.is_number else "name" if word.is_capitalised else "word"


def _shapes(words: Words) -> set[str]:
    """The capital that starts a sentence may be a name's or not."""
    if len(words) == 1 and words[0].starts_sentence:
        return {"name", "word"}
    return {_shape(words[-1])}
