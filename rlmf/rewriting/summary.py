"""What a rewriting did, in counts and in words."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rlmf.core.records import Answer
from rlmf.hedges.templates import Flag
from rlmf.rewriting.record import rewriting_of

_MEANINGS: dict[Flag, str] = {
    "unreadable": "with no readable confidence, and so not shown as certain",
    "other_language": "in a language that the map does not cover, so doubt is a number (see `rlmf hedges build`)",
    "already_hedged": "with a hedge of their own that will do",
    "refusal": "refusals",
    "code": "code or maths, so doubt is a number after it",
    "no_claim": "questions, requests, courtesies or labels",
}


@dataclass(frozen=True)
class Summary:
    answers: int
    empty: int
    sentences: int
    by_model: int
    by_model_at_once: int
    fallbacks: int
    faults: dict[str, int]
    """The model's failed tries, by the first check that each failed."""
    flags: dict[str, int]

    def lines(self) -> list[str]:
        lines = [f"Answers: {self.answers}, of which {self.empty} empty. Sentences: {self.sentences}."]
        if sent := self.by_model + self.fallbacks:
            lines.append(
                f"Of {sent} sent to the model, {self.by_model} passed the checks ({self.by_model_at_once} with no "
                f"failed try), and {self.fallbacks} fell back to a template."
            )
        if self.faults:
            lines.append(f"Failed tries: {', '.join(f'{fault} {count}' for fault, count in self.faults.items())}.")
        return lines + [f"{flag}: {self.flags[flag]} {what}." for flag, what in _MEANINGS.items() if flag in self.flags]


def summarise(rewritten: Sequence[Answer]) -> Summary:
    sentences = [sentence for answer in rewritten for sentence in rewriting_of(answer).sentences]
    return Summary(
        answers=len(rewritten),
        empty=sum(not answer.hedged for answer in rewritten),
        sentences=len(sentences),
        by_model=sum(sentence.by == "model" for sentence in sentences),
        by_model_at_once=sum(sentence.by == "model" and not sentence.faults for sentence in sentences),
        fallbacks=sum(sentence.by == "fallback" for sentence in sentences),
        faults=dict(Counter(fault for sentence in sentences for fault in sentence.faults).most_common()),
        flags=dict(Counter(flag for sentence in sentences for flag in sentence.flags)),
    )
