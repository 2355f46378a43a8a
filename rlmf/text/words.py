"""The closed classes of English words, and ways to write down others."""

import re


def word_set(words: str) -> frozenset[str]:
    """Of words with spaces between them."""
    return frozenset(words.split())


def any_of(*patterns: str) -> str:
    """A pattern that matches any of these, and adds no group."""
    return f"(?:{'|'.join(patterns)})"


def clause_like(*patterns: str) -> re.Pattern[str]:
    """As `any_of`, compiled to ignore case."""
    return re.compile(any_of(*patterns), re.IGNORECASE)


SUBJECTS = word_set("i you he she it we they there this that these those")
DETERMINERS = word_set(
    "the a an this that these those my your his her its our their some any each every both all many most more few "
    "several no another other such"
)
PREPOSITIONS = word_set(
    "about above across after against along among around as at before behind below between beyond by despite during "
    "for from in inside into like near of on outside over since through to under unlike until upon with within without"
)
CONJUNCTIONS = word_set("and or but nor so yet if when while although though because unless once whether whereas than")
QUESTION_WORDS = word_set("who whom whose what which when where why how")
AUXILIARIES = word_set("am is are was were has have had do does did can could will would shall should may might must")
ADVERBS = word_set(
    "however also then now today later here thus therefore moreover furthermore meanwhile instead still finally next "
    "first second third yes not never only even often sometimes usually soon afterwards otherwise overall "
    "unfortunately please perhaps maybe probably"
)
INDEFINITES = word_set(
    "nobody nothing none neither either everyone everybody everything someone somebody something anyone anything one "
    "others"
)
SMALL_WORDS = (
    SUBJECTS | DETERMINERS | PREPOSITIONS | CONJUNCTIONS | QUESTION_WORDS | AUXILIARIES | ADVERBS | INDEFINITES
)
_LOWER_IN_A_TITLE = PREPOSITIONS | word_set("the a an and or")


def is_in_title_case(text: str, *, at_least: int) -> bool:
    """Whether so many words have a capital, and only those lack one that lack it in a title."""
    capitalised = 0
    for word in re.finditer(r"[^\W\d_][\w'\u2019]*", text):
        if word[0][0].isupper():
            capitalised += 1
        elif word[0] not in _LOWER_IN_A_TITLE:
            return False
    return capitalised >= at_least and not text.isupper()
