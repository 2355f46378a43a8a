"""Streams from a transformers model. Callers that wait together, with prompts of like length, form one batch."""

import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from queue import SimpleQueue
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from rlmf.core.records import Candidates
from rlmf.models.chat import Tokens
from rlmf.models.engine import Completion, StreamRequest
from rlmf.models.expected import Ahead, with_expectations
from rlmf.models.hardware import release_cpu_threads
from rlmf.models.logits import steps_of
from rlmf.models.sampler import Decoding
from rlmf.support.errors import RLMFError, first_line
from rlmf.transport.chat_reply import Finish

if TYPE_CHECKING:
    from rlmf.models.engines.transformers import TransformersEngine

MOST_ROWS = 16
MOST_CACHED_TOKENS = 16_384
# On a CPU, reading this much padding costs about what decoding a second batch does.
MOST_PADDING = 512
_LONG_PROMPT = 512
_TOKENS_PER_PASS = 512
_SECONDS_PER_TURN = 0.5
# Of callers who come together, the first would otherwise be a batch alone, and the others would wait for it.
_SECONDS_TO_GATHER = 0.02


class Size(NamedTuple):
    """In tokens."""

    prompt: int
    answer: int


def next_batch(waiting: Sequence[Size]) -> list[int]:
    """The places of the first caller, whatever its size, and of those nearest to it in length that fit the budgets."""
    first, *others = sorted(range(len(waiting)), key=lambda place: abs(waiting[place].prompt - waiting[0].prompt))
    batch = [first]
    for place in others:
        if _fits([waiting[each] for each in (*batch, place)]):
            batch.append(place)
    return batch


def _fits(sizes: Sequence[Size]) -> bool:
    width = max(size.prompt for size in sizes)
    return (
        len(sizes) <= MOST_ROWS
        and sum(width - size.prompt for size in sizes) <= MOST_PADDING
        and len(sizes) * (width + max(size.answer for size in sizes)) <= MOST_CACHED_TOKENS
    )


@dataclass(eq=False)
class _Row:
    request: StreamRequest
    prompt: Tokens
    max_tokens: int
    out: SimpleQueue[Completion | RLMFError | None] = field(default_factory=SimpleQueue)
    """None says that the model has done with it."""
    sent: int = 0
    """Characters."""
    ahead: dict[Ahead, Candidates] = field(default_factory=dict)
    is_abandoned: bool = False


@dataclass
class _Lane:
    """It decodes one batch at a time."""

    waiting: list[_Row] = field(default_factory=list)
    running: list[_Row] = field(default_factory=list)
    passes: Iterator[None] | None = None

    @property
    def has_work(self) -> bool:
        return bool(self.waiting or self.running)


class Batcher:
    """Short prompts and long ones have a lane each, and the lanes take turns, so that neither waits for the other.

    Its thread runs only while there are callers, so an engine that is dropped can be freed.
    """

    def __init__(self, engine: "TransformersEngine") -> None:
        self._engine, self._lanes = engine, (_Lane(), _Lane())
        self.arrived: SimpleQueue[_Row] = SimpleQueue()
        self._lock, self._is_working = threading.Lock(), False

    def stream(self, request: StreamRequest) -> Iterator[Completion]:
        """Join the next batch, and give the answer as it grows. Closing the iterator frees its row."""
        prompt, room = self._engine.chat.prompt_and_room(request, self._engine.window)
        row = _Row(request, prompt, room)
        release_cpu_threads()
        with self._lock:
            self.arrived.put(row)
            if not self._is_working:
                self._is_working = True
                threading.Thread(target=self._work, daemon=True).start()
        try:
            while completion := row.out.get():
                if isinstance(completion, RLMFError):
                    raise completion
                yield completion
                if completion.finish:
                    return
        finally:
            row.is_abandoned = True

    def _work(self) -> None:
        while self._has_work():
            for lane in self._lanes:
                turn_ends = time.monotonic() + _SECONDS_PER_TURN
                while time.monotonic() < turn_ends:
                    self._take_stock()
                    if lane.waiting and not lane.running:
                        self._gather(lane)
                    if not lane.has_work:
                        break
                    self._advance(lane)

    def _gather(self, lane: _Lane) -> None:
        """Wait for as long as callers keep coming, until there are enough for a batch."""
        count = 0
        while count < len(lane.waiting) < MOST_ROWS:
            count = len(lane.waiting)
            time.sleep(_SECONDS_TO_GATHER)
            self._take_stock()

    def _has_work(self) -> bool:
        with self._lock:
            self._is_working = not self.arrived.empty() or any(lane.has_work for lane in self._lanes)
            return self._is_working

    def _take_stock(self) -> None:
        """Take in the callers who have come, and let go of those who have left."""
        while not self.arrived.empty():
            row = self.arrived.get()
            self._lanes[len(row.prompt) > _LONG_PROMPT].waiting.append(row)
        for lane in self._lanes:
            for rows in (lane.waiting, lane.running):
                for row in [row for row in rows if row.is_abandoned or row.request.called_off.is_set()]:
                    rows.remove(row)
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
        engine, most = self._engine, max(row.max_tokens for row in rows)
        uniform_pnt = np.stack([np.random.default_rng(row.request.seed).random((1, most), np.float32) for row in rows])
        prompts = [row.prompt for row in rows]
        decoding = Decoding(
            engine.model, prompts, torch.from_numpy(uniform_pnt), range(len(rows)), engine.numbers.digits
        )

        def goes_on(number: int) -> bool:
            if (row := rows[number]) in lane.running and not self._follow(row, decoding, number):
                lane.running.remove(row)
            return row in lane.running

        # The callers of one model differ only in their limits.
        yield from decoding.passes(rows[0].request.sampling, engine.stop, goes_on, _TOKENS_PER_PASS)

    def _follow(self, row: _Row, decoding: Decoding, number: int) -> bool:
        engine, tokens, temperature = self._engine, decoding.completions[number], row.request.sampling.temperature
        finish: Finish | None = (
            "stop" if tokens[-1] in engine.stop else "length" if len(tokens) >= row.max_tokens else None
        )
        written = tokens[:-1] if finish == "stop" else tokens
        if not (finish or (end := row.request.worth_sending(engine.chat.decode(written), row.sent))):
            return True

        def look_ahead(wanted: list[Ahead]) -> list[Candidates]:
            for each in set(wanted) - row.ahead.keys():
                begun = engine.numbers.spelled(each.begun)
                logits_1v = decoding.logits_after(number, row.prompt + written[: each.place], begun)
                row.ahead[each] = engine.candidates(*steps_of(logits_1v, [0], temperature, engine.numbers.digits))
            return [row.ahead[each] for each in wanted]

        completion = engine.completion(written, finish, decoding.steps[number])
        [so_far] = with_expectations([completion], look_ahead, temperature)
        if not finish:
            so_far, row.sent = so_far.up_to(end), end
        row.out.put(replace(so_far, prompt_tokens=len(row.prompt), completion_tokens=len(tokens)))
        return not finish
