"""The value that a maths answer gives, as LaTeX."""

import re

from rlmf.judge.final import Final
from rlmf.judge.words import in_digits

_SPELLINGS = [
    (re.compile(pattern), latex)
    for pattern, latex in {
        r"\*\*(?!\d+(?![\d.,/%]*\*\*))|(?<![\w)])\*\*|`": "",
        # The power of a unit is no value.
        r"(?:(?<=\d) ?(?:[cmk]m|ft)|(?<=\d) (?:m|in|units?))\^(?:[23]|\{[23]\})(?!\d| ?[-+*/=])": "",
        r"√\s*(\d+|\w)": r"\\sqrt{\1}",
        r"(?<=\d)(?:\\,|\{,\})(?=\d{3})": "",
        r"√": r"\\sqrt",
        r"π": r"\\pi ",
        r"[×·]|(?<=\d) x (?=10\^)": r"\\times ",
        r" ?(?:(?<!\\)%|\bper ?cent\b)": r"\\%",
        r"(?<![\d./^])(\d++) ++(?:and )?(\d++)/(\d++)": r"\1\\frac{\2}{\3}",
        r"(?<=\d)[eE]\+?(-?\d+)\b": r"\\times 10^{\1}",
        r"\^(-?\d{2,}|-\d)": r"^{\1}",
        r"\\[()\[\]]|\$\$": "$",
    }.items()
]
# (12,102) is a point or an interval.
_PAIR = re.compile(r"([(\[]-?\d{1,3}),(?=\d{3}[)\]])")
_PARTS = {"half": 2, "halve": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "sixth": 6, "eighth": 8}
_FRACTION = re.compile(rf"\b(\d)[ -]({'|'.join(_PARTS)})s?(?= of\b|\W*$)")
_RAISED = re.compile("[⁻⁰¹²³⁴-⁹]+")
_LOWERED = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")
_COMMAND = re.compile(r"\\(?:text|mbox)\{[^}]*\}|\\[a-zA-Z]+|\{[a-z]*matrix\}|\b(?:sqrt|sin|cos|tan|log)\b")
_PROSE = re.compile(r"[a-zA-Z]{3}|\$|'s\b|\b(?:or|is|so|it|to|of)\b", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])|\n\s*")
_BEFORE_A_FORMULA = re.compile(r"\bis:?\s|[a-z]:\s")
_TERM = r"(?:\\[a-zA-Z]+|\d+(?:\.\d+)?|\.\d+|\\%|\{(?:[^{}]|\{[^{}]*\})*\}|(?<![a-zA-Z'])[a-z](?![a-zA-Z']))"
# A formula between dollar signs, which unlike two prices have no space inside them, or a run of bare arithmetic.
_VALUE = re.compile(
    r"\$(?=\S)([^$]*[^$\s])\$(?!\d)|\$ ([^$]+) \$"
    rf"|(?:(?<!\w)-\$?)?{_TERM}(?:(?: ?[-+*/^=] ?-?\$?| ?(?=\\)|(?<=times) +)?{_TERM})*+"
)
_CHECKS = "because|check(?:ing)?|verify|verification|confirm|note|(?:substitut|plugg?)\\w* (?:\\w+ )?back"
_COMMENT = re.compile(rf"\b(?:since|{_CHECKS})\b", re.IGNORECASE)
_IS_A_CHECK = re.compile(rf".{{0,16}}\b(?:{_CHECKS})\b", re.IGNORECASE)
_REMARK = re.compile(r"(?<=\w) \((?=[^()\\]*[a-z]{3})[^()\\]*+\)$")
_DENIES = re.compile(
    r"(?:\b(?:not|never|neither|nor|cannot|(?:rather|more|less) than|instead of)|n['\u2019]t)"
    r"(?: (?:be|it|it['\u2019]s|is|think|equal|to|exactly)){0,3} ?\$?$",
    re.IGNORECASE,
)
_IS_WRONG = re.compile(r" (?:is|was) (?:not|wrong|incorrect)\b")
_OFFERS_ANOTHER = re.compile(r"\b(?:or|maybe|perhaps|possibly)\b", re.IGNORECASE)
_QUALIFIES = re.compile(rf"{_OFFERS_ANOTHER.pattern}|\bnot\b|n't\b|{_COMMENT.pattern}", re.IGNORECASE)
# "1." is more likely to start a list of steps.
_BARE_VALUE = re.compile(r"(?!1\.$)(?:(?:It|That)(?: i|['\u2019])s )?[*$]*-?[\d.,/]+[*$%]*\.?")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")


def as_latex(text: str) -> str:
    """With spelt numbers, signs such as √ and ², and mixed fractions in a form that Math-Verify reads."""
    text = _PAIR.sub(r"\1, ", text)
    text = _RAISED.sub(lambda power: f"^{{{power[0].translate(_LOWERED)}}}", in_digits(text))
    text = _FRACTION.sub(lambda spelt: f"{spelt[1]}/{_PARTS[spelt[2]]}", text)
    for pattern, latex in _SPELLINGS:
        text = pattern.sub(latex, text)
    return text.strip()


def values_given(question: str, answer: Final) -> list[str]:
    """One value, several if it offers them as alternatives, or none."""
    sentences = [each for each in _SENTENCE_END.split(answer.text) if each.strip(" $*:\\[]")]
    if _is_a_formula(whole := as_latex(answer.text).rstrip(".")):
        return [whole]
    # An answer that is announced, or is a bare value, comes first and its reasons after.
    leads = answer.is_announced or any(map(_BARE_VALUE.fullmatch, sentences[:1]))
    # Otherwise it comes last, though a check may follow it.
    ordered = sentences if leads else sorted(sentences, key=lambda each: not _IS_A_CHECK.match(each))[::-1]
    for sentence in ordered:
        if _OFFERS_ANOTHER.match(sentence) and len(sentences) > 1 and _NUMBER.search(sentence):
            return []
        if (values := _in_sentence(question, sentence, is_announced=leads)) is not None:
            following = sentences[1] if leads and len(sentences) > 1 else ""
            return [] if _OFFERS_ANOTHER.match(following) and _NUMBER.search(following) else values
    return [whole] if len(whole.split()) == 1 else []


def _in_sentence(question: str, sentence: str, *, is_announced: bool) -> list[str] | None:
    """None if it has no value to give or to deny."""
    latex = as_latex(sentence).rstrip(".")
    remark = _REMARK.search(latex)
    if remark and _NUMBER.search(latex, 0, remark.start()) and not _OFFERS_ANOTHER.search(remark[0]):
        latex = latex[: remark.start()]
    ending = _BEFORE_A_FORMULA.split(latex)[-1].strip()
    if _is_a_formula(latex) or (_is_a_formula(ending) and not (is_announced or _QUALIFIES.search(latex))):
        return [latex if _is_a_formula(latex) else ending]
    found = [each for each in _VALUE.finditer(latex) if each[1] or each[2] or re.search(r"[\d\\]", each[0])]
    # "One" is as often a pronoun as a number.
    if re.search(r"\d", sentence):
        written = set(_NUMBER.findall(as_latex(re.sub("[a-zA-Z]+", "", sentence))))
        found = [each for each in found if each[0] != "1" or "1" in written]
    if not found:
        return None
    if (comment := _COMMENT.search(latex, found[0].end())) is not None:
        found = [each for each in found if each.start() < comment.start()]
    found = [
        each
        for each in found
        if not (_DENIES.search(latex[max(0, each.start() - 40) : each.start()]) or _IS_WRONG.match(latex, each.end()))
    ]
    given = set(_NUMBER.findall(in_digits(question)))
    results = [each for each in found if "=" in latex[max(0, each.start() - 3) : each.end()]]
    new = found if is_announced else results or [each for each in found if each[0] not in given] or found
    if not new:
        return []
    place = found.index(new[0] if is_announced else new[-1])
    start, end = place, place + 1
    while start and _are_listed(latex[found[start - 1].end() : found[start].start()]):
        start -= 1
    while end < len(found) and _are_listed(latex[found[end - 1].end() : found[end].start()]):
        end += 1
    return [(each[1] or each[2] or each[0]).replace("$", "") for each in found[start:end]]


def _are_listed(between: str) -> bool:
    return between.strip(" $") in (",", "and", ", and") or (len(between) < 30 and bool(_OFFERS_ANOTHER.search(between)))


def _is_a_formula(text: str) -> bool:
    return bool(text) and not _PROSE.search(_COMMAND.sub("", text))
