"""The run folder: where things lie, and run.json, which says what has been done."""

import logging
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, unquote

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from rlmf.support.errors import DamagedError, UserError
from rlmf.support.files import read_versioned, write_json
from rlmf.support.usage import Usage

logger = logging.getLogger(__name__)

RUN_FORMAT = 1
RULES = 4
"""The version of the rules by which answers are drawn, judged and graded."""
RENAMED_KEYS = {"sft.epochs": "sft.num_train_epochs"}
"""Settings of the first release, and what they are called now. Fingerprints keep the first name."""
_LIBRARIES = ("rlmf", "torch", "transformers", "trl", "peft")


class StageRecord(BaseModel):
    """What run.json says of one stage. `after` names the stages that it rests on."""

    state: Literal["started", "finished"] = "finished"
    after: list[str] = []
    fingerprint: dict[str, Any] = {}
    """Every setting that the result depends on, by key path, so that a change can be named."""
    outputs: list[str] = []
    lines: dict[str, int] = {}
    """How many answers each of its files holds when whole."""
    rules: int = 1
    seconds: float | None = None
    judge_cost: dict[str, int | float] | None = None
    """The judge's own counts, as it names them."""

    @property
    def holds_weights(self) -> bool:
        """Those that it trained, which are dear to make again."""
        return bool(self.outputs) and self.outputs[0].endswith("/model")

    @property
    def is_evaluation(self) -> bool:
        """It writes answers, or what is fitted to them."""
        return bool(self.outputs) and self.outputs[0].startswith("eval/")


class Redraw(BaseModel):
    """The last time that a hosted model's samples were all to be drawn anew."""

    since: str
    is_finished: bool = False


class RunRecord(BaseModel):
    """run.json: what has been done in a run folder, with which libraries, and at what cost."""

    format: int = RUN_FORMAT
    versions: dict[str, str] = {}
    seed: int | None = None
    stages: dict[str, StageRecord] = {}
    """In the order in which they first ran."""
    redraws: dict[str, Redraw] = {}
    """By the model's name."""
    usage: dict[str, Usage] = {}
    """What hosted models (`model`) and chat judges (`judge`) have been sent, by all commands together."""
    is_lost: bool = Field(False, exclude=True)
    """The folder is a run's, and its run.json is damaged or gone."""


@dataclass(frozen=True)
class RunFolder:
    """The paths, locks and record of one run. Naming a path creates nothing."""

    path: Path

    @classmethod
    def at(cls, name: str | Path) -> "RunFolder":
        """The folder of that name, with `~` expanded."""
        return cls(Path(name).expanduser())

    @classmethod
    def around(cls, path: Path) -> "RunFolder | None":
        """The run that a file of answers or a model's folder lies in."""
        for run in map(cls, [path, *path.parents[:4]]):
            if run.record_file.is_file() or (run.config.is_file() and (run.path / "eval").is_dir()):
                return run
        return None

    @property
    def record_file(self) -> Path:
        """Where the `RunRecord` is kept."""
        return self.path / "run.json"

    @property
    def config(self) -> Path:
        """The file with every setting, by which the folder can stand for a config."""
        return self.path / "config.yaml"

    @property
    def has_been_run(self) -> bool:
        """Whatever has become of its run.json."""
        return self.config.is_file() and any((self.path / name).is_dir() for name in (".samples", ".locks"))

    @property
    def is_a_run(self) -> bool:
        """One whose config.yaml can be run again."""
        return self.has_been_run or (self.config.is_file() and self.record_file.is_file())

    def split(self, name: str) -> Path:
        """The questions of `train`, `validation` or `test`."""
        return self.path / "data" / f"{name}.jsonl"

    @property
    def drafts(self) -> Path:
        """The plain answers that the first round of pre-SFT learns from."""
        return self.path / "sft" / "drafts.jsonl"

    @property
    def own_answers(self) -> Path:
        """What the second round of pre-SFT learns from."""
        return self.path / "sft" / "answers.jsonl"

    @property
    def selected(self) -> Path:
        """The questions that data selection chose for RL."""
        return self.path / "select" / "questions.jsonl"

    @property
    def anchors(self) -> Path:
        """RL's questions, each with the samples drawn before RL that `train.anchor` judges against."""
        return self.path / "anchors.jsonl"

    def journal(self, name: str) -> Path:
        """No stage owns one, so what it holds serves again when settings change."""
        return self.path / ".samples" / f"{name}.jsonl"

    def order(self, stage: str) -> Path:
        """What a stage's own processes are to do. It is there only while they run."""
        return self.path / f".{_file_name(stage)}.order.json"

    def model(self, stage: str) -> Path:
        """What a training stage made: its best checkpoint if one was chosen, and otherwise its last."""
        best = self.path / stage / "best"
        return best if best.is_dir() else best.with_name("model")

    def evaluation(self, system: str) -> Path:
        """The folder with a system's answers and fits."""
        return self.path / "eval" / system

    def answers(self, system: str, split: str, dataset: str) -> Path:
        """`split` may also be a checkpoint's name."""
        folder = self.evaluation(system)
        return (folder if split == "test" else folder / split) / f"{quote(dataset, safe=' ')}.jsonl"

    def system(self, system: str) -> Path:
        """How it was asked. A run of the first release has none."""
        return self.evaluation(system) / "system.json"

    def calibration(self, system: str) -> Path:
        """A system's fits, and the read-out that was chosen for it."""
        return self.evaluation(system) / "calibration.json"

    def settings(self) -> dict[str, Any]:
        """config.yaml by key path, unchecked and without what is null. Empty where there is none to read."""
        try:
            stored = YAML(typ="safe", pure=True).load(self.config.read_bytes())
        except (OSError, YAMLError, ValueError, RecursionError):
            return {}
        return by_key_path(stored | {"format": None}) if isinstance(stored, dict) else {}

    def recorded_stages(self, if_damaged: str | None = None) -> dict[str, StageRecord]:
        """For a reader that can do without them: empty if run.json is gone or damaged. `if_damaged` ends a warning."""
        try:
            return read_versioned(self.record_file, RunRecord, RUN_FORMAT).stages
        except DamagedError:
            if if_damaged:
                logger.warning("%s is damaged, so %s.", self.record_file, if_damaged)
            return {}
        except OSError:
            return {}

    def record(self) -> RunRecord:
        """For a command that will write here. It refuses a folder that holds something else."""
        try:
            if self.record_file.exists():
                return read_versioned(self.record_file, RunRecord, RUN_FORMAT)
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
                if self.record_file.exists():
                    shutil.copyfile(self.record_file, self.path / "run.json.damaged")
            yield record
            record.versions = {name: version(name) for name in _LIBRARIES}
            write_json(self.record_file, record.model_dump(mode="json"))

    @contextmanager
    def locked(self, stage: str, *, wait: bool = False) -> Iterator[None]:
        """Hold a stage's lock. If another command has it, that is a UserError, unless this is to `wait`."""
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
        """Whether a command is running that stage now."""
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
        return locks / _file_name(name)


def _file_name(stage: str) -> str:
    return quote(stage.replace(":", "-"), safe=" ")[:200]


def by_key_path(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings as `section.key`, without those that are null, under the names that fingerprints use."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= by_key_path(value, f"{prefix}{key}.")
        elif value is not None:
            flat[f"{prefix}{key}"] = value
    first_names = {new: old for old, new in RENAMED_KEYS.items()}
    return {first_names.get(key, key): value for key, value in flat.items()}
