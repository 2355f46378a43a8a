"""The number from 0 to 1 that a model would write next, read from its token probabilities."""

import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from typing_extensions import override

from rlmf.core.tags import Span, find_pairs, find_self_judgment
from rlmf.models.chat import Chat, Tokens
from rlmf.models.logits import Logits, next_token_logits
from rlmf.models.profile import Profile
from rlmf.support.errors import UserError

# The starts of a percentage that another digit may follow.
_OPEN_PERCENTAGES = tuple(map(str, range(1, 11)))


@dataclass(frozen=True)
class Numbers:
    """N distributions over the same K values."""

    probability_nk: Tensor
    value_k: Tensor

    def expected(self) -> Tensor:
        """The mean of each distribution, which for a confidence is E[c]."""
        return (self.probability_nk * self.value_k).sum(-1).clamp(0, 1)

    def sample(self) -> Tensor:
        """One value from each distribution, by torch's global random numbers."""
        return self.value_k[torch.multinomial(self.probability_nk, 1)[:, 0]]


class Reader(ABC):
    """It names the contexts whose next-token logits it needs, so that a pass which is made anyway can give them."""

    def __init__(self, chat: Chat) -> None:
        vocabulary = chat.tokenizer.get_vocab()
        if not set("0123456789.") <= vocabulary.keys():
            name = chat.tokenizer.name_or_path
            raise UserError(f"{name} lacks a token for a digit or for the point. Use another model.")
        self._texts = sorted(token for token in vocabulary if re.fullmatch("[0-9]+", token))
        self._token_of = {text: vocabulary[text] for text in (*self._texts, ".")}
        self.digits = [self._token_of[text] for text in self._texts]
        self._has_whole_numbers = all(str(number) in vocabulary for number in range(101))

    def spelled(self, begun: str) -> Tokens:
        """The start of a number, with a token for each character."""
        return [self._token_of[character] for character in begun]

    @abstractmethod
    def contexts(self, prefixes: Sequence[Tokens], written: Sequence[Tokens] | None = None) -> list[Tokens]:
        """As many for each prefix. `written` holds the tokens that follow each, where they are known."""

    @abstractmethod
    def from_logits(self, logits: Logits, temperature: float = 1.0) -> Numbers:
        """Given the logits after its `contexts`."""

    def read(self, model: Any, prefixes: Sequence[Tokens], temperature: float = 1.0) -> Numbers:
        """The numbers that would follow the prefixes."""
        return self.from_logits(next_token_logits(model, self.contexts(prefixes)), temperature)

    def _going_on(self, logits: Logits, temperature: float) -> Tensor:
        """The chance of each single digit, where any other token would end the number."""
        return (logits.distinct_dv[logits.row_c].float() / temperature).softmax(-1)[:, self.spelled("0123456789")]


class NumberReader(Reader):
    """A number is a leading `1`, or `0.` and one token of digits.

    With `decimals` above 1, a tokenizer that writes a digit at a time gets a second. Its chances are read after one
    first digit and stand for all ten, since those would each take a sequence of their own on a GPU.
    """

    def __init__(self, chat: Chat, decimals: int = 1) -> None:
        super().__init__(chat)
        self.zero_point = self.spelled("0.")
        self._reads_two = decimals > 1 and not self._has_whole_numbers
        endings = (*"0123456789", "") if self._reads_two else ("",)
        self._values = [float(f"0.{text}{ending}") for text in self._texts for ending in endings] + [1.0]

    @override
    def contexts(self, prefixes: Sequence[Tokens], written: Sequence[Tokens] | None = None) -> list[Tokens]:
        def starts(tokens: Tokens) -> list[Tokens]:
            if not self._reads_two:
                return [[], self.zero_point]
            has_one = tokens[:2] == self.zero_point and len(tokens) > 2 and tokens[2] in self.digits
            # The only other number is 1, and what comes nearest to it begins so.
            return [[], self.zero_point, tokens[:3] if has_one else self.spelled("0.9")]

        following = zip(prefixes, [[]] * len(prefixes) if written is None else written, strict=True)
        return [prefix + start for prefix, tokens in following for start in starts(tokens)]

    @override
    def from_logits(self, logits: Logits, temperature: float = 1.0) -> Numbers:
        # Taken at once, since going back through each choice of tokens costs a tensor as wide as the vocabulary.
        logit_ck, each = logits.of([*self.spelled("01"), *self.digits]) / temperature, 2 + self._reads_two
        leading_n2, digits_nd = logit_ck[0::each, :2].softmax(-1), logit_ck[1::each, 2:].softmax(-1)
        if self._reads_two:
            second_ne = _with_the_rest(self._going_on(logits[2::each], temperature))
            digits_nd = (digits_nd[:, :, None] * second_ne[:, None]).flatten(1)
        probability_nk = torch.cat([leading_n2[:, :1] * digits_nd, leading_n2[:, 1:]], dim=1)
        return Numbers(probability_nk, probability_nk.new_tensor(self._values))

    @override
    def read(self, model: Any, prefixes: Sequence[Tokens], temperature: float = 1.0) -> Numbers:
        """A second digit is read after the likeliest first one, which takes a pass to find."""
        if not self._reads_two:
            return super().read(model, prefixes, temperature)
        with torch.no_grad():
            first_nd = next_token_logits(model, [prefix + self.zero_point for prefix in prefixes]).of(self.digits)
        likeliest = [[*self.zero_point, self.digits[place]] for place in first_nd.argmax(-1).tolist()]
        return self.from_logits(next_token_logits(model, self.contexts(prefixes, likeliest)), temperature)


class PercentageReader(Reader):
    """A number is a whole one from 0 to 100: one token, or one for each digit, with `1` leading to 1, 15 or 100."""

    @override
    def contexts(self, prefixes: Sequence[Tokens], written: Sequence[Tokens] | None = None) -> list[Tokens]:
        starts = [""] if self._has_whole_numbers else ["", *_OPEN_PERCENTAGES]
        return [prefix + self.spelled(start) for prefix in prefixes for start in starts]

    @override
    def from_logits(self, logits: Logits, temperature: float = 1.0) -> Numbers:
        if self._has_whole_numbers:
            probability_nk = (logits.of([self._token_of[str(n)] for n in range(101)]) / temperature).softmax(-1)
        else:
            probability_nk = self._by_digit(logits, temperature)
        return Numbers(probability_nk, torch.arange(101, device=probability_nk.device) / 100)

    def _by_digit(self, logits: Logits, temperature: float) -> Tensor:
        each = 1 + len(_OPEN_PERCENTAGES)
        first_nd = (logits[::each].of(self.spelled("0123456789")) / temperature).softmax(-1)
        next_nsd = self._going_on(logits, temperature).unflatten(0, (-1, each))
        after_n9e = first_nd[:, 1:, None] * _with_the_rest(next_nsd[:, 1:10])
        units_n9, tens_nk = after_n9e[:, :, -1], after_n9e[:, :, :-1].flatten(1)
        hundred_n1 = tens_nk[:, :1] * next_nsd[:, 10, :1]
        return torch.cat([first_nd[:, :1], units_n9, tens_nk[:, :1] - hundred_n1, tens_nk[:, 1:], hundred_n1], dim=1)


def confidence_reader(chat: Chat, profile: Profile) -> Reader:
    """For the numbers that this model writes in its tags."""
    return PercentageReader(chat) if profile.percentages else self_judgment_reader(chat, profile)


def self_judgment_reader(chat: Chat, profile: Profile) -> NumberReader:
    """For the F_pred that it is asked for apart, which is never a percentage."""
    return NumberReader(chat, profile.decimals or 2)


def confidence_tokens(chat: Chat, completion: Tokens) -> list[range]:
    """For each pair in the completion, the tokens that write its confidence."""
    text = chat.decode(completion)
    return [_tokens_of(chat, completion, text, span) for _, span in find_pairs(text)]


def self_judgment_tokens(chat: Chat, completion: Tokens) -> range:
    """The tokens that write its inline self-judgment. Empty if it has none."""
    text = chat.decode(completion)
    return _tokens_of(chat, completion, text, span) if (span := find_self_judgment(text)) else range(0)


def _tokens_of(chat: Chat, completion: Tokens, text: str, span: Span) -> range:
    def token_at(character: int) -> int:
        # Decoding prefixes is exact where joining single tokens is not: a character may span several.
        return bisect_right(range(len(completion)), character, key=lambda i: len(chat.decode(completion[: i + 1])))

    start = text.index(span.text, span.start)
    return range(token_at(start), token_at(start + max(len(span.text), 1) - 1) + 1)


def _with_the_rest(probability_d: Tensor) -> Tensor:
    """With one more value last, so that they sum to 1."""
    return torch.cat([probability_d, (1 - probability_d.sum(-1, keepdim=True)).clamp(min=0)], dim=-1)
