"""A bare answer and its question as one statement. It reads English by its small words, with no parser."""

import re

from rlmf.text.words import AUXILIARIES, DETERMINERS, PREPOSITIONS, SMALL_WORDS, SUBJECTS, any_of, word_set

_LONGEST_QUESTION, _LONGEST_ANSWER, _MOST_WORDS = 300, 80, 7
_AUXILIARY, _PREPOSITION = any_of(*sorted(AUXILIARIES)), any_of(*sorted(PREPOSITIONS))
_DO, _ADVERBIAL = word_set("do does did"), word_set("when where why how")
_LEAD_IN = re.compile(
    r"(?:(?:it|that|this|they|(?:the )?(?:final |correct )?answer)(?: is| was| are| were| would be|['\u2019]s|:):? )?"
    r"(?:probably |likely |perhaps |maybe )?",
    re.IGNORECASE,
)
_YES_OR_NO = re.compile(r"(yes|no)(?:[,.!:;]\s*|$)", re.IGNORECASE)
_HOW = r"how(?: (?:many|much|long|often|[a-z]+(?= (?:is|are|was|were) )))?"
_ASKS = re.compile(rf"\b(?:{_HOW}|what|which|whom?|when|where|why)\b", re.IGNORECASE)
_OPENS = re.compile(
    rf"(?P<before>{_PREPOSITION} )?(?P<asks>{_ASKS.pattern})(?P<noun>(?: [\w-]+){{0,3}}?)"
    rf" (?P<verb>{_AUXILIARY}) (?P<rest>.+)",
    re.IGNORECASE,
)
_PARTICIPLE = re.compile(r"(?<!\S)(?:[a-z]{2,}(?:ed|ing|wn)|born|built|made|held|sold|found|written|paid|sent|set)\b")
_VERB = re.compile(r"[a-z]+(?:ed|[^s']s)|won|wrote|became|led|took|made|left|went|began|got|ran|fell|rose|grew")


def bare_answer(question: str, sentence: str, *, is_first: bool) -> str | None:
    """ "Lima" of "It is Lima.", and "no" of "No, it is not." None for a sentence that can be read alone.

    After an answer's first claim, "It is old." goes on from that, and is no reply to the question.
    """
    words = sentence.strip(" .!*")
    if found := _YES_OR_NO.match(words):
        rest = re.sub(r"n['\u2019]t|(?<=can)not", "", words[found.end() :].lower()).split()
        return found[1].lower() if len(rest) <= 3 and (SMALL_WORDS | {"ca", "wo"}).issuperset(rest) else None
    words = _LEAD_IN.sub("", words, count=1) if is_first else words
    each, asked = words.split(), set(re.findall(r"\w+", question.lower()))
    if not (question.strip() and 0 < len(each) <= _MOST_WORDS and len(words) <= _LONGEST_ANSWER):
        return None
    inner = [word for word in each[1:-1] if word.islower() and word not in SMALL_WORDS]
    has_a_verb = any(_VERB.fullmatch(word) or word in asked for word in inner) or AUXILIARIES & {*each} - {"am"}
    is_a_passive = len(each) > 2 and each[1] in PREPOSITIONS and _PARTICIPLE.match(words)
    return None if has_a_verb or is_a_passive or re.split("[ '\u2019]", words)[0].lower() in SUBJECTS else words


def without_yes_or_no(sentence: str) -> str:
    """The "No" of "No, it opens at nine." denies the question, and not what follows it."""
    return sentence[found.end() :] or sentence if (found := _YES_OR_NO.match(sentence)) else sentence


def what_is_asked(question: str) -> str:
    """Its last sentence with a question mark, or else its end."""
    head, mark, _ = question.rpartition("?")
    asked = " ".join((head + mark or question)[-_LONGEST_QUESTION:].split())
    last = re.split(r"(?<=[a-z]{3}[.!?]) (?=[A-Z])", asked)[-1]
    return last if mark else asked


def statement_of(question: str, answer: str) -> str | None:
    """ "Where was Ann born?" and "Lima" give "Ann was born in Lima." None where the question has no such form."""
    asked = what_is_asked(question).rstrip("?. ")
    asked = re.sub(r"^(wh\w+)['\u2019]s\b", r"\1 is", asked, flags=re.IGNORECASE)
    if answer in ("yes", "no"):
        return _affirmed(asked, is_denied=answer == "no")
    if (found := _OPENS.fullmatch(asked)) and (turned := _turned_round(found, answer)):
        return turned
    if places := list(_ASKS.finditer(asked)):
        # Further on, all but the last begin a relative clause.
        place = places[0] if len(asked[: places[0].start()].split()) <= 1 else places[-1]
        return f"{asked[: place.start()]}{answer}{asked[place.end() :]}."
    if found := re.fullmatch(r"(?:name|give|state|tell me) (the .+)", asked, re.IGNORECASE):
        return f"{found[1]} is {answer}."
    return None


def _turned_round(found: re.Match[str], answer: str) -> str | None:
    """None where the question asks for the subject, which the answer replaces where it stands."""
    asks, verb, rest = found["asks"].lower(), found["verb"].lower(), found["rest"]
    first, noun = rest.split()[0], found["noun"].strip()
    if _VERB.fullmatch(noun.partition(" ")[0]) and asks.startswith("who"):
        return None
    has_a_subject = verb in _DO or first in DETERMINERS | SUBJECTS or not first.islower()
    if asks.startswith("how m") and noun and noun not in answer:
        answer = f"{answer} {noun}"
    if not (has_a_subject or found["before"] or (asks.split()[0] in _ADVERBIAL and not noun)):
        return None
    before = (found["before"] or ("in " if asks in ("when", "where") or noun == "year" else "")).lower()
    if not PREPOSITIONS.isdisjoint([answer.split()[0].lower(), rest.split()[-1]]):
        before = ""
    return f"{rest if verb in _DO else _after_its_subject(verb, rest)} {before}{answer}."


def _after_its_subject(verb: str, rest: str) -> str:
    first, _, others = rest.partition(" ")
    if first.lower() in SUBJECTS:
        return f"{first} {verb} {others}".strip()
    found = _PARTICIPLE.search(rest, len(first))
    return f"{rest[: found.start()]}{verb} {rest[found.start() :]}" if found else f"{rest} {verb}"


def _affirmed(asked: str, *, is_denied: bool) -> str | None:
    verb, *words = asked.split() or [""]
    if verb.lower() not in AUXILIARIES or len(words) < 2:
        return None
    end = 1 + (words[0].lower() in DETERMINERS and len(words) > 2)
    while end < len(words) - 1 and words[0].lower() not in SUBJECTS and _goes_on(words[end - 1], words[end]):
        end += 1
    return " ".join([*words[:end], verb.lower(), *["not"] * is_denied, *words[end:]]) + "."


def _goes_on(last: str, word: str) -> bool:
    """Whether a subject does."""
    return not word.islower() or not {last, word}.isdisjoint({"and", "or", "of"})
