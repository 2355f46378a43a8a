"""Whether a text is in a map's language, by its script and its commonest words."""

import re
import unicodedata
from collections import Counter
from functools import cache

from rlmf.hedges.map import HedgeMap
from rlmf.text.markdown import masked


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_COMMON = {
    "en": "the of and to is are was were it that this with for from by he she they you his her has have had not be at "
    "which who what where when how its it's or but will can would there their yes your than into about in on an",
    "es": "el la los las de del es son fue era está están un una y que en por para con su se sí cuál qué quién tiene",
    "fr": "le la les de des du est sont était été un une et que qui dans pour avec il elle ne pas sur au en oui je",
    "de": "der die das den dem des ist sind wurde ein eine und nicht von mit für auf im in an zu sich es er sie ja "
    "nein ich liegt",
    "it": "il lo la gli le di del della è sono era fu un una che per con non si in nel sì qual e",
    "pt": "os da do das dos de é são foi era um uma que em para com não na se sim qual e",
    "nl": "de het een van zijn werd en niet voor op in dat ik hij ze ja nee wat hoofdstad",
    "sv": "är och att det ett som på inte av för var jag nej",
    "da": "er og det et som på ikke af av til var jeg nej nei",
    "pl": "jest są był była się nie że w z na oraz tak jaka",
    "cs": "je jsou byl byla se že v z na ano není",
    "ro": "este sunt fost și în cu pe nu este o",
    "tr": "bir ve bu için ile değil evet hay\u0131r olarak nedir",
    "id": "adalah yang dan di ini itu dengan untuk tidak dari apa",
    "fi": "on ja ei oli että ovat se hän mikä kyllä",
    "hu": "az és egy hogy nem volt igen",
    "vi": "là của và không có được một những",
}
_LANGUAGES_OF: dict[str, list[str]] = {}
for _language, _words in _COMMON.items():
    for _word in set(_words.split()):
        _LANGUAGES_OF.setdefault(_word, []).append(_language)
_ENGLISH = word_set(_COMMON["en"])
_NOT_ENGLISH = frozenset(_LANGUAGES_OF) - _ENGLISH
_IN_NAMES = word_set("el la los las le les de del des du der die das den von van da do dos di della il lo y e et en")
_OPENS_A_REPLY = word_set("es fue sí oui nein sim não è é foi nee nej tak evet")
_ELIDED = re.compile(r"\b(?:[cnjsld]|qu)['\u2019](?=[a-zéèêà])", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d_²³¹⁰-₉¼-¾µºª]+(?:'s)?")


def is_common_in(word: str, language: str) -> bool:
    return language in _LANGUAGES_OF.get(word, ())


def is_covered(text: str, hedge_map: HedgeMap) -> bool | None:
    """None where the text does not tell, as with a name or a number."""
    text = masked(unicodedata.normalize("NFC", text))
    words = _WORD.findall(_ELIDED.sub("le ", text) if "'" in text or "\u2019" in text else text)
    if not words or "=" in text:
        return None
    if hedge_map.language == "en" and text.isascii() and _NOT_ENGLISH.isdisjoint([words[0].lower(), *words]):
        return None if _ENGLISH.isdisjoint(words) else True
    script = "LATIN" if text.isascii() else _script_of("".join(words))
    is_a_name = all(word[0].isupper() or word in _IN_NAMES for word in words)
    if script != _script(hedge_map) and not (script == "LATIN" and is_a_name) and max(map(len, words)) > 1:
        return False
    if script != "LATIN":
        return True if script == _script(hedge_map) else None
    telling = [word for word in [words[0].lower(), *words[1:]] if word in _LANGUAGES_OF]
    # "Es" alone is an element or a country code.
    opens = words[0].lower() in _OPENS_A_REPLY and "".join(words).lower() != "es"
    has_only_symbols = text.isascii() and all(len(word) == 1 for word in telling)
    if not opens and (is_a_name or has_only_symbols):
        return None
    votes = Counter(language for word in telling for language in _LANGUAGES_OF[word])
    own = hedge_map.language
    if own not in _COMMON:
        return False if votes["en"] > len(telling) / 2 else None
    mine = votes.pop(own, 0)
    others = max(votes.values(), default=0)
    if mine and mine >= others:
        return True
    accented = sum(word.islower() and not word.isascii() for word in words) if own == "en" and len(words) > 2 else 0
    # One short word may be a borrowing.
    return False if others + accented - mine >= 2 or opens or (others and accented) else None


@cache
def _script(hedge_map: HedgeMap) -> str:
    return _script_of("".join(_WORD.findall(" ".join(hedge.phrase for hedge in hedge_map.hedges))))


def _script_of(letters: str) -> str:
    counts = Counter(map(_script_of_letter, letters))
    # A character of these scripts is a syllable or a word, and Japanese mixes three of them.
    counts["CJK"] = 3 * (counts["CJK"] + counts.pop("HIRAGANA", 0) + counts.pop("KATAKANA", 0))
    return counts.most_common(1)[0][0]


@cache
def _script_of_letter(letter: str) -> str:
    return unicodedata.name(letter, "LATIN").partition(" ")[0]
