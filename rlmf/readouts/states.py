"""What a local model's hidden states say of each sentence of its answers.

A fact can be worded in many ways, so the probabilities of its tokens say little of whether it would come again. The
states say more.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from rlmf.core.records import Answer, Question
from rlmf.core.tags import sentences_of
from rlmf.metrics.arrays import Floats
from rlmf.models.engine import Completion


class StateReader(Protocol):
    """What is needed of a `Model`. A report reads calibrations, and must not reach torch through them."""

    identity: str

    @property
    def gives_states(self) -> bool:
        """False under vLLM, and for a hosted model."""
        ...

    def with_states(self, questions: Sequence[Question], texts: Sequence[str], layer: int) -> Iterable[Completion]:
        """Each text as the answer to its question, with this layer's state at every token."""
        ...


@dataclass
class States:
    """Of some answers, at one layer of one model. They are never stored: one forward pass gives them again."""

    identity: str
    layer: int
    _by_answer: dict[str, Floats] = field(default_factory=dict, repr=False)

    def of(self, answer: Answer) -> Floats | None:
        """A row for each sentence."""
        return self._by_answer.get(_key(answer))

    def add(self, answer: Answer, state_sh: Floats) -> None:
        """They are filed by what was asked and said, so a copy with other confidences finds them too."""
        self._by_answer[_key(answer)] = state_sh


def read_states(model: StateReader, batches: Iterable[Sequence[Answer]], layer: int) -> States:
    """An answer that does not fit the model's window, or whose states overflow, gets none.

    The model reads the bare sentences after its prompt. So a drawn, a stored and a given text come to the same
    states, whatever numbers their tags hold.
    """
    states = States(model.identity, layer)
    for batch in batches:
        answers = [answer for answer in batch if any(answer.word_logprobs or [])]
        texts = [[sentence.text for sentence in sentences_of(answer)] for answer in answers]
        completions = model.with_states(answers, list(map(" ".join, texts)), layer)
        for answer, sentences, completion in zip(answers, texts, completions, strict=True):
            if (state_sh := _by_sentence(completion, sentences)) is not None:
                states.add(answer, state_sh)
    return states


def _by_sentence(completion: Completion, sentences: Sequence[str]) -> Floats | None:
    """The state at each sentence's last token, and beside it the mean over its tokens."""
    if (state_th := completion.states) is None or not completion.tokens or not np.isfinite(state_th).all():
        return None
    # A tokenizer may change the spaces, so places are counted without them.
    written_t = np.cumsum([len("".join(token.text.split())) for token in completion.tokens])
    end_s = np.cumsum([len("".join(sentence.split())) for sentence in sentences])
    last_s = np.searchsorted(written_t, end_s).clip(max=len(state_th) - 1)
    first_s = np.minimum(np.append(0, last_s[:-1] + 1), last_s)
    mean_sh = [state_th[first : last + 1].mean(0) for first, last in zip(first_s, last_s, strict=True)]
    return np.hstack([state_th[last_s], mean_sh])


def _key(answer: Answer) -> str:
    said = [sentence.text for sentence in sentences_of(answer)]
    return repr((answer.question, answer.messages, answer.context, answer.choices, said))
