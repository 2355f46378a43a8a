"""The `sampled` read-out: the number that the model wrote."""

from rlmf.core.tags import sentences_in
from rlmf.models.engine import Completion


def read(completion: Completion, tagged: bool) -> list[float | None] | None:
    """None for an answer that was not to be in tags, and for each number that cannot be read."""
    return [sentence.expressed for sentence in sentences_in(completion.text)] if tagged else None
