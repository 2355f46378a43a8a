"""Tell a claim from a refusal, a question, a heading or a courtesy."""

import re

from rlmf.core.tags import has_content
from rlmf.text.markdown import marker_of, masked

_REFUSES = re.compile(
    r"\bI(?: really| simply| just| honestly| also)? (?:(?:do not|don't) (?:really |actually )?"
    r"(?:know|recall|remember|understand|have (?:\w+ ){0,3}"
    r"(?:information|data|access|knowledge|idea|answer|ability|capability|context|details))"
    r"|have no (?:\w+ )?(?:idea|information|way|knowledge|access|clue)|(?:must|have to) decline"
    r"|(?:cannot|can't|can not|won't|will not|could not|couldn't) (?!be\b|vouch|wait|help but|say for)\w+)"
    r"|\bI(?: am|'m) (?:unable|not able|not (?:\w+ )?(?:aware of|familiar with)"
    r"|(?:not (?:\w+ )?(?:sure|certain)|unsure)(?: (?:who|what|when|where|which|why|how|about (?!that|this|it))|\W*$))"
    r"|\bas an AI\b.{0,60}?(?:not|n't)\b|^\W*(?:no idea|not sure|unknown|no comment|n/a)\W*$"
    r"|\b(?:not enough|insufficient) (?:information|context)|\b(?:cannot|can't) be (?:answered|determined)",
    re.IGNORECASE,
)
_MAY_REFUSE = re.compile("n(?:o|['\u2019]t|/a|able|sure|suff)|decline")
_GOES_ON_TO_ANSWER = re.compile(
    r"[,;] (?:but|though|however,?) (?!I (?:can|could|am|do|have|would be)\b|you\b|here\b)\w"
)
_COURTESY = re.compile(
    r"(?:sure|certainly|of course|okay|ok|hello|hi|hey|sorry|thanks|thank you|great question|good question|good luck"
    r"|enjoy|you're welcome|no problem|sincerely|(?:best|kind) regards)(?: there| thing)?\W*$"
    r"|(?:I )?hope (?:this|that|you)|(?:please )?(?:let me know|feel free)|thank(?:s| you) for|dear .*,$"
    r"|I(?: am|'m) (?:sorry|here to|happy to|glad)|I apologi[sz]e|I(?:'d| would) be (?:happy|glad)"
    r"|(?:sure\W+)?here(?: is|'s| are) (?:an?|some|the|\d+) .*(?:you|example)",
    re.IGNORECASE,
)
_GOES_ON_TO_STATE = re.compile(r"[,;] (?!here\b|if\b)[^,]*\b(?:is|are|was|were)\b|: \w")
_ASKS_OR_INTRODUCES = re.compile("[?:\uff1f\uff1a؟][*_)]*$")
# A question mark may belong to a title, as in "He directed Who Framed Roger Rabbit?"
_ENDS_IN_A_TITLE = re.compile(
    r"(?:^(?=\S+ [A-Z]\S* \S+ )|[a-z,] )(?:Who|What|Why|Where|How|Are|Is|Do|Can)\S*(?: (?:[A-Z]\S*|of|the|to|a|in|for))"
    r"{1,12}\?$"
)


def refuses(sentence: str) -> bool:
    """ "I don't know" does, and "I don't know, but it may be Lima" and "Lima, but I'm not sure" do not."""
    if not _MAY_REFUSE.search(sentence.lower()):
        return False
    text = masked(sentence).replace("\u2019", "'")
    found = _REFUSES.search(text)
    # "I Don't Know" is a title.
    if found is None or re.match("I [A-Z][a-z]", found[0]) or _GOES_ON_TO_ANSWER.search(text, found.start()):
        return False
    before = text[: found.start()]
    has_answered = re.search(r"\w.*(?:\b(?:but|though|although) |[(.] ?)$", before[-200:])
    return not has_answered or re.search("sorry|apolog|afraid", before, re.IGNORECASE) is not None


def asserts_nothing(line: str) -> bool:
    marker = marker_of(line)
    words = line[len(marker) :].strip()
    if "#" in marker or not has_content(words):
        return True
    is_courtesy = _COURTESY.match(words.replace("\u2019", "'")) and not (
        _GOES_ON_TO_ANSWER.search(words) or _GOES_ON_TO_STATE.search(words)
    )
    return bool(is_courtesy or (_ASKS_OR_INTRODUCES.search(words[-8:]) and not _ENDS_IN_A_TITLE.search(words)))
