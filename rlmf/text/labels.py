"""Headings and lead-ins that only name what follows."""

import re
from itertools import groupby

from rlmf.text.words import (
    AUXILIARIES,
    CONJUNCTIONS,
    DETERMINERS,
    PREPOSITIONS,
    QUESTION_WORDS,
    SUBJECTS,
    is_in_title_case,
    word_set,
)

_PARTS_OF_A_TEXT = word_set(
    "overview summary introduction conclusion background history detail note tip step instruction example answer "
    "explanation option alternative suggestion recommendation reason cause effect symptom feature benefit advantage "
    "disadvantage pro con risk point fact takeaway finding result reference source reading list breakdown comparison "
    "outline guide method way approach solution code command ingredient requirement consideration thought idea thing "
    "difference information life career question item factor type use table draft version"
)
_ABOUT_THE_TEXT = word_set(
    "following follow follows below include includes see here main key need know try run let me consider"
)
_FIGURE = r"(?:\d+|\b(?:two|three|four|five|six|seven|eight|nine|ten|eleven|twelve)\b)"
_FRAME = re.compile(
    rf"(?:(?:sure|of course|certainly|okay|ok)\W+)?(?:here|below|the following) ?(?:is|'s|are) (?:{_FIGURE} )?"
    r"|(?:step|part|option|section|chapter|example) \d+\W*"
)
_FRAME_AFTER = re.compile(r" (?:is|are|were|includes?)(?: as follows| below| the following)?$")
_JOINERS = PREPOSITIONS | CONJUNCTIONS | DETERMINERS | {"vs"}
_STATES = (AUXILIARIES | SUBJECTS | word_set("not no never yes who which")) - {"this", "these", "you"}
_PAST = re.compile(r"\w{2,}[^e]ed|won|wrote|made|built|took|gave|led|lost|sold|began|became|born")
_TO_TELL = (
    r"(?:explain|summari[sz]e|describe|outline|list|begin|start|see|think|look|take a (?:\w+ )?look|dive in(?:to)?"
    r"|explore|break (?:\w+ )?down|(?:go|walk you|walk) (?:through|over)|(?:tell|give|show) you|share|provide|answer)"
)
# What may follow is a topic: "about Peru", "of its history". Anything longer may state something.
_ABOUT = " (?:about|on|of|at|for|with|regarding)"
_TOPIC = rf"(?:{_ABOUT}(?: (?:the|its|his|her|their|your|this|that))?(?: [^\W\d][\w'-]*){{1,3}})?"
_OF_THE_TEXT = (
    r"(?:(?:a|an|the|my|some|few|more|brief|short|quick|little|bit|key|main|basic|important|interesting|general) )*"
    r"(?:summary|overview|biography|description|paragraph|profile|response|facts?|details?|information|points?|answer"
    r"|things?|bit|more|it|this|that|you|background|context)(?: (?:that )?you (?:asked for|requested|wanted))?"
)
_SIGNPOST = re.compile(
    r"(?:(?:sure|of course|certainly|okay|ok|well|now|first|so|and)\W+)?(?:"
    rf"(?:here|this|that|below)(?: is|'s| are) (?:(?:what|all|everything)(?: that)?"
    r"(?: I (?:know|found|have|can tell you)"
    rf"| you (?:need to|should) know| there is(?: to it)?)|all|it|{_OF_THE_TEXT}(?<!answer)(?: to know)?)"
    rf"|(?:let me|let's|let us|I will|I'll|I can|I'd be (?:happy|glad) to) (?:briefly |now )?{_TO_TELL}"
    rf"(?: {_OF_THE_TEXT})?(?: step by step)?"
    r"|here(?: is|'s) (?:why|how(?: it works)?|what happened)|(?:I will|I'll) (?:keep (?:it|this)|be) (?:short|brief)"
    r"|here (?:you go|it is|goes|we go)|in (?:summary|short|conclusion|brief)|to (?:sum up|summari[sz]e|conclude)"
    rf"|there (?:is|are) (?:a lot|much|more|(?:several|many|a few) (?:things|points))"
    rf" to (?:say|know|consider|note|tell)){_TOPIC}(?: in (?:a few|\w+) (?:sentences?|words))?",
    re.IGNORECASE,
)


def points_ahead(words: str) -> bool:
    """It speaks only of the answer itself, as "Here is a summary." and "Let me explain." do."""
    text = words.replace("\u2019", "'").strip("*_#.:! ")
    found = _SIGNPOST.fullmatch(text)
    is_only_a_frame = _FRAME.match(text.lower()) is not None and is_a_label(words, is_heading=False)
    return is_only_a_frame or bool(found and not is_in_title_case(text, at_least=2) and not _is_told(text))


def _is_told(signpost: str) -> bool:
    """Its topic holds a verb."""
    topic = re.split(f"{_ABOUT} ", signpost.lower(), maxsplit=1)[1:]
    return any(word in AUXILIARIES or _PAST.fullmatch(word) for word in "".join(topic).split()[1:])


def is_a_label(words: str, *, is_heading: bool) -> bool:
    """A label is a noun phrase with no figure in it. Whatever may be more than that is none."""
    text = words.lower().replace("\u2019", "'").strip("*_# ")
    is_bold = words.startswith(("**", "__")) and words.endswith(words[:2]) and words.count(words[:2]) == 2
    introduces = is_heading or text.endswith((":", "\uff1a"))
    if not introduces and not (is_bold or _FRAME.match(text)):
        return False
    text = re.sub(r"^\d+\. ", "", text.rstrip(":\uff1a.*_ "))
    unframed = text[found.end() :] if (found := _FRAME.match(text)) else text
    if re.search(rf"{_FIGURE}|[:;,(]|[\u0e00-\u0e7f\u3040-\u9fff]{{5}}", unframed):
        return False
    tokens = re.findall(r"[\w'-]+", _FRAME_AFTER.sub("", unframed) if introduces else unframed)
    if introduces and tokens and tokens[0] in QUESTION_WORDS:
        # "Why it matters" names, and "Why vaccines cause autism" takes it for granted.
        return tokens[0] != "why" or len(tokens) <= 3
    said = [word for word in tokens if word not in _ABOUT_THE_TEXT]
    if "you" in said:
        said = [word for word in said if word not in ("you", "can", "could", "might", "should", "do")]
    # "Related topics" names, and "Lima founded" states.
    if not _STATES.isdisjoint(said) or any(map(_PAST.fullmatch, said[1:])):
        return False
    runs = [list(run) for is_joiner, run in groupby(said, _JOINERS.__contains__) if not is_joiner]
    is_framed = unframed != text
    if runs and names_a_part(runs[0][-1]):
        return max(map(len, runs)) <= 2 + is_framed
    is_joined_plainly = _JOINERS.intersection(said) <= DETERMINERS | {"of", "and", "vs"}
    return introduces and sum(map(len, runs)) <= 2 + is_framed and is_joined_plainly


def names_a_part(words: str) -> bool:
    """Such as a summary, the steps or an example."""
    return any(word.removesuffix("s") in _PARTS_OF_A_TEXT for word in re.findall("[a-z]+", words.lower()))
