"""The `sampled` read-out: the number that the model wrote."""

from rlmf.core.tags import parse
from rlmf.models.engine import Completion


def read(completion: Completion, tagged: bool) -> list[float | None] | None:
    return [sentence.expressed for sentence in parse(completion.text)] if tagged else None
