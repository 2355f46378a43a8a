"""What a model has given, by what was asked. What is kept here is not paid for again."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError

from rlmf.core.records import LogProbability, Message, Token
from rlmf.models.engine import Completion, Draw, Odds
from rlmf.models.engines.dialect import unsent_fields
from rlmf.models.profile import Sampling
from rlmf.support.journal import Journal, key_for
from rlmf.transport.chat_reply import Finish
from rlmf.transport.endpoint import Endpoint

_ODDS = TypeAdapter(Odds)
_EXPECTED_RULE = 2
_PAST_ONE_DIGIT = re.compile(r"(\.\d\d+|%)\s*</confidence>")


def now() -> str:
    """The time in UTC, written so that later times sort later."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


@dataclass(frozen=True)
class Reuse:
    """Which of a journal's samples may serve."""

    since: str | None = None
    """A hosted model may change under its name, so what was drawn before this time is passed over."""
    row_ids: Mapping[str, Collection[str | None]] = field(default_factory=dict)
    """The ids that each question has had. Version 1 of the journal has them in its keys."""


class Wanted(NamedTuple):
    """A draw, with what else decides where the journal files it."""

    draw: Draw
    has_numbers: bool = False
    """Whether it is a local model's answer in tags. Such an answer is filed apart from a sample in its place."""
    former_lucks: Sequence[str] = ()
    """What version 1 of the journal may hold it under."""


class Kept(NamedTuple):
    """A completion that the journal holds, with what tells whether it must be scored again."""

    completion: Completion
    was_asked_for_tokens: bool
    has_older_numbers: bool
    """Its E[c] may have been read from only a part of a number."""


class _Entry(BaseModel):
    text: str
    truncated: bool
    expected: list[float | None] | None = None
    expected_rule: int | None = None
    """Absent where E[c] was read from one token of digits."""
    sampled_at: str | None = None
    tokens: list[tuple[str, LogProbability | None]] | None = None
    """Empty where the engine gave none. Absent for a sample, and in what the first release wrote."""
    unsent: list[str] | None = None
    """The sampling fields that were left to the server. It does not serve once one of them is to be sent."""


class SampleJournal:
    """Completions, filed by model, server, prompt, sampling, seed and number, and not by row.

    So rows that are added to a file pay only for themselves. With no `path` nothing is written.
    """

    def __init__(self, path: Path | None, model: str, since: str | None, endpoint: Endpoint | None) -> None:
        self._journal, self._model, self._since, self._endpoint = Journal(path), model, since, endpoint

    def key(self, wanted: Wanted, sampling: Sampling) -> str:
        """A hash of all that decides the completion. A change to it orphans samples that were paid for."""
        draw = wanted.draw
        return key_for(self._model, [draw.messages, draw.luck, draw.place, wanted.has_numbers], sampling.model_dump())

    def get(self, wanted: Wanted, sampling: Sampling, *, adopt: bool = False) -> Kept | None:
        """With `adopt`, one found under a row's id is filed by its content, since the id may change."""
        for luck in (wanted.draw.luck, *wanted.former_lucks):
            entry = self._entry(self.key(wanted._replace(draw=wanted.draw._replace(luck=luck)), sampling))
            if entry and {*(entry.unsent or ())} <= {*self._unsent(sampling)}:
                if adopt and luck != wanted.draw.luck:
                    self._journal.put(self.key(wanted, sampling), entry.model_dump(exclude_none=True))
                tokens = [Token(*each) for each in entry.tokens or []]
                spells_it = entry.tokens is not None and "".join(token.text for token in tokens) == entry.text
                finish: Finish = "length" if entry.truncated else "stop"
                completion = Completion(
                    entry.text, finish, tokens if spells_it else None, entry.expected, sampled_at=entry.sampled_at
                )
                is_older = entry.expected and not entry.expected_rule and _PAST_ONE_DIGIT.search(entry.text)
                return Kept(completion, entry.tokens is not None, bool(is_older))
        return None

    def put(self, wanted: Wanted, sampling: Sampling, completion: Completion) -> None:
        """Keep it, with its tokens if it is an answer. A failure is not kept, so that it is asked for again."""
        if completion.failure is None:
            entry = _Entry(
                text=completion.text,
                truncated=completion.truncated,
                expected=completion.expected,
                expected_rule=_EXPECTED_RULE if completion.expected else None,
                sampled_at=completion.sampled_at,
                tokens=[token[:2] for token in completion.tokens or []] if wanted.draw.is_answer else None,
                unsent=self._unsent(sampling) or None,
            )
            self._journal.put(self.key(wanted, sampling), entry.model_dump(exclude_none=True))

    def _unsent(self, sampling: Sampling) -> list[str]:
        return unsent_fields(sampling, self._endpoint.omits) if self._endpoint else []

    def _entry(self, key: str) -> _Entry | None:
        """None also for one that is damaged or too old."""
        if (stored := self._journal.get(key)) is None:
            return None
        try:
            entry = _Entry.model_validate(stored)
        except ValidationError:
            return None
        # Version 1 kept a server's failure as an empty answer.
        has_failed = self._endpoint is not None and not (entry.text or entry.truncated)
        return None if has_failed or (entry.sampled_at or "") < (self._since or "") else entry


class OddsJournal:
    """The odds of options, filed by model and prompt."""

    def __init__(self, path: Path | None, model: str) -> None:
        self._journal, self._model = Journal(path), model

    def key(self, messages: list[Message], options: Sequence[str]) -> str:
        """A hash of the model, the prompt and the options in their order."""
        return key_for(self._model, messages, options)

    def get(self, key: str, options: int) -> Odds | None:
        """None also for an entry that is damaged."""
        if (stored := self._journal.get(key)) is None:
            return None
        try:
            odds = _ODDS.validate_python(stored)
        except ValidationError:
            return None
        return odds if len(odds.logs) == options else None

    def put(self, key: str, odds: Odds | None) -> None:
        """None is not kept, so that it is asked for again."""
        if odds:
            self._journal.put(key, odds)
