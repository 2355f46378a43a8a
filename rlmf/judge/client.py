"""The judge: does another answer to the question support this sentence?"""

import json
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from rlmf.judge.cache import Cache, key_of
from rlmf.judge.chat import ChatBackend
from rlmf.judge.nli import NliBackend
from rlmf.judge.settings import JudgeSettings
from rlmf.judge.verdicts import Backend, Claim, JudgeCost, Replies, Unreadable, Verdict, strongest
from rlmf.support.errors import RLMFError
from rlmf.support.usage import JUDGES_METER
from rlmf.transport.client import Client
from rlmf.transport.faults import TooLongError

_MOST_UNREADABLE = 0.05
# A share of a handful means little, and one bad reply must not end a run.
_ALWAYS_FORGIVEN = 1
# The share is of the latest pairs, so that a long good record cannot hide a judge that has just broken.
_RECENT_PAIRS = 400


@dataclass
class _Tally:
    pairs: int
    unreadable: int = 0


class Judge:
    """Making one checks the URL, the key and the model. It never asks what it already knows."""

    def __init__(self, settings: JudgeSettings) -> None:
        self.settings, self.cost = settings, JudgeCost()
        self._client = Client(settings, JUDGES_METER.get() if settings.is_chat else None)
        self._backend: Backend = (
            ChatBackend(self._client, settings.prompt) if settings.is_chat else NliBackend(self._client)
        )
        self.name = self._backend.name
        # Any server can take any name, so a judge is known by its weights, or failing that by where it is.
        weights = self._backend.weights if isinstance(self._backend, NliBackend) else None
        self._identity = json.dumps([self.name, weights or sorted(settings.urls)])
        self._cache = Cache(settings.cache_megabytes)
        self._recent: deque[_Tally] = deque()
        self._lock = threading.Lock()

    def verdicts(self, claims: Sequence[Claim]) -> list[Verdict | None]:
        """One verdict per claim, None where the reply is unreadable. A failure is raised, and never a verdict.

        The cache holds what was sent, so its verdicts stay true whatever rule makes g of them.
        """
        started = time.monotonic()
        with self._lock:
            self.cost.pairs_needed += len(claims)
        known = {claim: Verdict(True, 1.0) for claim in claims if claim.sample.split() == claim.sentence.split()}
        keys = {c: key_of(self._identity, self._backend.prompt(c)) for c in dict.fromkeys(claims) if c not in known}
        if not keys:
            return [known[claim] for claim in claims]
        cached = self._cache.get(list(keys.values()))
        known |= {claim: cached[key] for claim, key in keys.items() if key in cached}
        tally = _Tally(len(keys))
        with self._lock:
            self._recent.append(tally)
            while sum(call.pairs for call in self._recent) - self._recent[0].pairs >= _RECENT_PAIRS:
                self._recent.popleft()
        fresh: dict[Claim, Verdict] = {}
        try:
            lanes = self._backend.lanes([claim for claim in keys if claim not in known])
            self._client.for_each(list(enumerate(lanes)), lambda each: self._work_through(*each, fresh, tally))
        finally:
            # What was paid for before a failure is kept for the next attempt.
            with self._lock:
                self._cache.put({keys[claim]: verdict for claim, verdict in fresh.items()})
                self.cost.seconds += time.monotonic() - started
        known |= fresh
        return [known.get(claim) for claim in claims]

    def _work_through(self, lane: int, requests: list[list[Claim]], fresh: dict[Claim, Verdict], tally: _Tally) -> None:
        for claims in requests:
            replies = self._ask(claims, lane)
            pairs = list(zip(claims, replies.verdicts, strict=True))
            unreadable = [(claim, verdict) for claim, verdict in pairs if isinstance(verdict, Unreadable)]
            with self._lock:
                fresh.update((claim, verdict) for claim, verdict in pairs if isinstance(verdict, Verdict))
                self.cost.pairs_sent += len(claims)
                self.cost.tokens += replies.tokens
                self.cost.unreadable += len(unreadable)
                tally.unreadable += len(unreadable)
            if unreadable and self._too_many_are_unreadable():
                claim, verdict = unreadable[0]
                raise RLMFError(
                    f"Over {_MOST_UNREADABLE:.0%} of the verdicts of {self.name} are unreadable. Asked whether "
                    f"{claim.sample!r:.100} supports {claim.sentence!r:.100}, it replied {verdict.reply!r:.300}.\n"
                    "Check the server, or use another judge."
                )

    def _too_many_are_unreadable(self) -> bool:
        with self._lock:
            pairs, unreadable = sum(c.pairs for c in self._recent), sum(c.unreadable for c in self._recent)
        return unreadable > max(_ALWAYS_FORGIVEN, _MOST_UNREADABLE * pairs)

    def _ask(self, claims: Sequence[Claim], lane: int) -> Replies:
        """What is too long for the server goes again in halves, and a single pair in pieces."""
        try:
            return self._backend.ask(claims, lane)
        except TooLongError as error:
            refusal = Unreadable(str(error))
        if len(claims) > 1:
            first, second = (self._ask(half, lane) for half in (claims[: len(claims) // 2], claims[len(claims) // 2 :]))
            return Replies(first.verdicts + second.verdicts, first.tokens + second.tokens)
        parts = self._backend.pieces(claims[0])
        requests = [request for each in self._backend.lanes(sorted(set(chain(*parts)))) for request in each]
        replies = [self._ask(request, lane) for request in requests]
        heard = zip(chain(*requests), chain(*(each.verdicts for each in replies)), strict=True)
        readable = {piece: verdict for piece, verdict in heard if isinstance(verdict, Verdict)}
        verdicts = [strongest([readable.get(piece) for piece in part]) for part in parts]
        weakest = None if None in verdicts else min(filter(None, verdicts), default=None)
        return Replies([weakest or refusal], sum(each.tokens for each in replies))
