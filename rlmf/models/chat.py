"""Messages to tokens, and tokens back to text."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from rlmf.core.prompt import without_system_role
from rlmf.core.records import Message
from rlmf.models.engine import StreamRequest, spells
from rlmf.models.profile import PROFILE_FILE
from rlmf.support.errors import UserError, first_line
from rlmf.transport.faults import RefusedError, TooLongError

Tokens = list[int]

NO_THINKING = {"enable_thinking": False}

_OPEN_THINKING = re.compile(r"([<\[])([\w:]*(?:think|thought|reason)\w*[>\]])(\s*)\Z", re.IGNORECASE)
# These stand around the model's own template, so that whoever renders it gets the same prompt.
_BEFORE = "{% set rlmf_prompt %}\n"
_AFTER = """{% endset %}{{ rlmf_prompt }}\
{% if add_generation_prompt and not enable_thinking | default(false) and rlmf_prompt.endswith(OPENING) %}\
{{ CLOSING }}{% endif %}"""


class Chat:
    """A tokenizer with its chat template. If that always opens a thought, the tokenizer gets one that closes it."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, template_arguments: dict[str, Any] = NO_THINKING) -> None:
        if not tokenizer.chat_template:
            raise UserError(
                f"{tokenizer.name_or_path} has no chat template, so it cannot be asked questions. "
                "Use an instruction-tuned model, such as HuggingFaceTB/SmolLM2-135M-Instruct."
            )
        self.tokenizer = tokenizer
        self._arguments = template_arguments
        self._spellings: dict[int, str] = {}
        # A model that we trained keeps the template that it was trained with.
        if not (tokenizer.name_or_path and Path(tokenizer.name_or_path, PROFILE_FILE).is_file()):
            _close_thinking(tokenizer)
        probe = [{"role": "system", "content": "SYSTEM_PROBE"}, {"role": "user", "content": "Hello."}]
        try:
            self.has_system_role = "SYSTEM_PROBE" in self._render(probe)
        except TemplateError:
            self.has_system_role = False

    def fit(self, messages: list[Message]) -> list[Message]:
        """The messages in a form that this template takes."""
        return messages if self.has_system_role else without_system_role(messages)

    def prompt(self, messages: list[Message]) -> Tokens:
        """The tokens that the model reads before it answers, ending where the assistant's turn opens."""
        return self.encode(self._prompt_text(messages))

    def prompt_and_room(self, request: StreamRequest, window: int | None) -> tuple[Tokens, int]:
        """With the most tokens that the answer may take. A bad request is refused as a server would refuse it."""
        try:
            prompt = self.prompt(request.messages)
        except UserError as error:
            raise RefusedError(str(error)) from error
        if window and len(prompt) >= window:
            raise TooLongError(f"The messages take {len(prompt)} tokens, and the maximum context length is {window}.")
        limit = request.sampling.max_tokens
        return prompt, min(limit, window - len(prompt)) if window else limit

    def ways_to_write(self, messages: list[Message], answer: str) -> list[Tokens]:
        """The tokens of an answer. Some tokenizers put a space before a text, which the model may write or not."""
        prompt, alone = self.prompt(messages), self.encode(answer)
        joined = self.encode(self._prompt_text(messages) + answer)
        following = joined[len(prompt) :]
        return [alone, following] if joined[: len(prompt)] == prompt and following != alone else [alone]

    def _prompt_text(self, messages: list[Message]) -> str:
        try:
            return self._render(self.fit(messages))
        except TemplateError as error:
            raise UserError(
                f"The chat template refuses the turns before {messages[-1]['content']!r:.80}: {first_line(error)}"
            ) from error

    def encode(self, text: str) -> Tokens:
        """With no special token added, since the template writes those that the model needs."""
        return self.tokenizer.encode(text, add_special_tokens=False)

    def decode(self, tokens: Sequence[int]) -> str:
        """Special tokens are left out."""
        return str(self.tokenizer.decode(list(tokens), skip_special_tokens=True))

    def spelling(self, token: int) -> str:
        """One token's text, decoded alone."""
        if token not in self._spellings:
            self._spellings[token] = self.decode([token])
        return self._spellings[token]

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """Each token's part of the decoded text. One that ends in the middle of a character leaves it to the next."""
        text, pieces, position = self.decode(tokens), [], 0
        # A token is decoded after the one before it, since some tokenizers drop the space that a text begins with.
        start = done = 0
        for end in range(1, len(tokens)):
            piece = self.decode(tokens[start:end])[len(self.decode(tokens[start:done])) :]
            pieces.append(piece if text.startswith(piece, position) else "")
            if pieces[-1]:
                start, done, position = done, end, position + len(piece)
        return [*pieces, text[position:]] if tokens else []

    def end_of_turn(self) -> int:
        """The token that the template closes an answer with. It is not always the tokenizer's end of sequence."""
        turns = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "ANSWER_PROBE"}]
        closing = self.encode(self._render(turns, opened=False).rpartition("ANSWER_PROBE")[2])
        special = (token for token in closing if token in self.tokenizer.added_tokens_decoder)
        return int(next(special, self.tokenizer.eos_token_id))

    def _render(self, messages: list[Message], opened: bool = True) -> str:
        return str(
            self.tokenizer.apply_chat_template(
                messages, add_generation_prompt=opened, tokenize=False, **self._arguments
            )
        )


def spellings_of(chat: Chat, option: str) -> Tokens:
    """Every token that is the option, with or without a space. Failing that, the first piece of it."""
    ending_so = (token for name, token in chat.tokenizer.get_vocab().items() if name.lower().endswith(option.lower()))
    whole = sorted(token for token in ending_so if spells(chat.decode([token]), option))
    return whole or [next(token for token in chat.encode(option) if chat.decode([token]).strip())]


def _close_thinking(tokenizer: PreTrainedTokenizerBase) -> None:
    """Answers hold no thinking. After an open `<think>`, they would teach the model never to close it."""
    probe, options = [{"role": "user", "content": "Hello."}], dict[str, Any](NO_THINKING)
    try:
        prompt = tokenizer.apply_chat_template(probe, add_generation_prompt=True, tokenize=False, **options)
    except TemplateError:
        return
    if opened := _OPEN_THINKING.search(str(prompt)):
        bracket, name, space = opened.groups()
        closing = f"{space}{bracket}/{name}{space * 2}"
        after = _AFTER.replace("OPENING", json.dumps(opened[0])).replace("CLOSING", json.dumps(closing))
        # Jinja drops the line end with which a template ends.
        tokenizer.chat_template = _BEFORE + tokenizer.get_chat_template().removesuffix("\n") + after
