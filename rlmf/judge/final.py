"""The part of a reply that is its answer."""

import re
from typing import NamedTuple

from rlmf.core.tags import THINKING_STARTS, has_content
from rlmf.text.clauses import acts_of

_NEXT_TURN = re.compile(r"(?<=\S)(?:[ \t]*+\n\s*+|(?<=[.!?]) )[*#]*+ ?(?:Q|Question|User|Human)\**+:")
_TAKEN_BACK = re.compile(
    r"(?<=[.!?,;\u2026\u2014\n-]) ?(?:(?:oh,? |but )?(?:no,? wait|wait,? no|actually,? no|no,? actually|sorry,? no)\b"
    r"|(?:wait|no|actually),? that(?:['\u2019]s| is) (?:wrong|incorrect|not right)"
    r"|scratch that|on second thoughts?|i meant?\b|my mistake|correction:|(?<=\? )no[,.!:]|(?<=\.\.\. )no,"
    r"|actually,(?= \S+(?: \S+)?\s*$))",
    re.IGNORECASE,
)
_ANNOUNCED = re.compile(
    r"\b(?:(?P<final>final) (?:answer|choice)|answer|(?:correct|right|best) (?:option|choice))[*_ ]{0,4}"
    r"(?:(?:is|would be|must be|should be)\b(?! (?:indeed )?(?:correct|right|wrong|incorrect)\b[.,!])[*_ ]{0,4}:?|[:=])"
    r"|^####(?= *-?\$?\d[\d,.]*$)|<answer>",
    re.IGNORECASE | re.MULTILINE,
)
_NOT_ITS_OWN = re.compile(
    r"(?:\b(?:not|if|whether|wrong|incorrect|common|tempting|another)\b|n['\u2019]t\b)[\w ]*$", re.I
)
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{")
_BETWEEN_BOXES = re.compile(r"[$,\s]*+(?:(?:and|or)\b[$\s]*+)?")


class Final(NamedTuple):
    """A reply's final answer, which is all that is graded."""

    text: str
    is_announced: bool
    """The reply called it the answer, so its start is the answer and what follows is comment."""


def final_answer(reply: str, *, may_be_no: bool = False) -> Final:
    """Without the turns that a model goes on to invent, what it takes back, and what leads up to "Answer:".

    `may_be_no` is for a question of yes or no, where "Actually, no" takes nothing back.
    """
    # After "Sure!", a question is the one that was asked, said again.
    if (turn := _NEXT_TURN.search(reply)) and _says_something(reply[: turn.start()]):
        reply = reply[: turn.start()]
    if (thought := THINKING_STARTS.search(reply)) and has_content(reply[: thought.start()]):
        reply = reply[: thought.start()]
    reply = reply if may_be_no else _TAKEN_BACK.split(reply)[-1]
    boxed, boxes_end = _last_boxes(reply)
    announced = [
        found
        for found in _ANNOUNCED.finditer(reply, boxes_end)
        if not _NOT_ITS_OWN.search(reply[max(0, found.start() - 40) : found.start()])
    ]
    for found in reversed([each for each in announced if each["final"]] or ([] if boxed else announced)):
        if has_content(rest := reply[found.end() :].replace("</answer>", "")):
            return Final(rest.strip(), is_announced=True)
    return Final(boxed, is_announced=True) if boxed else Final(reply.strip(), is_announced=False)


def _says_something(text: str) -> bool:
    return not text.rstrip("* ").endswith(":") and any(act != "courtesy" for act in acts_of(text))


def _last_boxes(reply: str) -> tuple[str, int]:
    """What the last box holds, with any boxes that are listed beside it, and where it ends."""
    held, end = "", 0
    while box := _BOX.search(reply, end):
        between = _BETWEEN_BOXES.fullmatch(reply, end, box.start()) if held else None
        depth, end = 1, box.end()
        while depth and end < len(reply):
            depth += {"{": 1, "}": -1}.get(reply[end], 0)
            end += 1
        inside = reply[box.end() : end - (not depth)]
        joint = between[0].strip("$ \n") if between else ""
        held = f"{held}{' or ' if 'or' in joint else ', '}{inside}" if joint else inside
    return re.sub(r"^\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}$", r"\1", held.strip()), end
