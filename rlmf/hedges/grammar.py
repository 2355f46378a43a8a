"""Where a hedge can go in an English sentence. With no parser, it allows only what is safe.

A hedge can always follow a sentence. To lead it, the sentence must be a statement whose first word is known to be
a name or known not to be.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

from rlmf.hedges.map import Hedge
from rlmf.text.markdown import masked
from rlmf.text.words import word_set

_PRONOUNS = word_set("it he she they there it's he's she's they're there's that's")
_DETERMINERS = word_set("the a an this these those his her its their most many some each both")
_FUNCTION_WORDS = word_set(
    "i i'm i'd i'll i've we you my our your that yes no not none nobody nothing neither never only few all any every "
    "true false correct incorrect right wrong and but or so yet if when while although though because since as after "
    "before during until unless once in on at by for from to with without of about around over under between near "
    "like unlike despite what which who how why where whether here then now also today yesterday please do don't let "
    "let's always just even one two three four five several other another such is are was were step option answer "
    "note"
)
_COMMANDS = word_set(
    "add apply ask avoid bake boil bring call check choose clean click close combine consider contact cook copy "
    "create cut delete download drink eat enable ensure enter find follow get give go heat hold imagine install keep "
    "launch learn leave look make mix move multiply open pick place pour preheat press put read remember remove "
    "repeat replace restart run save say see select send serve set start stir stop suppose take tap try turn type "
    "update use visit wait wash watch write"
)
_PARTICLES = word_set("of de da di del della la le van von der den bin al el upon and")
_OPENER = re.compile(
    r"(?:However|Yes|No|Also|Additionally|In addition|Moreover|Furthermore|Therefore|Thus|So|Overall|Finally|Instead"
    r"|Still|Meanwhile|For example|For instance|In fact|Actually|As a result|In short|In summary|In conclusion|Today"
    r"|Later), "
)
_FINITE = re.compile(
    r" (?:is|are|was|were|has|have|had|will|can|does|did|became|wrote|won|[a-z]{3,}ed(?! by| in\b))\b(?!-)"
)
_COPULA = re.compile(
    r"(?: (?:is|are|was|were)|(?<=^[Ii]t)'s) (?=[^\s,.;:])(?!(?:also|often|usually|always|still|\w+ly)\b)"
)
_SUBORDINATE = re.compile(
    r"[,;:(—]| (?:that|which|who|whom|whose|when|where|why|how|what|if|because|as|but|while|sa(?:id|ys?))\b"
)
_OTHER_VERB = re.compile(r" (?:[a-z]{3,}ed|has|have|had|can|will|it|he|she|they|you|we|and)\b")
_ENDING = re.compile(r"(?<![\s.,;!?…。\uff01।])([.,;。।]?)((?:\*{1,2}|_{1,2})?)$")
_ABBREVIATION = re.compile(r"\(?(?:[A-Za-z]\.){2,}|(?:Jr|Sr|Inc|Ltd|Co|Corp|Bros|St|etc|al|Ph\.D)\.")
_STOPS_INSIDE = re.compile(r"[.!?](?:[\"'”\u2019)\]]|</\w+>|\x1b\[\d*m)+$|\.(?:\s?\[\^?\d+\])+$|[.!?] [^\w\s]+$|&\w+;$")
_CONTRASTS = word_set("but though although however, though,")
_CONNECTIVE = re.compile(r"^\W*(?:(?:but|though) )?")
_CAPITALISED = re.compile(r"(?<=[a-z,] )(?:the )?[A-Z][\w'-]+")
_LONGEST_SUBJECT, _LONGEST_NAME, _LONG_SENTENCE = 60, 6, 70
# The commonest words of some languages. They are no names, so they lose their capital after a hedge.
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
_WORDS = {language: word_set(words) for language, words in _COMMON.items()}


@dataclass(frozen=True)
class Shape:
    """A sentence, and the ways in which it can take a hedge."""

    text: str
    opener: str = ""
    """Words such as "However, " that stay in front."""
    clause: str | None = None
    """The rest, as it reads after "I think"."""
    is_bare: bool = False
    """It is only a name or a number."""
    after_verb: int | None = None
    wants_brackets: bool = False
    """A tail after a comma would read as more of it, as in a table's cell, a heading or a lead-in."""

    def takes(self, hedge: Hedge) -> bool:
        """Whether the phrase reads well in its own place in this sentence. If not, it can only follow in brackets."""
        if self.wants_brackets and hedge.lead and (hedge.tail or self.is_bare or self.clause is None):
            return False
        if hedge.adverb:
            return self.is_bare or self.after_verb is not None
        if hedge.lead.endswith(": ") and not hedge.tail:
            return True
        if hedge.lead and hedge.tail:
            return self.clause is not None and not _contrasts(self.text) and _cut(self.text) is not None
        if hedge.lead.startswith("it") and (self.clause or "").startswith(("it ", "it's ")):
            return False
        if hedge.lead:
            return self.clause is not None
        # "Lima, probably" reads well, and the same after a long sentence does not.
        return not (hedge.tail.endswith("ly") and hedge.tail.count(" ") <= 2 and self.is_long)

    @property
    def is_long(self) -> bool:
        """Whether a hedge at the end would come too late for the reader."""
        return len(self.text) > _LONG_SENTENCE


def is_common(word: str) -> bool:
    """Whether it is one of the small words of English, and so no name."""
    word = word.lower()
    return word in _FUNCTION_WORDS or word in _PRONOUNS or word in _DETERMINERS or is_common_in(word, "en")


def names_in(text: str) -> set[str]:
    """The words that have a capital in the middle of a sentence, also with "the" where it stands before them."""
    return {name for found in _CAPITALISED.findall(text) for name in (found, found.removeprefix("the "))}


def shape_of(text: str, names: Collection[str], *, is_item: bool) -> Shape:
    """Where an English sentence can take a hedge. `names` keep their capital after one.

    `is_item` says that it follows a list's marker or another sentence on its line. A bare name there takes no lead.
    """
    opener = found[0] if (found := _OPENER.match(text)) else ""
    rest = text[len(opener) :]
    seen = masked(rest).replace("\u2019", "'")
    words = seen.rstrip(".").split()
    if not words or "\n" in text:
        return Shape(text)
    # "IT" and "WHO" are names.
    first = (words[0] if words[0][1:].isupper() else words[0].lower()).rstrip(",!")
    if first in _FUNCTION_WORDS or first in _COMMANDS or not first[:1].isalnum():
        return Shape(text)
    # In "A is correct", it names an option.
    is_small = (first in _PRONOUNS or first in _DETERMINERS) and not (first == "a" and _FINITE.match(seen, 1))
    if _is_bare(words) and not is_small:
        return Shape(text) if is_item or opener else Shape(text, clause=rest, is_bare=True)

    verb = _FINITE.search(seen)
    is_statement = first in _PRONOUNS or (verb is not None and not _SUBORDINATE.search(seen, 0, verb.start()))
    if not is_statement or len(words) < 2:
        return Shape(text)
    clause = None
    if opener or (not is_small and _is_a_name(words, names)):
        clause = rest
    elif is_small and (not words[1][0].isupper() or f"{first} {words[1]}" in names):
        # Before a capital, "The" may belong to a title.
        clause = rest[0].lower() + rest[1:]
    copula = _COPULA.search(seen, 0, _LONGEST_SUBJECT)
    subject = seen[: copula.start()] if copula else ""
    is_plain = is_small or clause is not None or " " not in subject
    if copula and is_plain and not _SUBORDINATE.search(subject) and not _OTHER_VERB.search(subject):
        return Shape(text, opener, clause, after_verb=len(opener) + copula.end())
    return Shape(text, opener, clause)


def foreign_shape(text: str, language: str) -> Shape:
    """In another language, it is for the map's maker to know that a phrase can lead."""
    first, _, rest = text.partition(" ")
    # "La Paz" is a name, but every German noun has a capital.
    may_be_lowered = is_common_in(first.lower(), language) and (language == "de" or rest[:1].islower())
    return Shape(text, clause=f"{first.lower()} {rest}" if may_be_lowered else text)


def apply(hedge: Hedge, shape: Shape) -> str:
    """A phrase that the shape does not take follows in brackets."""
    if not shape.takes(hedge) or not (hedge.lead or hedge.tail or hedge.adverb):
        return in_brackets(shape.text, re.sub(r"(?: that)?\W*…\W*", " ", hedge.phrase).strip())
    if hedge.adverb:
        if shape.after_verb is None:
            return f"{_upper(hedge.phrase)} {shape.text}"
        return f"{shape.text[: shape.after_verb]}{hedge.phrase} {shape.text[shape.after_verb :]}"
    text = shape.text
    if hedge.lead.endswith(": "):
        text = _upper(hedge.lead) + text
    elif hedge.lead:
        lead = hedge.lead if shape.opener else _upper(hedge.lead)
        text = _before_a_name(lead) + text if shape.is_bare else f"{shape.opener}{lead}{shape.clause}"
    return _with_tail(text, hedge.tail, shape.wants_brackets) if hedge.tail else text


def in_brackets(text: str, words: str) -> str:
    """The words in brackets before the closing mark, or as a sentence of their own where they cannot go there."""
    cut = _cut(text)
    return f"{cut[0]} ({words}){cut[1]}" if cut else f"{text} ({_upper(words)}{'.' * words[-1].isalpha()})"


def _before_a_name(lead: str) -> str:
    """A lead is written for a clause, and a name is none."""
    if lead.endswith(("guess is that ", " be that ", "say ", "'d guess ")):
        return lead.removesuffix("that ")
    if lead.startswith("I'm ") or not lead.endswith("that "):
        return lead.removesuffix("that ") + "it's "
    return f"{lead}the answer is "


def _with_tail(text: str, tail: str, wants_brackets: bool) -> str:
    cut = _cut(text)
    # A comma would run into a URL, and a second "but" would read as part of the claim.
    is_unclear = "://" in text.rpartition(" ")[2] or (tail.startswith((", but", ", though")) and _contrasts(text))
    if not cut or wants_brackets or is_unclear or (cut[1] == "。" and tail.isascii()):
        return in_brackets(text, _CONNECTIVE.sub("", tail, count=1))
    return f"{cut[0]}{tail}{cut[1]}"


def _contrasts(text: str) -> bool:
    return not _CONTRASTS.isdisjoint(text.lower().split())


def _cut(text: str) -> tuple[str, str] | None:
    """The words and their closing mark. None where nothing can go between them, as inside a quotation."""
    end = text[-20:]
    # "Co." alone is cobalt.
    if text != "Co." and _ABBREVIATION.fullmatch(end.rpartition(" ")[2]):
        return text, "."
    if end[-1:] == "." and end[-2:-1].isalnum():
        return text[:-1], "."
    found = _ENDING.search(end)
    if found is None or _STOPS_INSIDE.search(end.removesuffix(".")):
        return (text[:-1], ".") if re.search(r"[.!?][\"”)]\.$", end) else None
    return text[: len(text) - len(found[0])] + found[2], found[1]


def _is_bare(words: list[str]) -> bool:
    if words[0][0].isdigit():
        return len(words) <= 3 and words[-1][-1] not in "!;," and not _FINITE.search(" ".join(words))
    is_named = all(word[0].isupper() or word[0].isdigit() or word in _PARTICLES for word in words)
    return is_named and len(words) <= _LONGEST_NAME and words[-1][-1].isalnum() and not any(":" in w for w in words)


def _is_a_name(words: list[str], names: Collection[str]) -> bool:
    first = words[0].removesuffix("'s")
    is_capitalised_inside = first[1:] != first[1:].lower()
    return first in names or is_capitalised_inside or (words[1].istitle() and not re.search("(?:ing|ly|,)$", first))


def _upper(text: str) -> str:
    return text[:1].upper() + text[1:]


def is_common_in(word: str, language: str) -> bool:
    """Whether a word in lower case is among a language's commonest. False for a language that is not listed."""
    return word in _WORDS.get(language, ())
