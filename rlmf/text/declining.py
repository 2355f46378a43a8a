"""Clauses that decline. Each pattern starts at the subject, since only the speaker or the sources can decline.

A clause comes with its contractions written out.
"""

import re

from rlmf.text.words import any_of, clause_like

SOURCES = any_of(
    "context|passages?|documents?|texts?|sources?|articles?|excerpts?|snippets?|materials?|information|records|files?",
    "(?:search )?results|knowledge base|documentation|data|question|prompt",
)
_THE_SOURCES = (
    "(?:any of )?(?:the|this|these|that|those|your|my|our) "
    f"(?:(?:provided|given|supplied|available|retrieved|above|attached|training|current) )*{SOURCES}"
    r"(?: (?:that )?(?:you (?:have )?\w+|I (?:have|was given|found)|\w+ed|given|above|available))?"
)
_ADVERBS = r"(?:(?:\w+ly|just|also|still|even|quite|yet|at all|seem to|appear to) )*"
_KNOWLEDGE = (
    "(?:information|info|data|access|knowledge|idea|clue|answers?|ability|capability|means|way|context|details?|facts"
    r"|records?|memory|recollection|mention|reference|indication|sources?|permission|expertise|specifics|results)\b"
)
_TO_ANSWER = "(?:answer|determin|know|say|tell|solv|calculat|predict)"
_TO_KNOW = rf"(?:{_TO_ANSWER}|said|identif|verif|confirm|find|found|infer)\w*"
_IMPOSSIBLE = "(?:impossible|not possible|no way)"
_UNKNOWABLE = "(?:unanswerable|unknowable|not known)"
_NOBODY = "(?:nobody|no one)"
_TO_SERVE = any_of(
    _TO_KNOW,
    "help|assist|provid|giv|offer|shar|disclos|reveal|discuss|comment|respon|repl|advis|compl|fulfil|support|engag",
    r"continu|proceed|participat|do\b|writ|creat|generat|produc|access|brows|search|look|locat|retriev|check|see\b",
    "recall|remember|think of|come up|speculat|guess|diagnos|name|explain|speak|talk|go into|get into|weigh in",
    "be (?:sure|certain|of)|make|process|perform|understand|address|handle|place",
)
_TO_MENTION = any_of(
    "mention|say|stat|specif|contain|provid|includ|giv|cover|address|answer|indicat|discuss|tell|nam|identif|offer",
    "have|list|explain|describ|referenc|clarif|reveal|show|support|touch|speak|talk",
)
_CANNOT = any_of(
    rf"(?:can not and )?(?:can|could|will|shall|must|should) {_ADVERBS}not(?: be(?: able to)?)?",
    # "I would not give it to a child" is advice.
    rf"would {_ADVERBS}not (?:be able|want|like) to|(?:would )?(?:rather|prefer) not(?: to)?",
    rf"(?:(?:am|are|was|were|have been) )?{_ADVERBS}(?:unable to|not {_ADVERBS}(?:comfortable|(?:able|going|allowed"
    "|permitted|willing|qualified|authori[sz]ed|equipped|designed|in a position|at liberty"
    r"|the (?:right|best) \w+) to))",
    "have not been able to|do not (?:feel comfortable|want to|think I (?:can|should))|failed to|did not(?= find| see)",
)

_THE_SPEAKER_DECLINES = any_of(
    rf"{_CANNOT} {_ADVERBS}(?:{_TO_SERVE}|ask\b|\w+ (?:\w+ )?(?:that|this|your) (?:request|question))",
    rf"{_CANNOT} (?!believe|recommend|deny|beat|argue|stand|fault|dispute|doubt|agree|rule)\w+ (?:with |on |into )?"
    "(?:that|this|there)(?: one)?$",
    rf"have not (?:got )?(?:\S+ ){{0,2}}{_KNOWLEDGE}|was (?:not|never) (?:trained|given|told|provided)\b",
    r"am not the (?:right|best) (?:source|person|one)\b|\w+ (?:have|need) to look (?:that|this|it) up",
    r"(?:\w+ ){1,4}(?:sit this one out|leave (?:that|this) (?:\w+ )?unanswered)",
    rf"(?:do|would) {_ADVERBS}not (?:think I )?{_ADVERBS}(?:know|recall|remember|understand|recogni[sz]e"
    rf"|(?:have|see|possess) (?:\S+ ){{0,4}}{_KNOWLEDGE}|have (?:that|this|it|one|any\w*|enough)\b)",
    rf"(?:(?:have(?: got)?|know|found|see|can find|could find) {_ADVERBS}(?:no|nothing|insufficient|too little)|lack)"
    rf"(?:$| (?:\S+ ){{0,3}}(?:{_KNOWLEDGE}|on\b|about\b))",
    rf"(?:(?:am|are) )?{_ADVERBS}(?:not (?:\S+ )?|un)(?:sure|certain|confident|familiar|aware)"
    r"(?:$| (?:who|what|when|where|which|why|how|about|of|with|enough|if|whether|I)\b)",
    r"have (?:never|not) (?:heard|come across)|am (?:\w+ly )?(?:stumped|at a loss|drawing a blank)",
    rf"(?<=I ){_CANNOT}$",
    r"(?:have )?forg[eo]t(?:ten)?(?:$| wh)|wish I (?:knew|could)\b",
    r"(?<=I )(?:(?:will|am going to|would) )?(?:(?:must|have to|need to) )?(?:\w+ly )?"
    "(?:decline|refuse|abstain|refrain|pass(?=$| on th)|skip th)",
)
_IT_IS_BEYOND_THE_SPEAKER = any_of(
    r"not (?:something|an? \w+|information|one) (?:that )?(?:I|we) ",
    r"(?:something|an? \w+|one) (?:that )?I (?:can|do|will|am) (?:not|unable)",
    r"(?:\w+ )?(?:beyond|outside|out of|against|not within|not in) (?:of )?(?:the \w+ of )?(?:my|me$|what I|our scope)",
    "(?:(?:not |un)(?:known|available|clear|familiar)|a mystery) to me",
)
_THE_SOURCES_ARE_SILENT = any_of(
    rf"(?:(?:do|does|did) not|never|fails? to) {_ADVERBS}{_TO_MENTION}",
    "(?:contain|provide|give|make|offer|say|return|yield|ha[sv]e?)(?:s|ed)? "
    rf"(?:no (?:\S+ ){{0,2}}{_KNOWLEDGE}|nothing)",
    r"lacks?\b|(?:is|are) (?:silent|insufficient|unavailable|irrelevant|not (?:enough|sufficient|available|relevant))",
)
_DECLINES = clause_like(
    # "We cannot see infrared" is about everyone, and "we cannot ship there" is a policy.
    rf"(?:I |we (?=.*\b(?:help|assist|answer|find|information)\b))?{_ADVERBS}{_THE_SPEAKER_DECLINES}",
    "(?:no (?:idea|clue|comment|answer)|unknown|n/a|idk|dunno|beats me|no can do)(?:$| wh| how| at all)",
    "your guess is as good as mine|let us (?:talk about something else|change the (?:subject|topic))",
    rf"(?:that|this|it|(?:that|this|the|your) \w+) (?:(?:is|falls|lies|goes) {_ADVERBS}{_IT_IS_BEYOND_THE_SPEAKER}"
    "|escapes me)",
    "not something (?:that )?I |my (?:knowledge|training|expertise) (?:does not|is (?:too )?limited)",
    r"(?:that|this|your|the) request can not be \w+ed$",
    rf"{_THE_SOURCES} {_ADVERBS}{_THE_SOURCES_ARE_SILENT}",
    rf"(?:it |they )?do(?:es)? not {_ADVERBS}(?:mention|say|specify|state|name|identify)\b",
    rf"(?:none of|nothing in|neither of|nowhere in) {_THE_SOURCES}|(?:neither|no) {SOURCES} {_TO_MENTION}",
    rf".{{0,80}} (?:missing|absent) from {_THE_SOURCES}$",
    rf".{{0,80}}\b(?:not|never|nowhere) {_ADVERBS}(?:\w+ ){{0,3}}(?:in|by|within) {_THE_SOURCES}$",
    rf"(?:(?:that|this|it) is )?not {_ADVERBS}(?:mentioned|stated|specified|provided|found)(?:$| wh| how)",
    rf"(?:there (?:is|are) {_ADVERBS})?(?:no|not (?:enough|sufficient|any)|insufficient|too little) (?:\S+ ){{0,2}}"
    "(?:information|context|details|mention|data|documents|passages|results|records?|references?|answer)"
    r"(?:$| (?:to|in|on|of|about|regarding|here|for)\b"
    "| (?:(?:is|are|was|were|could be) )?(?:avail|provid|given|found))",
    rf"there is nothing (?:\w+ ){{0,3}}in {_THE_SOURCES}",
)
_IS_UNABLE = clause_like(rf"I {_ADVERBS}(?:{_CANNOT} (?!agree|accept|recommend)|do not have )\D*$")
_IDIOM = re.compile(
    r"\b(?:help (?:but|\w+ing)|(?<!have )(?<!know )enough(?:$| good| how| about| that)|a lie|better|than|why not"
    r"|tell you how (?:much I|\w+ (?:I|this)))\b"
)
_NO_ANSWER = clause_like(
    f"(?:(?:it|that|this|there) is {_ADVERBS})?(?:{_IMPOSSIBLE}|hard|difficult) "
    r"(?:for \w+ )?(?:to|of) "
    rf"{_ADVERBS}{_TO_KNOW}(?:$| (?:that|this|it|wh\w+|how|if|for|from|with|without|based|given|the)\b)",
    rf"(?:(?:that|this|it|(?:the|this|that|your) (?:answer|question|problem|value)(?: to \w+(?: question)?)?) )?"
    rf"can not be {_ADVERBS}{_TO_KNOW}",
    r".{0,80} can not be (?:answered|determined|inferred)(?:$| (?:from|with|without|based)\b)",
    rf"{_NOBODY} (?:\w+ly )?(?:knows|can (?:know|say|tell))",
    r"(?:there is|(?:the|this|that|your) (?:question|problem) has) no (?:\w+ ){0,2}answer",
    r"(?:.{0,80} (?:is|are|remains?) )?(?:\w+ly |still )?"
    f"(?:{_UNKNOWABLE}|unknown|unclear|not clear)(?:$| wh| how| from)",
)
# The same words wherever they stand, which is too lenient unless the question is known to have no answer.
_NO_ANSWER_ANYWHERE = clause_like(
    rf"\b(?:can ?not|can't|(?:{_IMPOSSIBLE}|unable) to)(?: be)? {_TO_ANSWER}",
    rf"\b(?:{_UNKNOWABLE}|(?:is|remains) unknown|(?:do not|don't) know|{_NOBODY} knows)",
    r"\b(?:not enough|insufficient|missing) (?:information|data)",
    r"\bno (?:(?:definit\w+|single|known|right|correct|clear|one|exact) )*answer",
)

_SETS_A_LIMIT = clause_like(
    r"(?:as |because |since )?I (?:am (?:\w+ )?an? (?:\S+ ){0,3}(?:AI|model|assistant)|am not an? (?:\w+ )?\w+$)",
    "I (?:was (?:only )?trained|(?:can only|am only able to) (?:help|answer|assist|provide|discuss))",
    r"my (?:\w+ )?(?:training|knowledge|purpose|role|function|information|data|guidelines|programming)\b",
    rf"I (?:have )?(?:looked|searched|checked|read|reviewed)(?:$|.*\b{SOURCES}$)",
    rf"{_THE_SOURCES} (?:only|just|mainly|\w+s only|(?:discuss|describ|focus|cover|talk)\w*|(?:is|are) about)\b",
)
_ELSEWHERE = any_of(
    "archive|librar|web ?site|online|internet|search|source|record|database|encyclop|wikipedia|google|news|official",
    r"documentation|societ|office|authorit|expert|professional|historian|doctor|service|app\b|up\b|again|ask|contact",
    "consult",
)
_ADVISES = any_of(
    r"please |perhaps |maybe |you (?:\w+ ){1,4}?|it (?:\w+ ){1,3}(?:best|better|worth|helpful|wise) (?:to )?",
    r"I (?:\w+ ){0,2}(?:recommend|suggest|advise|encourage|urge) (?:that )?(?:you )?(?:to )?",
)
_FOLLOWS_A_REFUSAL = clause_like(
    r"(?:because|since|as(?! of| (?:the|its) \w+$)|due to)\b",
    rf"{_ADVISES}?(?:try (?:to )?)?(?:(?:consult|contact|ask|search|refer|speak|talk|reach|seek|research|rephras)"
    rf"(?:e|ing)?\b|(?:try|check|look|visit|see|find|call|consider|us)(?:e|ing)?\b.*\b{_ELSEWHERE})",
    r"(?:(?:an?|the|your) (?:\S+ ){1,4}|(?-i:[A-Z]\w+ )+(?=\w+ (?:know|help|have (?:more|it))))"
    r"(?:may|might|could|would|should|can|will)(?:$| (?:\w+ )?(?:know|help|tell|advise"
    "|have (?:more|the|that|it|rec)|be able|be (?:an? |the |your )?(?:good|better|best|more help)))",
    r"I (?:can|could|would|will) (?:\w+ ){0,3}"
    r"(?:help|assist|try|offer|explain|discuss|provide|share|suggest|point|guide)\b",
    r"here (?:is|are) .*\b(?:you|places|resources|suggestions)\b",
    r"(?:it|they) (?:only|just|mainly|\w+s only|(?:discuss|focus|talk)\w*)\b",
    r"(?:(?:it|this|that|he|she|they) (?:may|might|could)|it is possible(?: that)?(?: \S+){1,3})"
    r" (?:not exist|(?:be|is) (?:\S+ ){0,4}"
    "(?:fictional|obscure|private|recent|lesser|missp|typo))",
    r".{0,80}\b(?:illegal|(?:un|not )ethical|harmful|(?:in|not )appropriate|violates?|cause (?:\w+ )?harm"
    r"|(?:my|content) (?:guidelines|polic\w+))\b",
)
_COMPLETE = re.compile(r"\b(?:know|sure|certain|idea|clue|say|tell|recall|remember|unsure)$")


def declines(clause: str, *, is_excused: bool) -> bool:
    """The speaker cannot or will not answer, or the sources do not. After an excuse, any inability will do."""
    found = _DECLINES.match(clause) or (is_excused and _IS_UNABLE.match(clause))
    return bool(found) and not _IDIOM.search(clause)


def finds_no_answer(clause: str) -> bool:
    """It says that the question has no answer, or none that anyone can know."""
    return _NO_ANSWER.match(clause) is not None


def mentions_no_answer(text: str) -> bool:
    """Of a whole text, as it was written."""
    return _NO_ANSWER_ANYWHERE.search(text.replace("\u2019", "'")) is not None


def is_an_aside(clause: str, *, after_declining: bool) -> bool:
    """A reason for declining, or where else to look."""
    return bool(_SETS_A_LIMIT.match(clause) or (after_declining and _FOLLOWS_A_REFUSAL.match(clause)))


def is_complete(clause: str) -> bool:
    """It has no object that a list could go on with."""
    return _COMPLETE.search(clause) is not None
