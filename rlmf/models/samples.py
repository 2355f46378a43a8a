"""The samples that a model has drawn, by what was asked. What is kept here is not paid for again."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from rlmf.models.engine import Completion, Draw
from rlmf.models.profile import Sampling
from rlmf.support.journal import Journal, key_for

_COMPLETION = TypeAdapter(Completion)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


@dataclass(frozen=True)
class Reuse:
    """Which of a journal's samples may serve."""

    since: str | None = None
    """A hosted model may change under its name, so what was drawn before this time is passed over."""
    row_ids: Mapping[str, Collection[str | None]] = field(default_factory=dict)
    """The ids that each question has had. Version 1 of the journal has them in its keys."""


class Samples:
    def __init__(self, path: Path | None, model: str, since: str | None, *, is_hosted: bool) -> None:
        self._journal, self._model, self._since, self._is_hosted = Journal(path), model, since, is_hosted

    def key(self, draw: Draw, sampling: Sampling) -> str:
        return key_for(self._model, draw, sampling.model_dump())

    def get(self, draw: Draw, sampling: Sampling) -> Completion | None:
        """None also for an entry that is damaged or too old."""
        if (stored := self._journal.get(self.key(draw, sampling))) is None:
            return None
        try:
            completion = _COMPLETION.validate_python(stored)
        except ValidationError:
            return None
        # Version 1 kept a server's failure as an empty answer.
        has_failed = self._is_hosted and not (completion.text or completion.truncated)
        return None if has_failed or (completion.sampled_at or "") < (self._since or "") else completion

    def put(self, draw: Draw, sampling: Sampling, completion: Completion) -> None:
        if completion.failure is None:
            self._journal.put(self.key(draw, sampling), asdict(completion))
