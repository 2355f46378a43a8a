"""What a rewritten answer holds under `rewriting`: how each part of `hedged` came to be. And the counts of that."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from rlmf.core.records import Answer
from rlmf.hedges.templates import Flag
from rlmf.readouts.best_signal import CONFIDENCE, short_name
from rlmf.rewriting.checks import Fault
from rlmf.rewriting.settings import Mode
from rlmf.support.errors import UserError
from rlmf.support.files import holds_our_answers

_MEANINGS: dict[Flag, str] = {
    "unreadable": "with no readable confidence, and so not shown as certain",
    "other_language": "in a language that the map does not cover, so doubt is a number (see `rlmf hedges build`)",
    "already_hedged": "with a hedge of their own that will do",
    "refusal": "refusals",
    "code": "code or maths, so doubt is a number after it",
    "no_claim": "questions, requests, courtesies or labels",
}


class Rewritten(BaseModel):
    """One sentence as it stands in `hedged`, and how it came to be so."""

    text: str
    number: int | None
    """Its place among the answer's sentences. None for words that stood outside the tags."""
    confidence: float | None
    by: Literal["template", "model", "fallback"] = "template"
    """`fallback` is a template that stands in for a model whose every try failed."""
    flags: tuple[Flag, ...] = ()
    faults: tuple[Fault, ...] = ()
    """What was wrong with each of the model's tries that failed."""


class Rewriting(BaseModel):
    """The value of an answer's `rewriting`. `model` and `mode` are None where templates did it all."""

    hedge_map: str
    model: str | None
    mode: Mode | None
    signal: str | None = CONFIDENCE
    """What the hedges follow: the answer's confidence, or what stood in for it. None if it had neither."""
    sentences: list[Rewritten]


def rewriting_of(answer: Answer) -> Rewriting:
    """The account that `rewrite` left in an answer. One that has none is refused."""
    try:
        return Rewriting.model_validate((answer.model_extra or {}).get("rewriting"))
    except ValidationError as error:
        raise UserError(f"The answer {answer.id} has not been rewritten. Run `rlmf rewrite` on it first.") from error


def holds_rewritten_answers(path: Path) -> bool:
    """Our other answers files hold samples that were paid for."""
    with path.open("rb") as file:
        return holds_our_answers(path) and all("rewriting" in json.loads(line) for line in file if line.strip())


@dataclass(frozen=True)
class RewritingCounts:
    """The summary of `rlmf rewrite`, whose `--json` has these keys. `by_model_at_once` needed no second try."""

    answers: int
    empty: int
    sentences: int
    by_model: int
    by_model_at_once: int
    fallbacks: int
    faults: dict[str, int]
    """The model's failed tries, by the first check that each failed."""
    flags: dict[str, int]
    signals: dict[str, int]
    """The answers that were hedged by each."""

    def lines(self) -> list[str]:
        """The counts in sentences, for the terminal. A flag or a fault that never occurred is left out."""
        lines = [f"Answers: {self.answers}, of which {self.empty} empty. Sentences: {self.sentences}."]
        if stand_ins := [f"{short_name(name)} in {n}" for name, n in self.signals.items() if name != CONFIDENCE]:
            lines.append(f"Where an answer states no confidence, the hedges follow: {', '.join(stand_ins)}.")
        if sent := self.by_model + self.fallbacks:
            lines.append(
                f"Of {sent} sent to the model, {self.by_model} passed the checks ({self.by_model_at_once} with no "
                f"failed try), and {self.fallbacks} fell back to a template."
            )
        if self.faults:
            lines.append(f"Failed tries: {', '.join(f'{fault} {count}' for fault, count in self.faults.items())}.")
        return lines + [f"{flag}: {self.flags[flag]} {what}." for flag, what in _MEANINGS.items() if flag in self.flags]


def summarise(rewritten: Sequence[Answer]) -> RewritingCounts:
    """Count the sentences of rewritten answers by who wrote them, their flags and their faults."""
    accounts = list(map(rewriting_of, rewritten))
    sentences = [sentence for account in accounts for sentence in account.sentences]
    return RewritingCounts(
        answers=len(rewritten),
        empty=sum(not answer.hedged for answer in rewritten),
        sentences=len(sentences),
        by_model=sum(sentence.by == "model" for sentence in sentences),
        by_model_at_once=sum(sentence.by == "model" and not sentence.faults for sentence in sentences),
        fallbacks=sum(sentence.by == "fallback" for sentence in sentences),
        faults=dict(Counter(fault for sentence in sentences for fault in sentence.faults).most_common()),
        flags=dict(Counter(flag for sentence in sentences for flag in sentence.flags)),
        signals=dict(Counter(account.signal for account in accounts if account.signal).most_common()),
    )
