"""The odds of a few words from an OpenAI-compatible server, which lists only its likeliest tokens."""

from collections.abc import Sequence

import numpy as np

from rlmf.core.records import Message
from rlmf.models.engines.hosted import HostedEngine
from rlmf.models.odds import KeepOdds, Odds, spells
from rlmf.models.profile import Sampling
from rlmf.support.errors import UserError
from rlmf.transport.chat import HELLO, Body, UnansweredError, ask, post_or_blame
from rlmf.transport.chat_reply import ChatReply, read_chat
from rlmf.transport.client import Client
from rlmf.transport.faults import ForbiddenError, PersistentError, RefusedError, TooLongError

# Some servers give no content under a smaller limit. Some list probabilities after sampling, so none is cut off.
_SAMPLING = Sampling(max_tokens=16)
_LIST_LENGTHS = (20, 5)


class HostedOdds:
    """Making one checks that the server gives log-probabilities."""

    def __init__(self, engine: HostedEngine, client: Client) -> None:
        self._engine, self._client = engine, client
        said, plain = "Its reply holds none.", engine.body([HELLO], _SAMPLING, seed=0)
        for self._listed in _LIST_LENGTHS:
            try:
                if _candidates(read_chat(post_or_blame(client, self._body([HELLO]), plain))):
                    return
            except (RefusedError, ForbiddenError, PersistentError) as error:
                said = str(error).splitlines()[0]
        raise UserError(
            f"{engine.name} gives no log-probabilities, and this probe reads them. {said}\n"
            "Use a server that does, such as `vllm serve`, or a local model."
        )

    def read(self, conversations: Sequence[list[Message]], options: Sequence[str], keep: KeepOdds) -> None:
        def work(number: int) -> None:
            try:
                reply = ask(self._client, self._body(conversations[number]), self._body([HELLO]))
            except (UnansweredError, TooLongError):
                keep(number, None)
            else:
                keep(number, _odds(reply, options))

        self._client.for_each(range(len(conversations)), work)

    def _body(self, messages: list[Message]) -> Body:
        return self._engine.body(messages, _SAMPLING, seed=0) | {"logprobs": True, "top_logprobs": self._listed}


def _odds(reply: ChatReply, options: Sequence[str]) -> Odds | None:
    candidates = _candidates(reply)
    found = [[log for token, log in candidates if spells(token, option)] for option in options]
    if not any(found):
        return None
    # An option that is not listed is no likelier than the last that is, nor than all that the list leaves over.
    listed = np.array([log for _, log in candidates])
    bound = min(listed.min(), np.log(max(1 - np.exp(listed).sum(), 1e-12)))
    logs = [float(np.logaddexp.reduce(each or [bound])) for each in found]
    return Odds(logs, reply.prompt_tokens)


def _candidates(reply: ChatReply) -> list[tuple[str, float]]:
    """For the first token that is more than space or markup."""
    return next((token.candidates for token in reply.tokens if token.text.strip(" \n*(")), [])
