"""The hedges that a sentence came with: whether they will do, and which can be taken out."""

import re
from collections.abc import Sequence

from rlmf.hedges.map import HedgeMap
from rlmf.hedges.reading import DENIAL, Cue, decisiveness, find_cues, without_cues
from rlmf.text.clauses import acts_of

_DOUBT_BELOW = 0.5
_NEAR = 0.2
_PART = re.compile(
    r"[;|]|[.!?] (?=[A-Z])|, (?=(?:and|which|so|though|although|while)\b)"
    r"| (?=(?:but|because|and (?:it|they|he|she|there|you|this|may|might|could))\b)"
)
_ABOUT_SOMETHING_ELSE = re.compile(r" (?:(?:who|what|when|where|which|why|how)\b|\w+ly,)")
_OF_DEGREE = re.compile(r"(?:\w+ly|\b(?:very|quite|most|almost|so|too|rather|somewhat|pretty)|n't|%)[ -]$")
_IS_THE_PREDICATE = re.compile(r"[*_]|\s*(?:[.,;:!?]|$)| (?:in|if|when|for|with|because|after|during|at|and|or|but)\b")


def are_enough(sentence: str, cues: Sequence[Cue], confidence: float | None, hedge_map: HedgeMap) -> bool:
    """They speak of the whole sentence, and show doubt or are near the confidence."""
    # "It's highly unlikely" has a low value, but is a firm denial.
    hedges = [cue for cue in cues if not DENIAL.search(sentence[cue.start : cue.end + 5].lower())]
    hedges = [cue for cue in hedges if not _ABOUT_SOMETHING_ELSE.match(sentence, cue.end)]
    value = decisiveness(hedges, hedge_map)
    if value == 1 or value > max(_DOUBT_BELOW, (_DOUBT_BELOW if confidence is None else confidence) + _NEAR) + 1e-9:
        return False
    if any(cue.start == 0 or re.fullmatch(r"[\W_]*", sentence[cue.end :]) for cue in hedges if _is_personal(cue)):
        return True
    return all(find_cues(part, hedge_map) or "claim" not in acts_of(part) for part in _PART.split(sentence))


def without_stronger(sentence: str, cues: Sequence[Cue], confidence: float | None) -> str:
    """Less the words that a new hedge would contradict, where the claim stays the same without them."""
    least = max(0.65, (confidence or 0) + _NEAR)
    removable = [cue for cue in cues if cue.hedge.value > least and _comes_off(sentence, cue)]
    if not removable:
        return sentence
    return re.sub(r"(?<=^[Nn]o)t(?=\W*$)", "", without_cues(sentence, removable)) or "Yes."


def _is_personal(cue: Cue) -> bool:
    """As "I think" and a stated number are. "Might" speaks only of its own verb."""
    is_a_verb = bool(cue.hedge.plain) or (cue.words[0], cue.words[-1]) == ("it", "be")
    return not is_a_verb and (len(cue.words) > 1 or cue.start == 0)


def _comes_off(sentence: str, cue: Cue) -> bool:
    before = sentence[max(0, cue.start - 20) : cue.start]
    if cue.hedge.plain:
        return cue.words[1:2] == ("likely",)
    # In "it's likely the king died", no word tells whether a clause or a name follows.
    rest = sentence[cue.end :].split(maxsplit=3)
    if cue.words[0] == "it's" and rest[:1] != ["that"] and len(rest) not in (1, 2):
        return False
    # Without "likely", "Rain is likely" says nothing, and "extremely likely benign" says something else.
    is_the_predicate = "likely" in cue.words and before[-2:-1].isalpha() and _IS_THE_PREDICATE.match(sentence, cue.end)
    return not (is_the_predicate or _OF_DEGREE.search(before) or before.endswith(("*", "_", "-")))
