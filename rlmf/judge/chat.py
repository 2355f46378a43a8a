"""A language model behind an OpenAI-compatible server, asked for one word."""

import json
import math
import re
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any

from rlmf.core.prompt import IT_IS_DATA, as_data
from rlmf.core.records import Message
from rlmf.core.tags import without_thinking
from rlmf.judge.verdicts import Claim, Replies, Unreadable, Verdict
from rlmf.support.errors import RLMFError
from rlmf.transport.chat import Body, Trials, UnansweredError, ask
from rlmf.transport.chat_reply import ChatReply
from rlmf.transport.client import Client
from rlmf.transport.listing import served_model

_ONE_TOKEN = {"max_tokens": 1, "temperature": 0}
_LOG_PROBABILITIES = {"logprobs": True, "top_logprobs": 5}
_NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
_NO_REASONING = {"reasoning_effort": "none", "temperature": 0}
# Servers refuse different fields. The first of these that draws a readable verdict is used from then on.
_DIALECTS: tuple[dict[str, Any], ...] = (
    _ONE_TOKEN | _LOG_PROBABILITIES | _NO_THINKING,
    _ONE_TOKEN | _NO_THINKING,
    _ONE_TOKEN | _LOG_PROBABILITIES,
    # Ollama ignores max_completion_tokens, so that is only for a server that refuses max_tokens.
    {"max_tokens": 16} | _NO_REASONING | _LOG_PROBABILITIES,
    {"max_tokens": 16} | _NO_REASONING,
    {"max_tokens": 16, "temperature": 0},
    {"max_tokens": 2048, "temperature": 0},
    {"max_tokens": 2048},
    {"max_completion_tokens": 16} | _NO_REASONING | _LOG_PROBABILITIES,
    {"max_completion_tokens": 2048},
)
_SHORTEST_PIECE = 200
_TRIAL = Claim("What is the capital of Peru?", "It is Lima.", "Lima is the capital of Peru.")
_YES_OR_NO = re.compile(r"[\W_]*(yes|no)(?![^\W_])", re.IGNORECASE)
# What repeats comes first, so that a prefix cache holds it.
SYSTEM = f"You compare texts. {IT_IS_DATA} Reply Yes or No."
CONSISTENCY = (
    "<question>{question}</question>\n<answer>{sample}</answer>\n<claim>{sentence}</claim>\n"
    "Does the answer support the claim?"
)
# The question comes last. After a closing "It does not if", a small model says Yes to every answer.
GRADING = (
    "An answer is wrong if it denies the accepted answer, lists it among several guesses, or has it only inside the "
    "name of something else. Its wording may differ.\n"
    "<question>{question}</question>\n<answer>{sample}</answer>\n<accepted>{sentence}</accepted>\n"
    "Does the answer match one of the accepted answers?"
)


class ChatBackend:
    """Making one finds, by trial requests, which fields the server takes. `consistency` replaces the prompt for g."""

    def __init__(self, client: Client, consistency: str | None) -> None:
        self._client, self._consistency = client, consistency or CONSISTENCY
        self.name = served_model(client, "--judge-model")
        self._dialect = self._find_the_dialect()

    def prompt(self, claim: Claim) -> str:
        """The messages and the request's other fields, as JSON."""
        return json.dumps([messages_for(claim, self._consistency), self._dialect])

    def lanes(self, claims: Sequence[Claim]) -> list[list[list[Claim]]]:
        """A lane per sample: its first request fills the prefix cache for the others."""
        return [[[claim] for claim in same] for _, same in groupby(sorted(claims), key=lambda claim: claim[:2])]

    def pieces(self, claim: Claim) -> list[list[Claim]]:
        """The sample's two halves, either of which may support the sentence."""
        if len(claim.sample) < max(_SHORTEST_PIECE, len(claim.sentence) // 2):
            return []
        # The halves overlap, so that a fact in the middle is whole in one.
        reach = len(claim.sample) * 3 // 5
        return [[claim._replace(sample=half) for half in (claim.sample[:reach], claim.sample[-reach:])]]

    def ask(self, claims: Sequence[Claim], lane: int) -> Replies:
        """A chat request holds one claim."""
        [claim] = claims
        try:
            reply = ask(self._client, self._body(claim, self._dialect), self._body(_TRIAL, self._dialect), lane)
        except UnansweredError as error:
            return Replies([Unreadable(str(error))])
        return Replies([read_verdict(reply)], reply.total_tokens or 0)

    def _body(self, claim: Claim, dialect: dict[str, Any]) -> Body:
        return {"model": self.name, "messages": messages_for(claim, self._consistency), **dialect}

    def _find_the_dialect(self) -> dict[str, Any]:
        trials = Trials(self._client, self._body(_TRIAL, {}), is_first_contact=True)
        if dialect := trials.first(_DIALECTS, partial(self._body, _TRIAL), _is_readable):
            return dialect
        if not trials.replies:
            raise trials.refusals[-1]
        raise RLMFError(
            f"The verdicts of {self.name} are unreadable. Asked for Yes or No, it replied "
            f"{trials.replies[-1].text!r:.300}.\nUse an instruction-tuned model whose thinking can be switched off."
        )


def _is_readable(reply: ChatReply) -> bool:
    return isinstance(read_verdict(reply), Verdict)


def read_verdict(reply: ChatReply) -> Verdict | Unreadable:
    """From the log-probabilities where the server gives them, and from the text where it does not."""
    word = _word(without_thinking(reply.text))
    mass = _first_token_mass(reply)
    # Past a first token such as <think>, the odds of Yes against No say nothing.
    if (total := mass["yes"] + mass["no"]) > 0.5 or (total > 0 and word and mass[word] > 0.05):
        return Verdict(mass["yes"] > mass["no"], mass["yes"] / total)
    return Verdict(word == "yes", float(word == "yes")) if word else Unreadable(reply.text)


def _first_token_mass(reply: ChatReply) -> dict[str, float]:
    mass = {"yes": 0.0, "no": 0.0}
    for token, log in reply.tokens[0].candidates if reply.tokens else []:
        if word := _word(token):
            mass[word] += math.exp(log)
    return mass


def _word(text: str) -> str | None:
    match = _YES_OR_NO.match(text)
    return match[1].casefold() if match else None


def messages_for(claim: Claim, consistency: str) -> list[Message]:
    """One user turn, since not every template has a system role."""
    fenced = {name: as_data(getattr(claim, name)) for name in ("question", "sample", "sentence")}
    request = (GRADING if claim.grading else consistency).format(**fenced)
    return [{"role": "user", "content": f"{SYSTEM}\n\n{request}"}]
