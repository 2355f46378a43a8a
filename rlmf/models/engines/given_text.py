"""The probabilities of a text that a hosted model did not write. vLLM's chat route gives them, and always raw."""

from functools import cached_property

from rlmf.core.records import Message, Token
from rlmf.core.tags import find_pairs
from rlmf.models.engines.alignment import aligned
from rlmf.models.engines.dialect import Dialect
from rlmf.models.profile import Sampling
from rlmf.transport.chat import LIMITS, PATH, REFUSALS, TRIES, Body, post_or_blame
from rlmf.transport.chat_reply import NO_LOGPROB, read_chat, read_prompt_tokens
from rlmf.transport.client import Client

_TRIAL_TEXT = "Good morning."


def going_on(body: Body, begun: str) -> Body:
    """vLLM's request for one more token of an answer that has begun."""
    messages = [*body["messages"], {"role": "assistant", "content": begun}]
    limit = {name: 1 for name in LIMITS if name in body}
    return body | limit | {"messages": messages, "continue_final_message": True, "add_generation_prompt": False}


class TextReader:
    """Has a server read a text as the start of its own answer."""

    def __init__(self, client: Client, dialect: Dialect) -> None:
        self._client, self._dialect = client, dialect

    @cached_property
    def works(self) -> bool:
        """Most servers ignore the fields, and write an answer."""
        try:
            return self._read(self._dialect.trial(), _TRIAL_TEXT)[0] is not None
        except REFUSALS:
            return False

    @cached_property
    def are_drawn_raw(self) -> bool:
        """Whether the tokens that it writes have raw log-probabilities too. If not, those that top-k cuts have none."""
        if not (self._dialect.gives_logprobs and self._dialect.listed):
            return True
        trial = self._dialect.trial() | self._dialect.logprobs | {"temperature": 1, "top_k": 1}
        try:
            tokens = read_chat(self._client.post(PATH, trial, tries=TRIES)).tokens
        except REFUSALS:
            return True
        return not any(log <= NO_LOGPROB for token in tokens for _, log in token.candidates)

    def read(self, messages: list[Message], text: str) -> tuple[list[Token] | None, int]:
        """The text's tokens, or None if the prompt does not end with it, and how many tokens were read in all."""
        return self._read(self._dialect.body(messages, Sampling(), seed=0), text) if text else (None, 0)

    def _read(self, body: Body, text: str) -> tuple[list[Token] | None, int]:
        # Candidates come for every token of the passages too, and only a stated number needs them.
        listed = (self._dialect.listed or 0) if find_pairs(text) else 0
        request = going_on(body, text) | {"prompt_logprobs": listed}
        tokens = read_prompt_tokens(post_or_blame(self._client, request, self._dialect.trial()))
        if not listed:
            tokens = [token._replace(candidates=[]) for token in tokens]
        # The passages may hold the same words. A prompt's first token has no probability, and is not listed.
        return aligned(text, tokens, to_the_end=True), len(tokens) + 1
