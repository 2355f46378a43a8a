"""A model under examination, wherever it runs: what it says, and the odds of what it might say."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import TypeAdapter, ValidationError

from rlmf.core.records import Message
from rlmf.models.engine import EngineSettings
from rlmf.models.engines.hosted import HostedEngine
from rlmf.models.hosted_odds import HostedOdds
from rlmf.models.model import Model
from rlmf.models.odds import Odds, OddsReader
from rlmf.support.journal import Journal, key_for
from rlmf.transport.client import Client
from rlmf.transport.endpoint import Endpoint

if TYPE_CHECKING:
    from rlmf.models.local_odds import LocalOdds

# vLLM would hold a second copy of the weights, beside the one whose logits are read.
ONE_COPY = EngineSettings(name="transformers")
_STORED = TypeAdapter(Odds)


class Subject:
    """With a `journals` folder, nothing is drawn or read twice."""

    def __init__(
        self,
        name: str,
        *,
        endpoint: Endpoint | None = None,
        engine: EngineSettings = ONE_COPY,
        journals: Path | None = None,
    ) -> None:
        self.policy = Model(name, endpoint=endpoint, engine=engine, journal=journals and journals / "samples.jsonl")
        self.name, self.identity, self.endpoint = self.policy.name, self.policy.identity, endpoint
        self._journal = Journal(journals and journals / "odds.jsonl")

    @cached_property
    def local(self) -> "LocalOdds":
        """Under transformers, this is the very model that the policy samples."""
        from rlmf.models.engines.transformers import TransformersEngine
        from rlmf.models.local_odds import LocalOdds

        engine = self.policy.engine
        engine = engine if isinstance(engine, TransformersEngine) else TransformersEngine(self.name)
        return LocalOdds(engine.model, engine.chat)

    @cached_property
    def reader(self) -> OddsReader:
        if self.endpoint is None:
            return self.local
        assert isinstance(self.policy.engine, HostedEngine)
        return HostedOdds(self.policy.engine, Client(self.endpoint))

    def check_it_gives_odds(self) -> None:
        """So that a hosted model is refused before any sample is paid for."""
        if self.endpoint:
            self.reader.read([], (), lambda _number, _odds: None)

    def odds(self, conversations: Sequence[list[Message]], options: Sequence[str]) -> list[Odds | None]:
        """None where a server refused the prompt, or listed none of the options."""
        keys = [key_for(self.identity, each, options) for each in conversations]
        found: dict[str, Odds | None] = {key: odds for key in keys if (odds := self._stored(key, len(options)))}
        wanted = list({key: each for key, each in zip(keys, conversations, strict=True) if key not in found}.items())

        def keep(number: int, odds: Odds | None) -> None:
            found[wanted[number][0]] = odds
            if odds:
                self._journal.put(wanted[number][0], odds)

        if wanted:
            self.reader.read([each for _, each in wanted], options, keep)
        return [found[key] for key in keys]

    def _stored(self, key: str, options: int) -> Odds | None:
        """A damaged entry is read again."""
        if (stored := self._journal.get(key)) is None:
            return None
        try:
            odds = _STORED.validate_python(stored)
        except ValidationError:
            return None
        return odds if len(odds.logs) == options else None
