"""Which stops in a line of prose end a sentence. Each is judged by its neighbouring words, so the cost is linear."""

import re
from collections.abc import Callable, Iterator

from rlmf.text.markdown import INLINE_CODE, LINK, TITLE
from rlmf.text.words import DETERMINERS, SMALL_WORDS, SUBJECTS, word_set

Referee = Callable[[str], bool]
"""Whether a word and the full stop after it are an abbreviation."""

_CLOSERS = "\"'”“\u2019»«)\\]*_"
_OPENERS = "\"'“„\u2018«»([*_¿¡"
_CITATION = (
    r" ?\[\^?\d[\d,;\u2013 -]*+\](?:\([^()\s]*+\))?| ?【[^【】]*+】|\[[a-z ]{1,16}\]|[¹²³⁰⁴-⁹†‡]"
    r"| ?[(\[](?:[A-Z][^()\[\]]{1,40} \d{4}|(?:[Ss]ource|[Dd]oc)[^()\[\]]{1,60})[)\]]"
)
_EMOJI = " ?[\u2600-\u27bf\U0001f300-\U0001faff][\ufe0f\u200d]?"
_STOP = re.compile(
    rf"(?<![.!?…])(\. \. \.|[.!?…।؟\u06d4\u0589።]++)((?:[{_CLOSERS}]| »)*+)((?:{_CITATION}|{_EMOJI})*+)\s++"
)
# These scripts put no space after a stop.
_UNSPACED_STOP = re.compile("[。\uff01\uff1f｡]++([」』”\u2019\uff09》]*+)(?:\\[\\d+\\])*+")
_ENCLOSED = re.compile(
    r'(?<![\w"])"(?=\S)[^"]{1,300}"|“[^“”]{1,300}”|„[^„“]{1,300}“|«[^«»]{1,300}»|\([^()]{1,300}\)'
    r"|「[^「」]{1,300}」|『[^『』]{1,300}』|《[^《》]{1,300}》|\uff08[^\uff08\uff09]{1,300}\uff09"
)
_STOP_INSIDE = re.compile(r"[.!?…。\uff01\uff1f](?=[\W_]{0,8}+[^\W_])")
_WORD = re.compile(r"[^\W_]+")
_INITIALS = re.compile(r"(?:[^\W\d_]{1,2}[.-]+)*[^\W\d_]|[A-Z][a-z]?\.[A-Z][a-z]+")
_REACH = 40

_BEFORE_A_NAME = word_set(
    "Mr Mrs Ms Mx Messrs Mme Mlle Prof Capt Sgt Lt Col Cpl Pvt Maj Brig Gen Adm Cmdr Cdr Gov Sen Rep Pres Rev Fr Hon "
    "Insp Supt Det Amb Atty Asst Assoc Sra Mt Ste e.g i.e E.g I.e cf Cf vs v viz incl esp feat bzw vgl"
)
_BEFORE_A_NUMBER = word_set(
    "no nos nr fig figs art arts vol vols ch chap sec sect para eq eqn ref tab ex ed op p pp c ca approx est ver rev "
    "apt ste rm ext tel min max avg pop fl b d r rs matt ps rom cor ann stat reg pt al"
)
_SHORTENED = word_set(
    "dr st sr jr inc ltd co corp bros etc al approx dept univ assn ave blvd rd govt intl natl misc est tbsp tsp oz lb "
    "lbs sq ft pt qt gal hr hrs yr yrs min sec spp sp var subsp ed eds trans resp"
)
_ENDS_A_PHRASE = word_set("etc inc ltd corp b.c b.c.e c.e")
_LETTERED = word_set(
    "vitamin hepatitis type plan option choice answer grade group class series model war appendix exhibit schedule "
    "part section figure table point letter size phase level generation gen factor influenza protein"
)
_BEFORE_AN_ORDINAL = word_set("am im vom zum zur beim der dem den des das")


def sentence_starts(line: str, is_abbreviation: Referee) -> Iterator[int]:
    """Where each sentence but the first begins, in no order. `is_abbreviation` settles what the rules leave open."""
    seen = _with_inner_stops_hidden(line)
    for stop in _STOP.finditer(seen):
        before = seen[max(0, stop.start() - _REACH) : stop.start()].split()
        after = seen[stop.end() : stop.end() + _REACH].split()
        if before and after and _ends_a_sentence(before, stop, after, is_abbreviation):
            yield stop.end()
    for stop in _UNSPACED_STOP.finditer(seen):
        if not stop[1] or _quotation_ends_its_sentence(seen, stop):
            yield stop.end()


def _with_inner_stops_hidden(line: str) -> str:
    for pattern in (INLINE_CODE, LINK, TITLE):
        line = pattern.sub(lambda found: found[0] if found[0][1].isdigit() else _hidden(found[0]), line)
    return _ENCLOSED.sub(lambda found: _STOP_INSIDE.sub("_", found[0]), line)


def _hidden(cited: str) -> str:
    return "Xx".ljust(len(cited), "X")


def _ends_a_sentence(before: list[str], stop: re.Match[str], after: list[str], is_abbreviation: Referee) -> bool:
    word, following = before[-1].lstrip(_OPENERS), after[0].lstrip(_OPENERS) or "".join(after[1:2])
    bare = found[0] if (found := _WORD.match(following)) else ""
    is_lower = bare.islower() and bare.isalpha()
    if following[:1] in ",;:":
        return False
    if stop[1] != "." or stop[2] or stop[3]:
        if is_lower:
            return stop[1] in "?!" and not stop[2] and word.islower() and bare in SUBJECTS
        # "Yahoo! Japan" and '"Why?" Ana asked' go on.
        is_a_name = stop[0] == "! " and word.istitle() and len(before) > 1 and before[-2].islower()
        is_said = stop[1] in "?!" and stop[2] and re.fullmatch(r"(?:said|\w+ed)[.,]", "".join(after[1:2]))
        return not is_said and not (is_a_name and bare.lower() not in SMALL_WORDS)

    previous = before[-2].lstrip(_OPENERS) if len(before) > 1 else ""
    if word in _BEFORE_A_NAME or (word.isdigit() and len(word) < 3 and previous.lower() in _BEFORE_AN_ORDINAL):
        return False
    is_initial = len(bare) == 1 and following[1:2] == "."
    opens = bare.lower() in SMALL_WORDS and not is_initial and (bare.istitle() or len(bare) == 1)
    is_short = word.lower() in _SHORTENED or _INITIALS.fullmatch(word) is not None
    if is_lower:
        # Units and the like are short, and a command such as npm may open a sentence.
        is_whole = len(word) > 5 or word in SMALL_WORDS or bare in SUBJECTS - {"that"} or not word[-1:].isalpha()
        is_whole = is_whole or (bare in DETERMINERS and word.islower())
        return is_whole and not is_short and not is_abbreviation(word)
    if opens:
        return True
    if bare[:1].isdigit() or re.fullmatch("[IVX]{2,}", bare) or following[:1] in "$€£#§":
        is_a_label = word.lower() in _BEFORE_A_NUMBER or (word.istitle() and re.match(r"\d+:\d", following))
        return not (is_a_label or is_short or is_abbreviation(word))
    if is_short:
        is_a_unit = previous[-1:].isdigit() and word.islower() and "." not in word
        is_named = previous.lower() in _LETTERED or before[-3:-1] == ["answer", "is"]
        is_a_letter = len(word) == 1 and (word.islower() or is_named) and not is_initial
        starts_a_clause = after[0].endswith("ly,") or (word.lower() in _ENDS_A_PHRASE and "".join(after[1:2]).islower())
        return is_a_unit or is_a_letter or starts_a_clause or word == "etc"
    return not is_abbreviation(word)


def _quotation_ends_its_sentence(line: str, stop: re.Match[str]) -> bool:
    """It does if its speaker was named before it, or if another follows."""
    if stop[1][-1] in "》\uff09":
        return stop[1][-1] != "》" and re.search("(?:^|。)\uff08[^\uff08]*$", _lead_up(line, stop)) is not None
    if line.startswith(("“", "「"), stop.end()):
        return True
    return re.search("[\uff1a\uff0c:][“「][^“「]*$", _lead_up(line, stop)) is not None


def _lead_up(line: str, stop: re.Match[str]) -> str:
    return line[max(0, stop.start() - 300) : stop.start()]
