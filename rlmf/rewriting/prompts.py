"""What a rewriter is asked, and how its reply is read."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from rlmf.core.prompt import IT_IS_DATA, as_data, from_data
from rlmf.core.records import Message
from rlmf.rewriting.checks import Fault

_RULES = (
    "Use one of the hedges offered, word for word; … marks where the claim goes. Remove any hedge that was there. "
    "Keep the language and the other words, and every name, number and negation in its order. Add no fact, and correct "
    f"none. {IT_IS_DATA}"
)
ONE = f"Work a hedge into the sentence. {_RULES} Reply with the new sentence alone."
_NUMBERED = "Reply with one line for each sentence, which starts with its number in square brackets."
WHOLE = f"Work a hedge into each numbered sentence of an answer, so that the whole reads well. {_RULES} {_NUMBERED}"
POLISH = (
    "The numbered sentences of an answer were hedged one at a time. Polish them, so that the whole reads well and "
    f"neighbours do not repeat a hedge. Each keeps a hedge of its own. {_RULES} {_NUMBERED}"
)
ADVICE: dict[Fault, str] = {
    "format": "Give the sentence on one line, with no tags and no …",
    "numbers": "Keep every number and unit as it is, and add none.",
    "negation": "Do not deny the claim, and keep any negation that it has.",
    "names": "Keep every name as it is, and add none.",
    "verbatim": "Keep code, links and quotations as they are, and add none.",
    "content": "Keep the sentence's own words, and add only the hedge.",
    "hedge": "Use exactly one of the hedges offered.",
}
_NO_HEDGE = "none: state it plainly"
_LINE = re.compile(r"^[\s*-]*\[?(\d{1,6})[\].):]+\**[ \t]+(.*)$", re.MULTILINE)
_WRAPPER = re.compile(r"</?sentence>|^```\w*\n|\n```$")


@dataclass
class Edit:
    """One sentence in the model's hands."""

    original: str
    confidence: float
    offered: list[str]
    draft: str
    """The template's version, until a rewrite passes."""
    has_passed: bool = False
    faults: list[Fault] = field(default_factory=list)


# Small models follow an example where they would not follow a rule.
_EXAMPLES = (
    ("The bridge opened in 1932.", ["I think …", "…, as far as I recall"], "I think the bridge opened in 1932."),
    ("Oslo.", ["…, but I'm not sure", "my guess is that …"], "Oslo, but I'm not sure."),
    ("Owls do not migrate.", ["…, I'm fairly sure", "most likely"], "Owls do not migrate, I'm fairly sure."),
    (
        "In 1987 she left the Royal Ballet, and taught in Leeds and York.",
        ["…, though I have my doubts", "I'd guess …", "…, at a guess"],
        "In 1987 she left the Royal Ballet, and taught in Leeds and York, though I have my doubts.",
    ),
)


def for_one(edit: Edit, style: str | None, *, is_retry: bool) -> list[Message]:
    """The chat that asks for one sentence, after the examples. A retry is told what was wrong with the last try."""
    turns = [turn for text, offered, reply in _EXAMPLES for turn in (_offer(text, offered), reply)]
    return _chat(ONE, style, [*turns, _offer(edit.original, edit.offered, edit.faults[-1] if is_retry else None)])


def for_several(
    edits: Sequence[Edit], answer: str, style: str | None, *, polish: bool, is_retry: bool
) -> list[Message]:
    """The chat that asks for numbered sentences of one `answer`. With `polish`, it shows their hedged drafts."""

    def request(whole: str, offers: Iterable[str]) -> str:
        return f"<answer>{as_data(whole)}</answer>\n{_numbered(offers)}"

    shown = (_offer(f"{text[:-1]}, I think." if polish else text, offered) for text, offered, _ in _EXAMPLES)
    offers = (_offer(e.draft if polish else e.original, e.offered, e.faults[-1] if is_retry else None) for e in edits)
    texts, replies = [text for text, _, _ in _EXAMPLES], [reply for _, _, reply in _EXAMPLES]
    turns = [request(" ".join(texts), shown), _numbered(replies), request(answer, offers)]
    return _chat(POLISH if polish else WHOLE, style, turns)


def read_reply(reply: str, edits: Sequence[Edit]) -> list[str]:
    """Each edit's rewrite, or "" where the reply has none."""
    reply = _WRAPPER.sub("", reply.strip()).strip()
    lines = {int(number): text for number, text in _LINE.findall(reply)}
    # The number in "1. FC Köln won." is the sentence's own.
    if len(edits) == 1 and (list(lines) != [1] or (_LINE.match(edits[0].original) and not reply.startswith("["))):
        lines = {1: reply}
    return [_tidied(lines.get(number, "").strip(), edit.original) for number, edit in enumerate(edits, start=1)]


def _offer(text: str, offered: Sequence[str], fault: Fault | None = None) -> str:
    advice = f"\nAn earlier try was refused. {ADVICE[fault]}" if fault else ""
    hedges = " | ".join(dict.fromkeys(offered)) or _NO_HEDGE
    return f"<sentence>{as_data(text)}</sentence>{advice}\nSay it with one of these: <hedges>{as_data(hedges)}</hedges>"


def _numbered(lines: Iterable[str]) -> str:
    return "\n".join(f"[{number}] {line}" for number, line in enumerate(lines, start=1))


def _chat(task: str, style: str | None, turns: Sequence[str]) -> list[Message]:
    """The task heads the first turn, since not every template has a system role."""
    task = f"{task} Within these rules, write in this style: {style}" if style else task
    turns = [f"{task}\n\n{turns[0]}", *turns[1:]]
    return [{"role": "assistant" if number % 2 else "user", "content": turn} for number, turn in enumerate(turns)]


def _tidied(text: str, original: str) -> str:
    if text[:1] == text[-1:] == '"' and text.count('"') == original.count('"') + 2:
        text = text[1:-1]
    # The phrases are offered in lower case, and a model may copy one so.
    if original[:1].isupper() and text.partition(" ")[0].islower():
        text = text[0].upper() + text[1:]
    return text if "&lt;" in original else from_data(text)
