"""Answers from a model in this process. Callers that wait together are decoded as one batch."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from queue import SimpleQueue

import numpy as np
import torch

from rlmf.core.errors import RLMFError, UserError, first_line
from rlmf.core.tags import find_pairs, with_confidences
from rlmf.models import sampler
from rlmf.models.chat import Tokens
from rlmf.models.loading import context_window
from rlmf.models.local import TransformersEngine
from rlmf.models.numbers import confidence_prefixes
from rlmf.models.profile import Profile
from rlmf.serving.source import Draft, Order, up_to_the_last_pair
from rlmf.transport.faults import RefusedError, TooLongError

_BATCH = 16


@dataclass
class _Row:
    order: Order
    prompt: Tokens
    max_tokens: int
    out: SimpleQueue[Draft | RLMFError] = field(default_factory=SimpleQueue)
    expected: list[float | None] = field(default_factory=list)


class LocalSource:
    def __init__(self, model: str, profile: Profile) -> None:
        self._engine, self._profile, self._window = TransformersEngine(model), profile, context_window(model)
        self._waiting: SimpleQueue[_Row] = SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    def drafts(self, order: Order) -> Iterator[Draft]:
        try:
            prompt = self._engine.chat.prompt(order.messages)
        except UserError as error:
            raise RefusedError(str(error)) from error
        room = self._window - len(prompt) if self._window else order.max_tokens
        if room < 1:
            raise TooLongError(
                f"The messages take {len(prompt)} tokens, and the maximum context length is {self._window}."
            )
        row = _Row(order, prompt, min(room, order.max_tokens))
        self._waiting.put(row)
        while True:
            draft = row.out.get()
            if isinstance(draft, RLMFError):
                raise draft
            yield draft
            if draft.finish:
                return

    def _work(self) -> None:
        while True:
            rows = [self._waiting.get()]
            while len(rows) < _BATCH and not self._waiting.empty():
                rows.append(self._waiting.get())
            try:
                self._decode(rows)
            except Exception as error:
                # One batch that fails, as for lack of memory, must not take the server with it.
                for row in rows:
                    row.out.put(RLMFError(f"The model failed: {first_line(error)}"))

    def _decode(self, rows: list[_Row]) -> None:
        most = max(row.max_tokens for row in rows)
        uniform_pnt = np.stack([np.random.default_rng(row.order.seed).random((1, most), np.float32) for row in rows])
        sampler.sample(
            self._engine.model,
            [row.prompt for row in rows],
            torch.from_numpy(uniform_pnt),
            self._profile.sampling,
            self._engine.stop,
            goes_on=lambda number, tokens: self._follow(rows[number], tokens),
        )

    def _follow(self, row: _Row, tokens: Tokens) -> bool:
        ended = tokens[-1] in self._engine.stop
        is_last = ended or len(tokens) >= row.max_tokens or row.order.called_off.is_set()
        written = tokens[:-1] if ended else tokens
        if not (is_last or ">" in self._engine.chat.decode(tokens[-1:])):
            return True
        text, known = self._engine.chat.decode(written), len(row.expected)
        if new := len(find_pairs(text)) - known:
            if self._profile.readout == "expected":
                row.expected += self._engine.expected(
                    confidence_prefixes(self._engine.chat, row.prompt, written)[known:]
                )
            else:
                row.expected += [None] * new
        text = with_confidences(text, row.expected)
        if is_last:
            row.out.put(Draft(text, "stop" if ended else "length", len(row.prompt), len(tokens)))
        elif new:
            row.out.put(Draft(up_to_the_last_pair(text)))
        return not is_last
