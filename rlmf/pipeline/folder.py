"""The run folder: where things lie, and run.json, which says what has been done."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from filelock import FileLock, Timeout
from pydantic import BaseModel, field_validator

from rlmf.core.errors import UserError
from rlmf.core.files import read_versioned, write_json
from rlmf.judge.verdicts import JudgeCost
from rlmf.pipeline.config import Config

RUN_FORMAT = 1
_LIBRARIES = ("rlmf", "torch", "transformers", "trl", "peft")


class StageRecord(BaseModel):
    state: Literal["started", "finished"]
    after: list[str]
    fingerprint: dict[str, Any]
    """Every setting that the result depends on, by key path, so that a change can be named."""
    outputs: list[str]
    seconds: float | None = None
    judge_cost: JudgeCost | None = None

    @field_validator("after", mode="before")
    @classmethod
    def _one_or_several(cls, after: Any) -> Any:
        return [after] if isinstance(after, str) else after or []


class RunRecord(BaseModel):
    format: int = RUN_FORMAT
    versions: dict[str, str] = {}
    seed: int | None = None
    stages: dict[str, StageRecord] = {}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def of(cls, config: Config) -> "RunFolder":
        return cls(Path(config.out).expanduser())

    def split(self, name: str) -> Path:
        return self.path / "data" / f"{name}.jsonl"

    @property
    def drafts(self) -> Path:
        return self.path / "sft" / "drafts.jsonl"

    @property
    def selected(self) -> Path:
        return self.path / "select" / "questions.jsonl"

    @property
    def anchors(self) -> Path:
        return self.path / "anchors.jsonl"

    def journal(self, name: str) -> Path:
        """No stage owns one, so what it holds serves again when settings change."""
        return self.path / ".samples" / f"{name}.jsonl"

    def model(self, stage: str) -> Path:
        """What a training stage made: its best checkpoint if one was chosen, and otherwise its last."""
        best = self.path / stage / "best"
        return best if best.is_dir() else best.with_name("model")

    def answers(self, system: str, split: str, dataset: str) -> Path:
        """`split` may also be a checkpoint's name."""
        folder = self.path / "eval" / system
        return (folder if split == "test" else folder / split) / f"{quote(dataset, safe=' ')}.jsonl"

    def record(self) -> RunRecord:
        path = self.path / "run.json"
        if path.exists():
            return read_versioned(path, RunRecord, RUN_FORMAT)
        if self.path.exists() and (self.path.is_file() or any(not p.name.startswith(".") for p in self.path.iterdir())):
            raise UserError(f"{self.path} is in use and is not a run folder. Name a new or empty one with --out.")
        return RunRecord()

    @contextmanager
    def updating(self) -> Iterator[RunRecord]:
        """The record, to be changed. Stages that run side by side take turns."""
        with FileLock(self._lock_file("run.json")):
            record = self.record()
            yield record
            record.versions = {name: version(name) for name in _LIBRARIES}
            write_json(self.path / "run.json", record.model_dump(mode="json"))

    @contextmanager
    def locked(self, stage: str, *, wait: bool = False) -> Iterator[None]:
        lock = FileLock(self._lock_file(stage))
        try:
            # `is_locked` holds it for a moment.
            lock.acquire(timeout=-1 if wait else 0.5)
        except Timeout:
            raise UserError(f"Another command is running {stage} in {self.path}. Wait, or use another --out.") from None
        try:
            yield
        finally:
            lock.release()

    def is_locked(self, stage: str) -> bool:
        try:
            with FileLock(self._lock_file(stage)).acquire(blocking=False):
                return False
        except Timeout:
            return True

    def _lock_file(self, name: str) -> Path:
        locks = self.path / ".locks"
        try:
            locks.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(
                f"Cannot write in {self.path}: {error.strerror}. Name another folder with --out."
            ) from error
        return locks / quote(name.replace(":", "-"), safe=" ")[:200]
