"""Answers from a model in this process. Callers that wait together, with prompts of like length, form one batch."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from queue import SimpleQueue

import numpy as np
import torch

from rlmf.core.tags import find_pairs, with_confidences
from rlmf.models.chat import Tokens
from rlmf.models.engines.transformers import TransformersEngine
from rlmf.models.loading import context_window
from rlmf.models.numbers import NumberReader, confidence_prefixes
from rlmf.models.profile import Profile
from rlmf.models.sampler import Decoding
from rlmf.serving.batching import Size, next_batch
from rlmf.serving.source import Draft, Order, up_to_the_last_pair
from rlmf.support.errors import RLMFError, UserError, first_line
from rlmf.transport.faults import RefusedError, TooLongError

_LONG_PROMPT = 512
_TOKENS_PER_PASS = 512
_SECONDS_PER_TURN = 0.5


@dataclass(eq=False)
class _Row:
    order: Order
    prompt: Tokens
    max_tokens: int
    out: SimpleQueue[Draft | RLMFError | None] = field(default_factory=SimpleQueue)
    """None says that the model has done with it."""
    expected: list[float | None] = field(default_factory=list)


@dataclass
class _Lane:
    """It decodes one batch at a time."""

    waiting: list[_Row] = field(default_factory=list)
    running: list[_Row] = field(default_factory=list)
    passes: Iterator[None] | None = None

    @property
    def has_work(self) -> bool:
        return bool(self.waiting or self.running)


class LocalSource:
    """Short prompts and long ones have a lane each, and the lanes take turns, so that neither waits for the other."""

    def __init__(self, model: str, profile: Profile) -> None:
        self._engine, self._profile, self._window = TransformersEngine(model), profile, context_window(model)
        self._numbers = NumberReader(self._engine.chat)
        self._arrived: SimpleQueue[_Row] = SimpleQueue()
        self._lanes = _Lane(), _Lane()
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
        self._arrived.put(row)
        while draft := row.out.get():
            if isinstance(draft, RLMFError):
                raise draft
            yield draft
            if draft.finish:
                return

    def _work(self) -> None:
        while True:
            if not any(lane.has_work for lane in self._lanes):
                self._admit(self._arrived.get())
            for lane in self._lanes:
                turn_ends = time.monotonic() + _SECONDS_PER_TURN
                while time.monotonic() < turn_ends:
                    self._take_stock()
                    if not lane.has_work:
                        break
                    self._advance(lane)

    def _admit(self, row: _Row) -> None:
        self._lanes[len(row.prompt) > _LONG_PROMPT].waiting.append(row)

    def _take_stock(self) -> None:
        """Take in the callers who have come, and let go of those who have left."""
        while not self._arrived.empty():
            self._admit(self._arrived.get())
        for lane in self._lanes:
            for row in [row for row in lane.waiting if row.order.called_off.is_set()]:
                lane.waiting.remove(row)
                row.out.put(None)
            for row in [row for row in lane.running if row.order.called_off.is_set()]:
                lane.running.remove(row)
                row.out.put(None)
            if not lane.running:
                lane.passes = None

    def _advance(self, lane: _Lane) -> None:
        """One pass through the model."""
        if lane.passes is None:
            batch = next_batch([Size(len(row.prompt), row.max_tokens) for row in lane.waiting])
            lane.running = [lane.waiting[place] for place in batch]
            lane.waiting = [row for row in lane.waiting if row not in lane.running]
            lane.passes = self._decode(list(lane.running), lane)
        try:
            next(lane.passes, None)
        except Exception as error:
            # One batch that fails, as for lack of memory, must not take the server with it.
            for row in lane.running:
                row.out.put(RLMFError(f"The model failed: {first_line(error)}"))
            lane.running = []

    def _decode(self, rows: list[_Row], lane: _Lane) -> Iterator[None]:
        most = max(row.max_tokens for row in rows)
        uniform_pnt = np.stack([np.random.default_rng(row.order.seed).random((1, most), np.float32) for row in rows])
        decoding = Decoding(self._engine.model, [row.prompt for row in rows], torch.from_numpy(uniform_pnt))

        def goes_on(number: int) -> bool:
            if (row := rows[number]) in lane.running and not self._follow(row, decoding, number):
                lane.running.remove(row)
            return row in lane.running

        yield from decoding.passes(self._profile.sampling, self._engine.stop, goes_on, _TOKENS_PER_PASS)

    def _follow(self, row: _Row, decoding: Decoding, number: int) -> bool:
        chat, tokens = self._engine.chat, decoding.completions[number]
        ended = tokens[-1] in self._engine.stop
        is_last = ended or len(tokens) >= row.max_tokens
        written = tokens[:-1] if ended else tokens
        if not (is_last or ">" in chat.decode(tokens[-1:])):
            return True
        text, known = chat.decode(written), len(row.expected)
        if (new := len(find_pairs(text)) - known) and self._profile.readout == "expected":
            for prefix in confidence_prefixes(chat, row.prompt, written)[known:]:
                logits = decoding.logits_after(number, self._numbers.contexts([prefix]))
                row.expected += self._numbers.from_logits(logits).expected().tolist()
        else:
            row.expected += [None] * new
        text = with_confidences(text, row.expected)
        if is_last:
            row.out.put(Draft(text, "stop" if ended else "length", len(row.prompt), len(tokens)))
        elif new:
            row.out.put(Draft(up_to_the_last_pair(text), None, len(row.prompt), len(tokens)))
        return not is_last
