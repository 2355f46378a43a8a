"""Probabilities and hidden states from batched forward passes of a transformers model."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from rlmf.core.records import Message
from rlmf.models.chat import Chat, Tokens
from rlmf.models.logits import can_pack, next_token_logits
from rlmf.models.odds import KeepOdds, Odds, spells
from rlmf.support.errors import UserError

# A padded batch holds the logits of every row at every row's end, so it grows with the square of its size.
_PACKED, _PADDED = 128, 32


class LocalOdds:
    def __init__(self, model: Any, chat: Chat) -> None:
        self.model, self.chat = model, chat
        self._spellings: dict[str, Tokens] = {}

    @torch.inference_mode()
    def read(self, conversations: Sequence[list[Message]], options: Sequence[str], keep: KeepOdds) -> None:
        spellings = self._tokens_of(options)
        prompts = list(map(self.chat.prompt, conversations))
        for numbers in batches(self.model, prompts):
            logits = next_token_logits(self.model, [prompts[number] for number in numbers])
            log_dv = logits.distinct_dv.float().log_softmax(-1)
            log_do = torch.stack([log_dv[:, tokens].logsumexp(-1) for tokens in spellings], dim=1)
            for number, logs in zip(numbers, log_do[logits.row_c].tolist(), strict=True):
                keep(number, Odds(logs, len(prompts[number])))

    @torch.inference_mode()
    def log_probabilities(self, contexts: Sequence[Tokens], following: Tokens) -> list[float]:
        """Of each token after its context."""
        log_c = torch.empty(len(contexts))
        for numbers in batches(self.model, contexts):
            logits = next_token_logits(self.model, [contexts[number] for number in numbers])
            log_c[numbers] = logits.log_probability(logits.row_c.new_tensor([following[n] for n in numbers])).cpu()
        return log_c.tolist()

    def _tokens_of(self, options: Sequence[str]) -> list[Tokens]:
        for option in set(options) - self._spellings.keys():
            self._spellings[option] = spellings_of(self.chat, option)
        spellings = [self._spellings[option] for option in options]
        if len({token for tokens in spellings for token in tokens}) < sum(map(len, spellings)):
            raise UserError(f"This tokenizer begins {' and '.join(options)} with one token. Use another model.")
        return spellings


def spellings_of(chat: Chat, option: str) -> Tokens:
    """Every token that is the option, with or without a space. Failing that, the first piece of it."""
    ending_so = (token for name, token in chat.tokenizer.get_vocab().items() if name.lower().endswith(option.lower()))
    whole = sorted(token for token in ending_so if spells(chat.decode([token]), option))
    return whole or [next(token for token in chat.encode(option) if chat.decode([token]).strip())]


def last_hidden_states(model: Any, contexts: Sequence[Tokens]) -> Tensor:
    """What the output layer is given at the end of each context."""
    # With that layer passing its input on, the route that shares prefixes gives states in place of logits.
    with model.get_output_embeddings().register_forward_hook(lambda _layer, inputs, _output: inputs[0]):
        states = next_token_logits(model, contexts)
    return states.distinct_dv[states.row_c].float()


def batches(model: Any, contexts: Sequence[Tokens]) -> Iterator[list[int]]:
    """The contexts' numbers, with those together that share the most, or that need the least padding."""
    window = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    longest = max(map(len, contexts), default=0)
    if window and longest > window:
        raise UserError(
            f"A prompt has {longest} tokens, and the model takes {window}. Use fewer shots or shorter passages."
        )
    packs = can_pack(model)
    order = sorted(range(len(contexts)), key=lambda n: contexts[n] if packs else [len(contexts[n])])
    size = _PACKED if packs else _PADDED
    return (order[start : start + size] for start in range(0, len(order), size))
