"""Several samples from one request, with `n`, so that a prompt is paid for once."""

import threading
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any, TypeVar

from rlmf.transport.chat import PATH, REFUSALS, TRIES, Body, Trials, post_or_blame
from rlmf.transport.chat_reply import ChatReply, read_choices
from rlmf.transport.client import Client

Item = TypeVar("Item")

MOST_CHOICES = 32
# For a server that refuses as many as are wanted. Gemini gives 8.
_FEWER = (8, 4, 2)
_NEVER_THE_SAME = {"role": "user", "content": "Make up a strange word and a ten-digit number. Write nothing else."}


def in_requests(items: Iterable[Item], place: Callable[[Item], tuple[str, int]], most: int) -> list[list[Item]]:
    """`place` gives a sample's prompt and its number among that prompt's. A request takes only numbers in a row.

    vLLM gives each choice the next seed, so a sample is then the same whatever it is drawn with.
    """
    by_prompt: dict[str, list[tuple[int, Item]]] = {}
    for item in items:
        prompt, number = place(item)
        by_prompt.setdefault(prompt, []).append((number, item))
    requests = []
    for own in by_prompt.values():
        ordered = enumerate(sorted(own, key=lambda each: each[0]))
        for _, in_a_row in groupby(ordered, key=lambda each: each[1][0] - each[0]):
            row = [item for _, (_, item) in in_a_row]
            requests += [row[start : start + most] for start in range(0, len(row), most)]
    return requests


class Choices:
    """How many a server gives at once. The first real request finds that out, so nothing is paid to learn it."""

    def __init__(self, client: Client) -> None:
        self._client, self._lock = client, threading.Lock()
        self.most = MOST_CHOICES
        self.tried = 1
        """The most that it has been asked for."""
        self._given, self._differ = 1, False

    def ask(self, body: Body, count: int, trial: Body, lane: int, is_usable: Callable[[Any], bool]) -> list[ChatReply]:
        """Up to `count` replies, and none if the request fails. If `n` is why, `most` is then below `count`."""
        is_new, self.tried = count > self.tried, max(count, self.tried)
        try:
            value = post_or_blame(self._client, body | {"n": count}, trial, lane, is_usable=is_usable)
        except REFUSALS:
            if is_new:
                counts = [count, *(each for each in _FEWER if each < count)]
                taken = Trials(self._client, trial).first(counts, lambda each: trial | {"n": each}) or 1
                self.most = self.most if taken == count else taken
            return []
        replies = read_choices(value)[:count]
        with self._lock:
            self._given = max(self._given, len(replies))
            if self._given < count:
                self.most = min(self.most, self._given)
            if len(replies) > 1 and not self._are_independent(replies, trial):
                self.most, replies = 1, replies[:1]
        return replies

    def _are_independent(self, replies: list[ChatReply], trial: Body) -> bool:
        """A gateway that repeats one request, seed and all, gives copies, and they would make every g 1."""
        if not self._differ and self.most > 1:
            self._differ = _vary(replies) or _vary(self._of_any_luck(trial, len(replies)))
        return self._differ

    def _of_any_luck(self, trial: Body, count: int) -> list[ChatReply]:
        try:
            request = trial | {"messages": [_NEVER_THE_SAME], "n": count}
            return read_choices(self._client.post(PATH, request, tries=TRIES))
        except REFUSALS:
            return []


def _vary(replies: list[ChatReply]) -> bool:
    return len({reply.text for reply in replies}) > 1
