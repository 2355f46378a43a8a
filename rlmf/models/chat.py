"""Messages to tokens, and tokens back to text."""

from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from rlmf.core.errors import UserError, first_line
from rlmf.core.prompt import without_system_role
from rlmf.core.records import Message

Tokens = list[int]

NO_THINKING = {"enable_thinking": False}


class Chat:
    """A tokenizer with its chat template."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, template_arguments: dict[str, Any] = NO_THINKING) -> None:
        if not tokenizer.chat_template:
            raise UserError(
                f"{tokenizer.name_or_path} has no chat template, so it cannot be asked questions. "
                "Use an instruction-tuned model, such as HuggingFaceTB/SmolLM2-135M-Instruct."
            )
        self.tokenizer = tokenizer
        self._arguments = template_arguments
        probe = [{"role": "system", "content": "SYSTEM_PROBE"}, {"role": "user", "content": "Hello."}]
        try:
            self.has_system_role = "SYSTEM_PROBE" in self._render(probe)
        except TemplateError:
            self.has_system_role = False

    def fit(self, messages: list[Message]) -> list[Message]:
        """The messages in a form that this template takes."""
        return messages if self.has_system_role else without_system_role(messages)

    def prompt(self, messages: list[Message]) -> Tokens:
        try:
            return self.encode(self._render(self.fit(messages)))
        except TemplateError as error:
            raise UserError(
                f"The chat template refuses the turns before {messages[-1]['content']!r:.80}: {first_line(error)}"
            ) from error

    def encode(self, text: str) -> Tokens:
        return self.tokenizer.encode(text, add_special_tokens=False)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(tokens), skip_special_tokens=True))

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
