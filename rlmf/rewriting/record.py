"""What a rewritten answer holds under `rewriting`: how each part of `hedged` came to be."""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from rlmf.core.records import Answer
from rlmf.hedges.templates import Flag
from rlmf.rewriting.checks import Fault
from rlmf.rewriting.settings import Mode
from rlmf.support.errors import UserError
from rlmf.support.outputs import holds_our_answers


class Rewritten(BaseModel):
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
    hedge_map: str
    model: str | None
    mode: Mode | None
    sentences: list[Rewritten]


def rewriting_of(answer: Answer) -> Rewriting:
    try:
        return Rewriting.model_validate((answer.model_extra or {}).get("rewriting"))
    except ValidationError as error:
        raise UserError(f"The answer {answer.id} has not been rewritten. Run `rlmf rewrite` on it first.") from error


def holds_rewritten_answers(path: Path) -> bool:
    """Our other answers files hold samples that were paid for."""
    with path.open("rb") as file:
        return holds_our_answers(path) and all("rewriting" in json.loads(line) for line in file if line.strip())
