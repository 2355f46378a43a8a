"""The judge: does another answer to the question support this sentence?"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rlmf.core.errors import UserError
from rlmf.transport.client import Client
from rlmf.transport.endpoint import Endpoint

_PAIRS_PER_REQUEST = 256
_FIRST_CONTACT_SECONDS = 20


class Claim(NamedTuple):
    question: str
    sample: str
    sentence: str


class Verdict(NamedTuple):
    yes: bool
    probability: float


@dataclass
class JudgeCost:
    pairs_needed: int = 0
    pairs_sent: int = 0
    seconds: float = 0.0


class Judge:
    """A classifier behind the `/predict` route of Text Embeddings Inference."""

    def __init__(self, endpoint: Endpoint) -> None:
        if endpoint.is_chat:
            raise UserError(
                f"{endpoint.urls[0]} is a chat endpoint, and this release judges with NLI servers only. "
                "Leave the judge out to start one, or give the URL of `rlmf judge serve`."
            )
        self._client = Client(endpoint)
        self.cost = JudgeCost()
        info = self._client.request("/info", patience=_FIRST_CONTACT_SECONDS)
        if not isinstance(info, dict) or "model_id" not in info:
            raise UserError(f"{endpoint.urls[0]}/info names no model_id. Give the URL of an NLI server.")
        self.name = str(info["model_id"])
        if endpoint.model not in (None, self.name):
            raise UserError(f"{endpoint.urls[0]} serves {self.name}, not {endpoint.model}. Correct judge.model.")
        self._batch = min(_PAIRS_PER_REQUEST, info.get("max_client_batch_size") or _PAIRS_PER_REQUEST)

    def verdicts(self, claims: Sequence[Claim]) -> list[Verdict | None]:
        """One verdict per claim, None where it is unreadable. A repeated claim is sent once."""
        known: dict[Claim, Verdict | None] = {c: Verdict(True, 1.0) for c in claims if c.sample == c.sentence}
        # Claims of like length waste the least on padding.
        unknown = sorted(dict.fromkeys(c for c in claims if c not in known), key=lambda claim: sum(map(len, claim)))
        started = time.monotonic()
        for start in range(0, len(unknown), self._batch):
            batch = unknown[start : start + self._batch]
            known.update(zip(batch, self._predict(batch), strict=True))
        self.cost.pairs_needed += len(claims)
        self.cost.pairs_sent += len(unknown)
        self.cost.seconds += time.monotonic() - started
        return [known[claim] for claim in claims]

    def _predict(self, claims: Sequence[Claim]) -> list[Verdict | None]:
        # A bare "Paris." is neutral to anything, so both sides carry the question.
        pairs = [[f"{c.question} {c.sample}".strip(), f"{c.question} {c.sentence}".strip()] for c in claims]
        rows = self._client.request("/predict", {"inputs": pairs, "truncate": True})
        if not isinstance(rows, list) or len(rows) != len(pairs):
            raise UserError(
                f"The judge did not give one result per pair: {rows!r:.200}\nGive the URL of an NLI server."
            )
        return [self._read(row) for row in rows]

    def _read(self, row: Any) -> Verdict | None:
        try:
            scores = {str(item["label"]).lower(): float(item["score"]) for item in row}
        except (TypeError, KeyError, ValueError):
            return None
        if not scores or not all(0 <= score <= 1 for score in scores.values()):
            return None
        if "entailment" not in scores:
            raise UserError(f"{self.name} has the labels {sorted(scores)}. A judge needs one called entailment.")
        return Verdict(scores["entailment"] == max(scores.values()), scores["entailment"])
