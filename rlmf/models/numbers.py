"""The number from 0 to 1 that a model would write next, read from its token probabilities."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rlmf.core.tags import find_pairs
from rlmf.models.chat import Chat, Tokens
from rlmf.models.logits import Logits, next_token_logits
from rlmf.support.errors import UserError


@dataclass(frozen=True)
class Numbers:
    """N distributions over the same K values."""

    probability_nk: Tensor
    value_k: Tensor

    def expected(self) -> Tensor:
        return (self.probability_nk * self.value_k).sum(-1).clamp(0, 1)

    def sample(self) -> Tensor:
        return self.value_k[torch.multinomial(self.probability_nk, 1)[:, 0]]


class NumberReader:
    """A number is a leading `1`, or `0.` and one token of digits."""

    def __init__(self, chat: Chat) -> None:
        vocabulary = chat.tokenizer.get_vocab()
        if not {"0", "1", "."} <= vocabulary.keys():
            raise UserError(f"{chat.tokenizer.name_or_path} has no tokens for 0, 1 and the point. Use another model.")
        self._zero, self._one, self._point = (vocabulary[token] for token in "01.")
        self.zero_point = [self._zero, self._point]
        digits = sorted(token for token in vocabulary if re.fullmatch("[0-9]+", token))
        self.digits = [vocabulary[token] for token in digits]
        self._values = [float(f"0.{token}") for token in digits] + [1.0]

    def contexts(self, prefixes: Sequence[Tokens]) -> list[Tokens]:
        """The two contexts per prefix whose next-token logits `from_logits` takes."""
        return [context for prefix in prefixes for context in (prefix, prefix + self.zero_point)]

    def from_logits(self, logits: Logits, temperature: float = 1.0) -> Numbers:
        # Taken at once, since going back through each choice of tokens costs a tensor as wide as the vocabulary.
        logit_ck = logits.of([self._zero, self._one, *self.digits]) / temperature
        leading_n2, digits_nd = logit_ck[0::2, :2].softmax(-1), logit_ck[1::2, 2:].softmax(-1)
        probability_nk = torch.cat([leading_n2[:, :1] * digits_nd, leading_n2[:, 1:]], dim=1)
        return Numbers(probability_nk, probability_nk.new_tensor(self._values))

    def read(self, model: Any, prefixes: Sequence[Tokens], temperature: float = 1.0) -> Numbers:
        return self.from_logits(next_token_logits(model, self.contexts(prefixes)), temperature)


def confidence_tokens(chat: Chat, completion: Tokens) -> list[range]:
    """For each pair in the completion, the tokens that write its confidence."""
    text = chat.decode(completion)

    def token_at(character: int) -> int:
        # Decoding prefixes is exact where joining single tokens is not: a character may span several.
        return bisect_right(range(len(completion)), character, key=lambda i: len(chat.decode(completion[: i + 1])))

    ranges = []
    for _, span in find_pairs(text):
        start = text.index(span.text, span.start)
        ranges.append(range(token_at(start), token_at(start + max(len(span.text), 1) - 1) + 1))
    return ranges
