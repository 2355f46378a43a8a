"""The run folder: where things lie, and run.json, which says what has been done."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, unquote

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, field_validator

from rlmf.judge.verdicts import JudgeCost
from rlmf.pipeline.config import Config
from rlmf.support.errors import DamagedError, UserError
from rlmf.support.files import read_versioned, write_json

RUN_FORMAT = 1
RULES = 2
"""The version of the rules by which answers are drawn, judged and graded."""
_LIBRARIES = ("rlmf", "torch", "transformers", "trl", "peft")


class StageRecord(BaseModel):
    state: Literal["started", "finished"]
    after: list[str]
    fingerprint: dict[str, Any]
    """Every setting that the result depends on, by key path, so that a change can be named."""
    outputs: list[str]
    lines: dict[str, int] = {}
    """How many answers each of its files holds when whole."""
    rules: int = 1
    seconds: float | None = None
    judge_cost: JudgeCost | None = None

    @field_validator("after", mode="before")
    @classmethod
    def _one_or_several(cls, after: Any) -> Any:
        return [after] if isinstance(after, str) else after or []


class Redraw(BaseModel):
    """The last time that a hosted model's samples were all to be drawn anew."""

    since: str
    is_finished: bool = False


class RunRecord(BaseModel):
    format: int = RUN_FORMAT
    versions: dict[str, str] = {}
    seed: int | None = None
    stages: dict[str, StageRecord] = {}
    redraws: dict[str, Redraw] = {}
    """By the model's name."""
    is_lost: bool = Field(False, exclude=True)
    """The folder is a run's, and its run.json is damaged or gone."""


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def of(cls, config: Config) -> "RunFolder":
        return cls(Path(config.out).expanduser())

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def has_been_run(self) -> bool:
        """Whatever has become of its run.json."""
        return self.config.is_file() and any((self.path / name).is_dir() for name in (".samples", ".locks"))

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
        try:
            if path.exists():
                return read_versioned(path, RunRecord, RUN_FORMAT)
        except DamagedError:
            if not self.has_been_run:
                raise
        if self.has_been_run:
            return RunRecord(is_lost=True)
        if self.path.exists() and (self.path.is_file() or any(not p.name.startswith(".") for p in self.path.iterdir())):
            raise UserError(f"{self.path} is in use and is not a run folder. Name a new or empty one with --out.")
        return RunRecord()

    @contextmanager
    def updating(self, if_lost: RunRecord | None = None) -> Iterator[RunRecord]:
        """The record, to be changed. Stages that run side by side take turns."""
        with FileLock(self._lock_file("run.json")):
            if (record := self.record()).is_lost:
                record = if_lost or record
                if (self.path / "run.json").exists():
                    shutil.copyfile(self.path / "run.json", self.path / "run.json.damaged")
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

    @contextmanager
    def locked_but_for(self, held: Collection[str]) -> Iterator[None]:
        """Every lock that another command may hold."""
        ours = {self._lock_file(name) for name in (*held, "run.json")}
        with ExitStack() as stack:
            for path in sorted(set((self.path / ".locks").iterdir()) - ours):
                stack.enter_context(self.locked(unquote(path.name)))
            yield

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
