"""A classifier behind the `/predict` route of Text Embeddings Inference."""

import json
import math
from collections.abc import Sequence
from typing import Any

from rlmf.judge.pieces import in_pieces
from rlmf.judge.verdicts import Claim, Replies, Unreadable, Verdict
from rlmf.support.errors import UserError
from rlmf.transport.client import Client
from rlmf.transport.faults import RefusedError

_PAIRS_PER_REQUEST = 128
_CHARACTERS_PER_REQUEST = 16_000
# A classifier works through its queue in order, so further requests would only wait there and time out.
_LANES_PER_REPLICA = 2
# Short of this, a small model's entailment is often a guess. Chosen with the constants of `evidence`.
_ENTAILED = 0.8
_ADVICE = "Give the URL of an NLI server. That of an OpenAI-compatible one ends in /v1."


class NliBackend:
    """Making one checks that every replica serves the same model, and reads the limits that each states."""

    def __init__(self, client: Client) -> None:
        self._client, endpoint = client, client.endpoint
        try:
            infos = client.greet("/info", lambda info: info.get("model_id") if isinstance(info, dict) else None)
        except RefusedError as error:
            raise UserError(f"{str(error).splitlines()[0]}\n{_ADVICE}") from error
        self.name, self._most_pairs = endpoint.model or "", _PAIRS_PER_REQUEST
        for url, info in zip(endpoint.urls, infos, strict=True):
            if not isinstance(info, dict) or "model_id" not in info:
                raise UserError(f"{url}/info names no model_id. {_ADVICE}")
            self.name = self.name or str(info["model_id"])
            if info["model_id"] != self.name:
                raise UserError(f"{url} serves {info['model_id']}, not {self.name}. Correct the URL or judge.model.")
            self._most_pairs = min(self._most_pairs, _count(info.get("max_client_batch_size")) or _PAIRS_PER_REQUEST)
        digests = {f"{info.get('model_sha')} {info.get('model_dtype', '')}".strip() for info in infos}
        self.weights = " ".join(sorted(digests)) if all(info.get("model_sha") for info in infos) else None
        """The digest of its weights, with the precision that they run in, if every replica states a digest."""

    def prompt(self, claim: Claim) -> str:
        """The premise and the hypothesis as JSON, with the threshold where the verdict rests on one."""
        return json.dumps(_pair(claim) + ["partial credit", _ENTAILED] * claim.for_partial_credit)

    def lanes(self, claims: Sequence[Claim]) -> list[list[list[Claim]]]:
        """Two lanes a replica, so that one request is on its way while the other is scored."""
        replicas = len(self._client.endpoint.urls)
        most_pairs = min(self._most_pairs, math.ceil(len(claims) / replicas))
        requests: list[list[Claim]] = []
        # Pairs of like length waste the least on padding.
        for claim in sorted(claims, key=_length):
            if not requests or len(requests[-1]) >= min(most_pairs, _CHARACTERS_PER_REQUEST / (1 + _length(claim))):
                requests.append([])
            requests[-1].append(claim)
        count = replicas * _LANES_PER_REPLICA
        return [requests[lane::count] for lane in range(count)]

    def pieces(self, claim: Claim) -> list[list[Claim]]:
        """Parts of the sentence, each against the sample's sentences alone and in twos."""
        return in_pieces(claim)

    def ask(self, claims: Sequence[Claim], lane: int) -> Replies:
        """A row of the reply that is not labels with probabilities is unreadable."""
        rows = self._client.post("/predict", {"inputs": list(map(_pair, claims)), "truncate": False}, lane)
        if not isinstance(rows, list) or len(rows) != len(claims):
            return Replies([Unreadable(repr(rows))] * len(claims))
        verdicts = list(map(self._read, claims, rows))
        counted = (row[0].get("tokens") for row, v in zip(rows, verdicts, strict=True) if isinstance(v, Verdict))
        return Replies(verdicts, sum(map(_count, counted)))

    def _read(self, claim: Claim, row: Any) -> Verdict | Unreadable:
        try:
            scores = {str(item["label"]).lower(): float(item["score"]) for item in row}
        except (TypeError, KeyError, ValueError):
            return Unreadable(repr(row))
        if not scores or not all(0 <= score <= 1 for score in scores.values()):
            return Unreadable(repr(row))
        if "entailment" not in scores:
            raise UserError(f"{self.name} has the labels {sorted(scores)}. A judge needs one called entailment.")
        entailment = scores["entailment"]
        if not claim.for_partial_credit:
            return Verdict(entailment == max(scores.values()), entailment)
        # A model with two labels has no neutral to leave out.
        against = scores.get("contradiction", 1 - entailment)
        return Verdict(entailment >= _ENTAILED, entailment and entailment / (entailment + against))


def _count(stated: Any) -> int:
    """0 where the server states none."""
    return max(0, stated) if isinstance(stated, int) else 0


def _pair(claim: Claim) -> list[str]:
    return [f"{claim.question} {claim.sample}".strip(), f"{claim.question} {claim.sentence}".strip()]


def _length(claim: Claim) -> int:
    return 2 * len(claim.question) + len(claim.sample) + len(claim.sentence)
