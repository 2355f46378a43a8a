"""The odds of a few words from an OpenAI-compatible server, which lists only its likeliest tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlmf.core.errors import UserError
from rlmf.core.records import Message
from rlmf.models.hosted import HostedEngine
from rlmf.models.odds import KeepOdds, Odds, spells
from rlmf.models.profile import Sampling
from rlmf.transport.client import Client
from rlmf.transport.faults import RefusedError, TooLongError

# Some servers give no content under a smaller limit. Some list probabilities after sampling, so none is cut off.
_SAMPLING = Sampling(max_tokens=16)
_LIST_LENGTHS = (20, 5)
_BAD_REQUEST = (400, 422)


class HostedOdds:
    """Making one checks that the server gives log-probabilities."""

    def __init__(self, engine: HostedEngine, client: Client) -> None:
        self._engine, self._client = engine, client
        said = "Its reply holds none."
        for self._listed in _LIST_LENGTHS:
            try:
                if _candidates(self._post([{"role": "user", "content": "Say hello."}])):
                    return
            except RefusedError as error:
                if error.status not in _BAD_REQUEST:
                    raise
                said = str(error).splitlines()[0]
        raise UserError(
            f"{engine.name} gives no log-probabilities, and this probe reads them. {said}\n"
            "Use a server that does, such as `vllm serve`, or a local model."
        )

    def read(self, conversations: Sequence[list[Message]], options: Sequence[str], keep: KeepOdds) -> None:
        def work(number: int) -> None:
            try:
                keep(number, _odds(self._post(conversations[number]), options))
            except RefusedError as error:
                if error.status not in _BAD_REQUEST and not isinstance(error, TooLongError):
                    raise
                # The fields have passed the trial, so it is this prompt: too long, or stopped by a filter.
                keep(number, None)

        self._client.for_each(range(len(conversations)), work)

    def _post(self, messages: list[Message]) -> Any:
        body = self._engine.body(messages, _SAMPLING, seed=0) | {"logprobs": True, "top_logprobs": self._listed}
        return self._client.post("/chat/completions", body)


def _odds(reply: Any, options: Sequence[str]) -> Odds | None:
    candidates = _candidates(reply)
    found = [[log for token, log in candidates if spells(token, option)] for option in options]
    if not any(found):
        return None
    # An option that is not listed is no likelier than the last that is, nor than all that the list leaves over.
    listed = np.array([log for _, log in candidates])
    bound = min(listed.min(), np.log(max(1 - np.exp(listed).sum(), 1e-12)))
    usage = reply.get("usage")
    tokens = usage.get("prompt_tokens") if isinstance(usage, dict) else None
    logs = [float(np.logaddexp.reduce(each or [bound])) for each in found]
    return Odds(logs, tokens if isinstance(tokens, int) else None)


def _candidates(reply: Any) -> list[tuple[str, float]]:
    """For the first token that is more than space or markup."""
    try:
        first = next(place for place in reply["choices"][0]["logprobs"]["content"] if place["token"].strip(" \n*("))
        listed = [(str(each["token"]), float(each["logprob"])) for each in first["top_logprobs"]]
    except (TypeError, LookupError, AttributeError, ValueError, StopIteration):
        return []
    return [(token, log) for token, log in listed if np.isfinite(log)]
