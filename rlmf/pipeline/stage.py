"""What a stage is, the plan that it adds itself to, and the run that it works in."""

import hashlib
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict

from rlmf.core.records import Question
from rlmf.core.systems import BASE
from rlmf.judge.settings import JudgeSettings
from rlmf.judge.verdicts import JudgeCost
from rlmf.metrics.findings import Findings
from rlmf.models.journal import Reuse
from rlmf.models.model import Missing, Model
from rlmf.models.profile import Profile, saved_profile
from rlmf.models.saved import identity, model_in
from rlmf.pipeline.batches import keys_that_only_cut_a_step
from rlmf.pipeline.config import FORMAT_KEYS, Config
from rlmf.runs import RULES, RunFolder, RunRecord, StageRecord, by_key_path
from rlmf.support.files import read_records
from rlmf.support.usage import Meter
from rlmf.transport.client import Client
from rlmf.transport.endpoint import Endpoint
from rlmf.transport.listing import served_model

if TYPE_CHECKING:
    from rlmf.report.page import Page

Splits = Mapping[str, Sequence[Question]]
Kind = TypeVar("Kind", bound="Stage")

PROMPT_KEYS = ("system_prompt", "passage_template", "examples")
GENERATION_KEYS = ("instruction", *PROMPT_KEYS, *FORMAT_KEYS, "sampling.")
JUDGE_KEYS = ("judge.prompt", "judge.grading")
_HOW_G_IS_MADE = ("judge.rule", "judge.hides_question")
"""Every stage that asks the judge rests on these."""
WENT_ON_AFTER, STEPS_IN_ALL = "train.went_on_after", "train.steps_in_all"
"""No settings, but what RL's fingerprint keeps of going on: after which steps, and how far past `max_steps`."""
GROWING_KEYS = ("data", "train.max_steps", "train.num_train_epochs", "train.max_questions", WENT_ON_AFTER, STEPS_IN_ALL)
"""Those with more of which a run goes on. The stages that own them say whether a change is more."""
# These change where and how visibly training runs, but not what it learns.
_NO_EFFECT = tuple(
    f"{section}.{key}"
    for section in ("sft", "train")
    for key in (
        *("logging_", "log_", "save_", "report_to", "run_name", "disable_tqdm", "use_cpu", "gradient_checkpointing"),
        *("activation_checkpointing", "dataloader_", "ddp_", "alarm", "vllm_server_", "vllm_group_port"),
        *("vllm_gpu_memory_utilization", "vllm_enable_sleep_mode"),
    )
)


@dataclass(frozen=True)
class Run:
    """What a stage is given to work with. `config` is the command's, which may differ from the stored one."""

    config: Config
    judge: JudgeSettings
    meter: Meter | None = None
    """Of a hosted model, whose stages run in the command's own process."""
    reuse: Reuse | None = None

    def __post_init__(self) -> None:
        if self.judge.rule:
            self.config.find_own_code()

    @property
    def folder(self) -> RunFolder:
        """The one at the config's `out`."""
        return self.config.folder

    def weights(self, stage: str) -> str:
        """The model that a stage made, or for `BASE` the config's."""
        return self.config.model if stage == BASE else str(self.folder.model(stage))

    def model(self, stage: str, profile: Profile | None = None) -> Model:
        """Under the given profile, or else its own."""
        return Model(
            self.weights(stage),
            profile or (self.config.profile if stage == BASE else saved_profile(self.weights(stage))),
            endpoint=self.config.endpoint,
            meter=self.meter,
            journal=self.folder.journal(stage),
            engine=self.config.engine,
            reuse=self.reuse,
        )

    def training_profile(self) -> Profile:
        """A model that is trained under one system prompt is served under it too."""
        return self.config.profile.keeping_system_prompt_of(self.questions("train"))

    def questions(self, split: str) -> list[Question]:
        """One of the run's own splits, as the data stage wrote it."""
        return list(read_records(self.folder.split(split), Question))


class Forecast(NamedTuple):
    """What a stage will cost, said before it runs."""

    pairs: int | None = None
    """The most that a stage asks the judge if each answer has one sentence."""
    note: str | None = None
    per: str = ""
    """What follows that count, where it is not for the whole stage."""


class Stage(BaseModel):
    """A kind of stage is a subclass, with `plan` and `run`, and a row in `stages.STAGES` or in `SYSTEMS`.

    Its fields reach the process that runs it as JSON, so they hold data and no functions.
    """

    model_config = ConfigDict(extra="forbid")

    name: str
    command: str | None
    """The command that runs it without the rest, or None for a stage that every command needs."""
    outputs: list[Path]
    """The first shows that it finished. All are removed when it starts over."""
    after: list[str] = ["data"]
    place: Literal["here", "alone", "ranks"] = "alone"
    """In the command's process, in one of its own, or in every process that trains."""
    pairs: int | None = None
    """The most that it asks the judge if each answer has one sentence. None where it needs no judge."""
    generations: int = 0
    """The most texts that it has a model write."""
    is_dispensable: bool = False
    """A run whose answers were graded under older rules does not gain it, and so stays as it was."""
    fingerprint: dict[str, Any] = {}
    moot: tuple[str, ...] = ()
    """The keys that cannot change its result, though its fingerprint or an older record may hold them."""
    free: tuple[str, ...] = ("readout",)
    """The keys whose change redoes it without --overwrite, because nothing is lost."""
    goes_on: bool = False
    """It adds to what it has made, so that stays though its settings have changed."""

    outlasts_more_data: ClassVar[bool] = False
    """What it made of the earlier questions stands when the run is given more."""
    uses_the_model: ClassVar[bool] = True
    """One that does not comes out the same whenever its fingerprint does, so redoing it outdates nothing."""
    is_recorded: ClassVar[bool] = True
    """One that is not runs every time."""
    asks_a_hosted_model: ClassVar[bool] = False
    """Where the config's is one."""

    @classmethod
    @abstractmethod
    def plan(cls, plan: "Plan") -> None:
        """Add as many as the config asks for."""

    @abstractmethod
    def run(self, run: Run) -> JudgeCost | None:
        """Do the work, and write the first of `outputs` last. Gives what the judge was asked, if anything."""

    def check(self, plan: "Plan", processes: int) -> Forecast:
        """Refuse what can be found wrong before any long work, and say what the work will cost."""
        return Forecast(self.pairs)

    def count_generations(self, plan: "Plan", processes: int) -> int:
        """For a dry run. A stage overrides it only if it cannot know `generations` when it is planned."""
        return self.generations

    def requests(self, run: Run) -> set[Missing]:
        """The samples that it has still to draw, for a model that charges for them."""
        return set()

    def answer_files(self) -> Mapping[Path, Sequence[Question]]:
        """For a stage that writes answers: what each of its files answers."""
        return {}

    def outdates(self, record: RunRecord, *, has_changed: bool) -> set[str]:
        """The recorded stages that must go when this one runs, though they do not rest on it."""
        return set()

    @classmethod
    def make_way(cls, plan: "Plan", outdated: Collection[str]) -> None:
        """Called for every kind, planned or not, before a command discards anything or replaces config.yaml."""

    def results(self, run: Run) -> Sequence["Findings | Page"]:
        """What the command prints at its end, also when the stage had finished before."""
        return []

    @property
    def makes_weights(self) -> bool:
        """Whether its result is a model."""
        return bool(self.outputs) and self.outputs[0].name == "model"

    def changes_since(self, entry: StageRecord) -> list[str]:
        """The keys of its fingerprint that differ from the recorded one, but for those that cannot matter."""
        was, wanted = entry.fingerprint, self.fingerprint
        # A record need not say which weights it began with.
        passed_over = {*self.moot, *({"weights"} - was.keys())}
        return [key for key in was | wanted if was.get(key) != wanted.get(key) and key not in passed_over]

    def record(self, folder: RunFolder, state: Literal["started", "finished"]) -> StageRecord:
        """Its entry in run.json, with paths from the run's folder so that the folder can be moved."""
        names = {path: path.relative_to(folder.path).as_posix() for path in self.outputs}
        return StageRecord(
            state=state,
            after=self.after,
            fingerprint=self.fingerprint,
            outputs=list(names.values()),
            lines={names[path]: len(questions) for path, questions in self.answer_files().items()},
            rules=RULES,
        )


class TrainingStage(Stage):
    """One that leaves a model in `NAME/model`, which is then evaluated as a system."""

    place: Literal["here", "alone", "ranks"] = "ranks"
    system: str
    hedges_in_words: ClassVar[bool] = False
    has_checkpoints: ClassVar[bool] = False
    """Among which `evaluate.checkpoints` can choose."""

    def count_checkpoints(self, plan: "Plan", processes: int) -> int:
        """How many of those it leaves."""
        return 0


class Outset(NamedTuple):
    """What a command has found out before it plans."""

    is_an_adapter: bool = False
    """The config's model is one, and is to be trained."""
    has_more_data: bool = False
    """The splits are the stored ones with rows added."""
    overwrites: bool = False
    is_a_dry_run: bool = False


class Plan:
    """Stages in the order in which they run. `splits` is empty where none needs the run's own data."""

    def __init__(self, config: Config, splits: Splits, judge: str, record: RunRecord, outset: Outset) -> None:
        self.outset = outset
        self.config, self.folder, self.splits, self.record, self._judge = config, config.folder, splits, record, judge
        self.stages: dict[str, Stage] = {}
        self._settings = by_key_path(config.model_dump(mode="json"))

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

    @property
    def keeps_its_questions(self) -> bool:
        """Whatever questions a recorded stage had are still in the splits that they were in."""
        stage, entry = self.stages.get("data"), self.record.stages.get("data")
        return bool(stage and entry and (stage.goes_on or not stage.changes_since(entry)))

    @property
    def trained(self) -> list[TrainingStage]:
        """The stages so far whose model is evaluated as a system."""
        return [stage for stage in self.stages.values() if isinstance(stage, TrainingStage)]

    def of(self, kind: type[Kind]) -> list[Kind]:
        """The stages so far of this class, or of a subclass."""
        return [stage for stage in self.stages.values() if isinstance(stage, kind)]

    def add(self, stage: Stage, keys: Sequence[str] = (), also: Mapping[str, Any] = {}) -> None:
        """Its fingerprint holds the settings that begin with `keys`, `also`, and those of the stages before it.

        So a change reaches all that rests on it. A key whose value is None counts as absent, which lets a new setting
        leave older runs finished.
        """
        fingerprint: dict[str, Any] = {"seed": self.config.seed}
        for earlier in stage.after:
            fingerprint |= self.stages[earlier].fingerprint
        if stage.uses_the_model:
            fingerprint |= {"model": self.config.model, "weights": self._weights, "judge": self._judge}
        keys = (*keys, *(() if stage.pairs is None else _HOW_G_IS_MADE))
        own = {k: v for k, v in self._settings.items() if k.startswith(keys) and not k.startswith(_NO_EFFECT)}
        stage.fingerprint = {key: value for key, value in (fingerprint | own | dict(also)).items() if value is not None}
        graded = (question for each in (*self.splits.values(), *stage.answer_files().values()) for question in each)
        if all(question.grading == "match" for question in graded):
            stage.moot += ("judge.grading",)
        if "readout" not in stage.fingerprint:
            # The first release put it in every fingerprint, though no weight depends on it.
            stage.moot += ("readout",)
        if stage.outlasts_more_data and self.keeps_its_questions:
            stage.moot += ("data",)
        elif stage.after and not stage.makes_weights:
            stage.free += GROWING_KEYS
        if entry := self.record.stages.get(stage.name):
            stage.moot += keys_that_only_cut_a_step(entry.fingerprint, stage.fingerprint, self.config.processes)
        self.stages[stage.name] = stage


def digest(groups: Iterable[Sequence[Question]]) -> str:
    """For a fingerprint: how many questions there are, and a hash of them in their order."""
    hashed, count = hashlib.sha256(), 0
    for questions in groups:
        count += len(questions)
        for question in questions:
            # The bundled facts' grading is no part of the digests that runs have stored.
            implied = {"grading"} if question.dataset == "facts" and question.grading == "match" else None
            hashed.update(question.model_dump_json(exclude_none=True, exclude=implied).encode())
    return f"{count} questions, hash {hashed.hexdigest()[:16]}"
