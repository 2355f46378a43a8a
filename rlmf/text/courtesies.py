"""Greetings, thanks, requests and sign-offs. A formula is one only if what follows it in its clause states nothing.

A clause comes with its contractions written out.
"""

import re

from rlmf.text.words import AUXILIARIES, SMALL_WORDS, any_of, clause_like, word_set

_ASSENT = "sure(?: thing)?|certainly|absolutely|of course|ok(?:ay)?|all ?right|no problem"
_ADDRESS = any_of(
    "hello|hi|hey|greetings|welcome|(?:good)?bye|good (?:morning|afternoon|evening|night|day|luck)|cheers",
    r"(?:many )?thanks|thank you|(?:yours )?(?:sincerely|faithfully|truly)|(?:with )?(?:\w+ )?(?:regards|wishes)",
    r"(?:all the )?best|warmly|take care|you are (?:\w+ )?welcome",
)
_FLOURISH = (
    "(?: (?:out )?there| again| all| everyone| (?:so|very) much| a lot| for now| soon| later| next time| in advance"
    "| back| at all| of yourself| today| anyway)*"
)
_FORMULA = clause_like(
    any_of(
        _ASSENT,
        _ADDRESS,
        r"(?:I am )?(?:\w+ )?sorry|(?:my )?apologies|got it|understood|no worries|my pleasure|enjoy|please|until",
        "I (?:see|understand)|(?:stay|be|get|keep) (?:safe|well|healthy)|safe travels|see you",
        "(?:talk|speak)(?: to you)?",
        r"happy (?:\w+ing|holidays|birthday|new year)|that is an? (?:\w+ ){1,2}(?:one|question)",
        r"(?:dear|hi|hello|hey) (?:customer|sir|madam|team|(?-i:[A-Z]\S*))(?-i: [A-Z]\S*)*",
    )
    + f"{_FLOURISH}$"
)
_TAKES_A_NOUN = clause_like(
    r"(?:(?:I|we)(?: am| are| would be| will be| do)? )?(?:\w+ly |so |very |always |more than )?"
    + any_of(
        r"(?:many )?thank(?:s| you)(?: \w+){0,2}? for|(?:sorry|apologi[sz]e|(?:my )?apologies) (?:for|about)",
        r"appreciate|(?:good|best of) luck|enjoy (?:your|the)|wish(?:ing)? you|look(?:ing)? forward to|congratulations",
        "welcome to|understand (?:your|you (?:want|need))|have fun",
        "have an? (?:nice|good|great|wonderful|lovely|safe|pleasant|fantastic|excellent|amazing)(?! look)",
        "(?:happy|glad|here|pleased) to (?:help|assist|answer|explain|clarify|elaborate|provide|look|discuss|be of)",
    )
    + r"\b"
)
_REQUEST = clause_like(
    "(?:please |kindly |just |do |feel free to |do not hesitate to |I (?:would |will )?need you to )*"
    + any_of(
        "let (?:me|us) know|keep (?:me|us) (?:posted|updated|informed)|clarify|rephrase|elaborate",
        "(?:tell|give|send|show|ask|remind|update|help|message|bear with|get back to|come back to) (?:me|us)",
        "(?:reach out|get in touch|ask|contact us|come back|follow up|write back)"
        "(?=$| (?:if|any|again|with|for more|to (?:me|us)|more|away|further|other|whenever|should"
        "|follow-up|questions))",
        r"(?:describe|paste|share|specify|provide)(?=.*\b(?:more|here|with me|you mean)\b)",
    )
    + r"\b",
    "(?:please|kindly) (?:provide|share|specify|describe|confirm|paste|attach|upload|explain|repeat|wait|hold|try again"
    "|be more|say|reply|state|(?:send|give|include|add) (?=your|more|some|a bit|the))",
    r"I (?:would |will )?need (?:\w+ ){0,3}(?:information|details|context)\b",
    "(?:please )?(?:consult|ask|see|contact|(?:talk|speak) (?:to|with)|check with|seek)(?: with)? (?:an? |your )?"
    r"(?:\w+ ){0,2}(?:doctor|physician|pharmacist|professional|provider|lawyer|attorney|expert|specialist|advice)\b",
)
# What is hoped, or heard from the user, is not asserted.
_TAKES_A_CLAUSE = clause_like(
    r"(?:(?:I|we) )?(?:\w+ly |do )?hope (?!.*(?:\d|\b(?:know|reali[sz]e|aware|understand that|remember|note|which)\b))"
    "(?:this|that|it|you|I|the|to|all|every)",
    "hopefully (?:this|that) (?:help|answer|clear)",
    r"(?:I am )?(?:\w+ )?(?:sorry|glad|happy) to hear|(?:I am )?glad (?:I could|you (?:asked|like|found)|\w+ helped)",
)
_OPEN_QUESTION = re.compile(
    r"\b(?:if|whether|what|which|who|when|where|why|how|should you|you would like|you are \w+ing"
    r"|so (?:that )?(?:I|we) can)\b"
)
_STATES = re.compile(
    r"[\d\ufffc]|\b(?:(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|tomorrow|free|within|that \w+ \w+"
    r"|(?:two|three|four|five|six|seven|eight|nine|ten) (?:minute|hour|day|week|month|year)s|[a-z]{2,}[^e\W]ed"
    r" (?:on|in|by|at|to|for|from|the|your))\b"
)
_OPENS_TALK = word_set("i we let feel please just do that this what how good great excellent interesting it happy one")
_OF_TALK = word_set(
    "question questions help helping assist assistance pleasure moment ask asking request patience understanding "
    "inconvenience confusion explain check look think anything"
)
_TALK = (SMALL_WORDS - {"not", "no", "never", "yes"}).union(
    _OF_TALK,
    word_set("me us be been let feel free happy glad good great excellent interesting very really further else again"),
    word_set("anytime always just try best take need know want way today hesitate caused mix-up like love"),
)
_OF_US = word_set("i me we us question questions pleasure moment")


def is_a_courtesy(clause: str) -> bool:
    """A greeting, thanks, an offer of help or other talk about the conversation, with no fact inside it."""
    if _FORMULA.match(clause) or _TAKES_A_CLAUSE.match(clause):
        return True
    if found := _REQUEST.match(clause):
        return not _states(_OPEN_QUESTION.split(clause[found.end() :])[0])
    if found := _TAKES_A_NOUN.match(clause):
        rest = clause[found.end() :]
        return " which " not in rest and not _states(_OPEN_QUESTION.split(rest)[0])
    words = clause.lower().split()
    is_about_the_talk = not _OF_TALK.isdisjoint(words) and not _OF_US.isdisjoint(words) and words[:2] != ["i", "think"]
    return words[0] in _OPENS_TALK and is_about_the_talk and _TALK.issuperset(words)


def is_a_request(clause: str) -> bool:
    """It asks something of the user, as "let me know" and "please clarify" do."""
    return _REQUEST.match(clause) is not None


def is_assent(clause: str) -> bool:
    """It may be the "yes" that was asked for."""
    return re.fullmatch(_ASSENT, clause, re.IGNORECASE) is not None


def may_take_a_name(clause: str) -> bool:
    """A greeting or a sign-off, such as "Best regards", after which a name claims nothing."""
    return re.fullmatch(_ADDRESS + _FLOURISH, clause, re.IGNORECASE) is not None


def _states(rest: str) -> bool:
    words = rest.lower().split()
    return not _TALK.issuperset(words) and (not AUXILIARIES.isdisjoint(words) or _STATES.search(rest) is not None)
