"""The `expected` read-out: the stated number's mean under the model's probabilities."""

from rlmf.core.tags import sentences_in, with_confidences
from rlmf.models.engine import Completion


def read(completion: Completion, tagged: bool) -> list[float | None] | None:
    """Rounded as the text shows it. Where the candidates tell nothing, the number that was written stands."""
    if not tagged or completion.expected is None:
        return None
    return [sentence.expressed for sentence in sentences_in(with_confidences(completion.text, completion.expected))]
