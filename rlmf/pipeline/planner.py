"""A stage, and the plan that stages are added to."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from rlmf.core.records import Question
from rlmf.judge.verdicts import JudgeCost
from rlmf.models.saved import identity, model_in
from rlmf.pipeline.config import Config
from rlmf.pipeline.folder import RULES, RunFolder, StageRecord
from rlmf.pipeline.job import Job
from rlmf.transport.client import Client
from rlmf.transport.endpoint import Endpoint
from rlmf.transport.listing import served_model

Splits = Mapping[str, Sequence[Question]]
Work = Callable[[Job], JudgeCost | None]
Place = Literal["here", "alone", "team"]
"""In the command's process, in one of its own, or in every process that trains."""

PROFILE = ("instruction", "sampling.", "readout")
JUDGING = ("judge.prompt", "judge.grading")
# These change where and how visibly training runs, but not what it learns.
_NO_EFFECT = (
    *("train.logging_", "train.log_", "train.save_", "train.report_to", "train.run_name", "train.disable_tqdm"),
    *("train.use_cpu", "train.gradient_checkpointing", "train.activation_checkpointing", "train.dataloader_"),
    *("train.ddp_", "train.alarm", "train.vllm_server_", "train.vllm_group_port", "train.vllm_gpu_memory_utilization"),
    "train.vllm_enable_sleep_mode",
)


@dataclass(frozen=True)
class Stage:
    name: str
    command: str
    """The command that runs it alone."""
    work: Work
    outputs: list[Path]
    """The first shows that it finished. All are removed when it starts over."""
    after: tuple[str, ...]
    fingerprint: dict[str, Any]
    place: Place
    pairs: int | None
    """The most that it asks the judge if each answer has one sentence. None where it needs no judge."""
    requests: Callable[[Job], set[str]] | None
    """The samples that it has still to draw, for a model that charges for them."""
    questions: Mapping[Path, Sequence[Question]]
    """For a stage that writes answers: what each of its files answers."""
    moot: tuple[str, ...]
    """The keys of the fingerprint that cannot change its result."""

    def record(self, folder: RunFolder, state: Literal["started", "finished"]) -> StageRecord:
        names = {path: path.relative_to(folder.path).as_posix() for path in self.outputs}
        return StageRecord(
            state=state,
            after=list(self.after),
            fingerprint=self.fingerprint,
            outputs=list(names.values()),
            lines={names[path]: len(questions) for path, questions in self.questions.items()},
            rules=RULES,
        )


class Plan:
    """Stages in the order in which they run."""

    def __init__(self, config: Config, folder: RunFolder, splits: Splits, judge: str) -> None:
        self.config, self.folder, self.splits, self._judge = config, folder, splits, judge
        self.stages: dict[str, Stage] = {}
        self._settings = dict(_flatten(config.model_dump(mode="json")))

    @cached_property
    def rater(self) -> dict[str, Any]:
        """For the fingerprint of a stage that reads hedges. A bare URL does not say which model is behind it."""
        own = self.config.evaluate and self.config.evaluate.rater
        name = own.model or served_model(Client(own), "evaluate.rater.model") if isinstance(own, Endpoint) else None
        return {"evaluate.rater": bool(self.config.rater) or None, "evaluate.rater.model": name}

    @cached_property
    def _weights(self) -> str | None:
        """A folder keeps its name when other weights are put in it."""
        is_a_folder = not self.config.endpoint and Path(self.config.model).expanduser().is_dir()
        return identity(model_in(self.config.model)) if is_a_folder else None

    def add(
        self,
        name: str,
        command: str,
        work: Work,
        outputs: list[Path],
        *,
        after: Sequence[str] = ("data",),
        keys: Sequence[str] = (),
        also: Mapping[str, Any] = {},
        place: Place = "alone",
        pairs: int | None = None,
        requests: Callable[[Job], set[str]] | None = None,
        questions: Mapping[Path, Sequence[Question]] = {},
    ) -> None:
        """The fingerprint holds the settings that begin with `keys`, `also`, and those of the stages before it.

        So a change reaches all that rests on it. A key whose value is None counts as absent, which lets a new setting
        leave older runs finished.
        """
        fingerprint: dict[str, Any] = {"seed": self.config.seed}
        for earlier in after:
            fingerprint |= self.stages[earlier].fingerprint
        if name != "data":
            fingerprint |= {"model": self.config.model, "weights": self._weights, "judge": self._judge}
        own = {k: v for k, v in self._settings.items() if k.startswith(tuple(keys)) and not k.startswith(_NO_EFFECT)}
        fingerprint = {key: value for key, value in (fingerprint | own | dict(also)).items() if value is not None}
        graded = (question for each in (*self.splits.values(), *questions.values()) for question in each)
        moot = ("judge.grading",) if all(question.grading == "match" for question in graded) else ()
        self.stages[name] = Stage(
            name, command, work, outputs, tuple(after), fingerprint, place, pairs, requests, questions, moot
        )


def digest(groups: Iterable[Sequence[Question]]) -> str:
    hashed, count = hashlib.sha256(), 0
    for questions in groups:
        count += len(questions)
        for question in questions:
            # The bundled facts' grading is no part of the digests that runs have stored.
            implied = {"grading"} if question.dataset == "facts" and question.grading == "match" else None
            hashed.update(question.model_dump_json(exclude_none=True, exclude=implied).encode())
    return f"{count} questions, hash {hashed.hexdigest()[:16]}"


def _flatten(values: dict[str, Any], prefix: str = "") -> list[tuple[str, Any]]:
    flat = []
    for key, value in values.items():
        flat += _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
    return flat
