"""The run folder: where things lie, and run.json, which says what has been done."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from filelock import FileLock, Timeout
from pydantic import BaseModel

from rlmf.core.errors import UserError
from rlmf.core.files import read_versioned, write_json
from rlmf.judge.verdicts import JudgeCost

RUN_FORMAT = 1
_LIBRARIES = ("rlmf", "torch", "transformers", "trl", "peft")


class StageRecord(BaseModel):
    state: Literal["started", "finished"]
    after: str | None
    fingerprint: dict[str, Any]
    """Every setting that the result depends on, by key path, so that a change can be named."""
    outputs: list[str]
    seconds: float | None = None
    judge_cost: JudgeCost | None = None


class RunRecord(BaseModel):
    format: int = RUN_FORMAT
    versions: dict[str, str] = {}
    seed: int | None = None
    stages: dict[str, StageRecord] = {}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def split(self, name: str) -> Path:
        return self.path / "data" / f"{name}.jsonl"

    @property
    def drafts(self) -> Path:
        return self.path / "sft" / "drafts.jsonl"

    def answers(self, system: str, split: str, dataset: str) -> Path:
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
    def locked(self, stage: str) -> Iterator[None]:
        lock = FileLock(self._lock_file(stage))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise UserError(f"Another command is running {stage} in {self.path}. Wait, or use another --out.") from None
        try:
            yield
        finally:
            lock.release()

    def _lock_file(self, name: str) -> Path:
        locks = self.path / ".locks"
        try:
            locks.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(
                f"Cannot write in {self.path}: {error.strerror}. Name another folder with --out."
            ) from error
        return locks / name.replace(":", "-")
