"""Text as words to compare: without case or accents, and with one spelling for each number and date."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

import regex

MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth "
    "fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
_VALUES = {word: n for n, word in enumerate(_SMALL.split())} | {w: 10 * n for n, w in enumerate(_TENS.split(), 2)}
_PLACES = {word: f"{n}th" for n, word in enumerate(_ORDINALS.split(), 1)} | {"thirtieth": "30th"}
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}

_BELOW_100 = (
    rf"(?:(?:{_TENS.replace(' ', '|')})(?:[ -](?:{'|'.join(_SMALL.split()[1:10])}))?|{_SMALL.replace(' ', '|')})\b"
)
_SCALE = rf"(?:[ -](?:{'|'.join(_SCALES)})\b){{1,2}}"
_SPELT = re.compile(
    rf"(?<![\xc0-\u024f])\b(?:(?:{_BELOW_100}|a|(?<![.,])\d{{1,9999}}(?:\.\d{{1,12}})?){_SCALE}"
    rf"(?:(?: and)? {_BELOW_100}{_SCALE}){{0,8}}(?:(?: and)? {_BELOW_100})?|{_BELOW_100})(?![\xc0-\u024f])",
    re.IGNORECASE | re.ASCII,
)
_SPELT_YEAR = re.compile(
    rf"\b({'|'.join(_SMALL.split()[11:])}|twenty)[ -](?=(?:{'|'.join([*_SMALL.split()[10:], *_TENS.split()])})\b)"
    rf"({_BELOW_100})(?!-)",
    re.IGNORECASE | re.ASCII,
)
_MINUS = re.compile(r"(?<![\d)] )(?:\b(?:minus|negative) |(?<![\w)])\u2013)(?=\d)", re.IGNORECASE)
_BELOW_ZERO = re.compile(r"(?<![\d.-])(\d++(?:\.\d++)?)((?: degrees?)?) below 0\b")
_AND_A_HALF = re.compile(r"(?<=\d) and a half\b")
_PLACE = re.compile(rf"\b(?:(\d)0-)?({'|'.join(_PLACES)})\b", re.IGNORECASE | re.ASCII)
# One stop is a decimal point. India groups by twos before the last three.
_GROUPED = re.compile(
    r"(?<![\d.,])\d{1,3}([,' \u2009\u202f\u2019]|\.(?=\d{3}\.\d))(?:(?<=,)\d\d,){0,3}\d{3}(?:\1\d{3})*+(?!\d|,\d)"
)
_SHORT_SCALES = {"k": "thousand", "M": "million", "mn": "million", "bn": "billion"}
# After a whole number, the letter is as often a unit or part of a name: 400M, 401k.
_SHORT_SCALE = re.compile(r"((?<=\.\d)[kM]|(?<=\d) ?[mb]n)\b")
_STYLING = re.compile(r"\x1b\[[\d;]*m|</?(?:b|i|u|em|strong)>")
_FRACTION_SIGN = re.compile("[¼-¾⅐-⅞]")
_MONTH = rf"(?P<month>{'|'.join(MONTHS)}|(?:{'|'.join(month[:3] for month in MONTHS)}|sept)\b\.?)"
_DAY = r"(?<![\d.,])(?P<day>\d\d?)(?:st|nd|rd|th)?\b"
_DATES = [
    re.compile(each, re.IGNORECASE) for each in (rf"{_DAY}(?: of)? {_MONTH}(?!\w)", rf"\b{_MONTH} (?:the )?{_DAY}")
]
_ISO_DATE = re.compile(r"\b(\d{4})[-/](0[1-9]|1[0-2])[-/]([0-3]\d)\b")
_ACCENT = re.compile("[\u0300-\u036f]")
_SHORT_FORMS = [
    (re.compile(pattern, re.IGNORECASE), spelt)
    for pattern, spelt in {
        r"\bcan(?:'t|not)\b": "can not",
        r"\bwon't\b": "will not",
        r"(?<=\w)n't\b": " not",
        r"(?<=\w)'(?:d|m|ll|ve|re)\b": "",
        r"%|\bper cent\b": " percent",
        r"(?<=\w) & (?=\w)": " and ",
    }.items()
]
# Chinese, Japanese and Thai put no spaces between words, so each character counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = regex.compile(
    rf"[{_UNSPACED}]|\d++(?:st|nd|rd|th)\b|(?:\d++ )?\d++/\d++(?!/)|(?:(?<![\w.])-)?(?:(?<![\w.])\.)?\d+(?:[.,^]\d+)*"
    rf"|(?:(?![{_UNSPACED}])[\p{{L}}\p{{M}}]\d*)+(?:[+#-]+(?![\w+#-]))?"
)
_NUMBER = re.compile(r"-?\.?\d")
_STOP = re.compile(r"[.!?]\W*\s|[\n。]")
_PAUSE = re.compile(r"[,;:()\[\]|\u2014、]|\s[-\u2013]+\s")
_TITLES = frozenset(("mr", "mrs", "ms", "dr", "st", "mt", "jr", "vs"))


class Word(NamedTuple):
    """One word or number of a text, with what stands before it."""

    key: str
    """What is compared."""
    text: str
    gap: str
    """The spaces and marks before it."""
    starts_sentence: bool

    @property
    def is_number(self) -> bool:
        """Spelt numbers and ordinals count, since their keys are in digits."""
        return _NUMBER.match(self.key) is not None

    @property
    def is_capitalised(self) -> bool:
        """Also true of any first word of a sentence, which need be no name."""
        return self.text[0].isupper()

    @property
    def follows_a_pause(self) -> bool:
        """It starts a sentence, or follows a comma, a colon, a bracket or a dash."""
        return self.starts_sentence or _PAUSE.search(self.gap) is not None


Words = tuple[Word, ...]


@lru_cache(8192)
def words_of(text: str) -> Words:
    """With numbers and dates in one spelling, so that "May fourth" has the keys of "4 May"."""
    return tuple(_words(_in_one_spelling(text)))


def keys_of(words: Words) -> tuple[str, ...]:
    """Two runs of words say the same if these are equal."""
    return tuple(word.key for word in words)


def in_digits(text: str) -> str:
    """ "Minus two hundred and six" is -206, "2.5 million" is 2500000, and "1½" is 1 1/2."""
    text = _STYLING.sub("", text)
    text = _FRACTION_SIGN.sub(lambda sign: " " + unicodedata.normalize("NFKD", sign[0]), text)
    text = text.replace("\u2044", "/").replace("\u2212", "-").replace("\u00a0", " ")
    text = _GROUPED.sub(lambda number: number[0].replace(number[1], ""), text)
    text = _SPELT_YEAR.sub(lambda year: _value(year[1]) + _value(year[2]), text)
    text = _SPELT.sub(lambda number: _value(number[0]), text)
    return _MINUS.sub("-", _BELOW_ZERO.sub(r"-\1\2", _AND_A_HALF.sub(".5", text)))


def _value(spelt: str) -> str:
    total = group = Decimal(0)
    for word in re.split(r"[ -]", spelt.casefold()):
        if word == "hundred":
            group *= 100
        elif word in _SCALES:
            total, group = (total + group * _SCALES[word] if group else total * _SCALES[word]), Decimal(0)
        else:
            group += Decimal(word) if word[0].isdigit() else _VALUES.get(word, word == "a")
    return f"{(total + group).normalize():f}"


def _in_one_spelling(text: str) -> str:
    def day_first(date: re.Match[str]) -> str:
        month = next((each for each in MONTHS if each.startswith(date["month"][:3].casefold())), date["month"])
        return f"{int(date['day'])} {month.title()}"

    # Not in `in_digits`, since in a formula 2k is a product.
    text = _SHORT_SCALE.sub(lambda scale: f" {_SHORT_SCALES[scale[1].strip()]}", text)
    text = _ACCENT.sub("", unicodedata.normalize("NFKD", in_digits(text))).replace("\u2019", "'")
    for pattern, spelt in _SHORT_FORMS:
        text = pattern.sub(spelt, text)
    text = _PLACE.sub(lambda place: (place[1] or "") + _PLACES[place[2].lower()], text)
    text = _ISO_DATE.sub(lambda date: f"{date[3]} {MONTHS[int(date[2]) - 1]} {date[1]}", text)
    for pattern in _DATES:
        text = pattern.sub(day_first, text)
    return text


def _words(text: str) -> Iterator[Word]:
    end, before = 0, ""
    for found in _WORD.finditer(text):
        gap = text[end : found.start()]
        is_abbreviated = gap.strip(" ") == "." and (
            before.casefold() in _TITLES or (len(before) == 1 and before.isupper())
        )
        starts = not end or (_STOP.search(gap) is not None and not is_abbreviated)
        yield Word(_key(found[0].casefold()), found[0], gap, starts)
        end, before = found.end(), found[0]


def _key(word: str) -> str:
    if decimal := re.fullmatch(r"(-?)(\d*)\.(\d+)", word):
        return f"{decimal[1]}{decimal[2] or 0}.{decimal[3].rstrip('0')}".removesuffix(".")
    return re.sub(r"^(\d+)(?:st|nd|rd)$", r"\1th", word)
