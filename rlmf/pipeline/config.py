"""A run's settings: a YAML file, with the command line's changes on top."""

import re
import sys
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from rlmf.core.prompt import FORMAT_INSTRUCTION
from rlmf.core.systems import SYSTEMS, Cost
from rlmf.data.settings import DataSettings
from rlmf.esma.settings import EsmaSettings
from rlmf.evaluation.settings import EvaluateSettings
from rlmf.judge.settings import JudgeSettings
from rlmf.models.engine import EngineSettings
from rlmf.models.profile import Example, PassageTemplate, Profile, Sampling
from rlmf.pipeline.config_files import (
    SHORT_FOR,
    config_text,
    drop_inherited_keys,
    find,
    own_code_beside,
    parse_yaml,
    read_config,
    rename_keys,
    value_at,
)
from rlmf.readouts.table import ReadoutName
from rlmf.rewriting.settings import RewriteSettings
from rlmf.runs import RunFolder
from rlmf.support.errors import UserError
from rlmf.support.files import validated
from rlmf.support.settings import Settings
from rlmf.training.settings import SelectSettings, SftSettings, TrainSettings
from rlmf.transport.endpoint import Endpoint

TRAINING_SECTIONS = ("select", "sft", "train", "esma")
FORMAT_KEYS = ("percentages", "inline_self_judgment")
PROFILE_KEYS = ("instruction", "system_prompt", "passage_template", "examples", *FORMAT_KEYS, "sampling", "readout")
SAMPLING_LIMIT, DRAFT_LIMIT = "sampling.max_tokens", "sft.drafts.max_tokens"
_BATCH_KEYS = ("train.per_device_train_batch_size", "train.gradient_accumulation_steps")
# What `auto` gives where the answers are of a few words.
_LEAST_LIMITS = {SAMPLING_LIMIT: 32, DRAFT_LIMIT: 12}


class Config(Settings):
    """Every setting of a run. A stage whose section is None is left out."""

    model: str = Field(min_length=1)
    """A Hub id, a model's or run's folder, or a hosted model's name.

    It needs a chat template. A PEFT adapter will do too.
    """
    name: str | None = Field(None, pattern=r"^\w[\w .+-]{0,59}$")
    """What reports call this run.

    A report on several runs calls its RL `rlmf (NAME)`, and pools only runs of one name. Of a model that is not
    trained, it is the system's name. It is not inherited.
    """
    python_path: str | None = None
    """Where your `module:function` lies, if not beside the config.

    The installed modules are searched first.
    """
    endpoint: Endpoint | None = None
    """The server of a hosted model."""
    max_requests: int | None = Field(None, ge=1)
    """A command's cap on requests to a hosted model and a chat judge.

    It counts their trials and retries. It does not cover an NLI judge, a rewriter, a rater that is not the judge, or
    the probes.
    """
    largest_model: float | None = Field(None, gt=0)
    """Warn of a model with more billions of parameters."""
    processes: int = Field(1, ge=1)
    """How many processes train, without `torchrun`."""
    engine: EngineSettings = EngineSettings()
    """What samples a local model outside RL."""
    out: str = Field(min_length=1)
    """The run folder, by default under `runs/`.

    That is named after `name`, or else after the config, --model and --data. It is not inherited.
    """
    seed: int = Field(0, ge=0, lt=2**31)
    """For splits, sampling and training."""
    data: DataSettings = DataSettings()
    """The [questions](data.md)."""
    judge: JudgeSettings = JudgeSettings()
    """The [judge](judge.md)."""
    instruction: str = FORMAT_INSTRUCTION
    """Explains the tag format to the model.

    It follows the system prompt wherever tags are asked for.
    """
    system_prompt: str | None = Field(None, pattern=r"\S")
    """Your own system prompt.

    Without one, a system prompt that all the training rows bring is kept with the model.
    """
    passage_template: PassageTemplate | None = None
    """The user's turn, holding `{passages}` and optionally `{question}`.

    It serves a question that has passages. Without `{question}`, the question follows it.
    """
    examples: tuple[Example, ...] | None = None
    """Turns shown before each question, to set the style."""
    percentages: bool | None = None
    """Write confidences as `85%`."""
    inline_self_judgment: bool | None = None
    """End each answer with its self-judgment.

    F_pred then stands in `<metascore>` tags, and there is no second prompt.
    """
    writes_tags: bool | None = None
    """Whether an untrained model is sent the `instruction`.

    By default it is under `sampled` and `expected`, and under `best` if there is no system prompt. A server that gives
    no log-probabilities is always sent it.
    """
    sampling: Sampling = Sampling()
    """How answers and samples are drawn, in every stage."""
    readout: ReadoutName = "sampled"
    """The [read-out](confidence.md), or your `module:function`."""
    select: SelectSettings | None = None
    """Chooses RL's questions, by how faithful the model rates its own answers."""
    sft: SftSettings | None = SftSettings()
    """Pre-SFT teaches the tag format. It also takes the fields of TRL's `SFTConfig`."""
    train: TrainSettings | None = TrainSettings()
    """RL, by [the method](method.md). It also takes the fields of TRL's `GRPOConfig`.

    Its sampling fields change the rollouts alone. `output_dir` and `eval_strategy` are refused.
    """
    evaluate: EvaluateSettings | None = EvaluateSettings()
    """[Evaluation](evaluation.md), for the report."""
    rewrite: RewriteSettings | None = None
    """[Puts confidence into words](rewriting.md). `{}` does so by template."""
    esma: EsmaSettings | None = None
    """[Trains a model to say whether it knows](probes.md), by evolution strategies."""
    _auto: tuple[str, ...] = ()
    _processes_in_the_file: int | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.endpoint and not self.endpoint.urls:
            raise ValueError("endpoint has no URL. Pass --base-url.")
        if self.endpoint and (self.trains or self.select):
            raise ValueError("a hosted model cannot be trained. To evaluate it, use `rlmf run audit`.")
        for baseline, section in {"sft": "sft", "grpo": "train"}.items():
            if baseline in self.baselines and getattr(self, section) is None:
                raise ValueError(f"the baseline {baseline} needs the {section} section, which is null. Drop one.")
        return self

    @property
    def baselines(self) -> list[str]:
        """Those of `evaluate`, each once."""
        return list(dict.fromkeys(self.evaluate.baselines)) if self.evaluate else []

    @property
    def rater(self) -> Endpoint | None:
        """The model that reads hedges. None leaves that to the hedge map, as where the judge is no chat model."""
        rater = self.evaluate and self.evaluate.rater
        if rater == "judge":
            return self.judge if self.judge.urls and self.judge.is_chat else None
        return rater if isinstance(rater, Endpoint) else None

    @property
    def trains(self) -> bool:
        """Whether any stage changes weights, a baseline's included."""
        has_a_trained_baseline = any(SYSTEMS[name].cost > Cost.UNTRAINED for name in self.baselines)
        return bool(self.sft or self.train or self.esma or has_a_trained_baseline)

    @property
    def folder(self) -> RunFolder:
        """The run folder at `out`, which need not exist yet."""
        return RunFolder.at(self.out)

    @property
    def profile(self) -> Profile:
        """The prompt, sampling and read-out, as they are saved with a model."""
        return Profile.model_validate(self.model_dump(include=set(PROFILE_KEYS), exclude_none=True))

    @property
    def auto(self) -> tuple[str, ...]:
        """The token limits that a pilot is still to size. Until then each holds the least that it can be."""
        return self._auto

    @property
    def processes_meant(self) -> int:
        """How many RL's batch was sized for: the file's, unless the command line changes the batch too."""
        return self._processes_in_the_file or self.processes

    @property
    def limits(self) -> dict[str, int]:
        """The token limits of answers and of drafts, by key path."""
        drafts = self.sft and self.sft.drafts.max_tokens
        return {SAMPLING_LIMIT: self.sampling.max_tokens, DRAFT_LIMIT: drafts or self.sampling.max_tokens}

    def find_own_code(self) -> None:
        """The folder comes last, so that no file in it hides a library."""
        if self.python_path and (folder := str(Path(self.python_path).expanduser().resolve())) not in sys.path:
            sys.path.append(folder)

    def with_limits(self, limits: Mapping[str, int]) -> "Config":
        """With these in place of each `auto`."""
        values = self.model_dump()
        for key in self.auto:
            _assign(values, key, limits[key])
        sized = Config.model_validate(values)
        sized._processes_in_the_file = self._processes_in_the_file
        return sized

    def as_yaml(self) -> str:
        """Every key, as config.yaml holds it. A limit that is still to be sized is written `auto`."""
        values = self.model_dump(mode="json")
        for key in self.auto:
            _assign(values, key, "auto")
        return config_text(values)


def load_config(name: str, flags: Mapping[str, Any] = {}, assignments: Sequence[str] = ()) -> Config:
    """`flags` maps key paths to values, or to None for no change. `assignments` are `key.path=value`, in YAML."""
    path = find(name)
    values = read_config(path)
    processes, batch = values.get("processes", 1), [value_at(values, key) for key in _BATCH_KEYS]
    apply_changes(values, flags, assignments)
    values.setdefault("out", f"runs/{values['name']}" if values.get("name") else _default_out(path, flags))
    values["python_path"] = values.get("python_path") or own_code_beside(path, values)
    auto = tuple(key for key in _LEAST_LIMITS if value_at(values, key) == "auto")
    for key in auto:
        _assign(values, key, _LEAST_LIMITS[key])
    config = validated(Config, values, f"In the config {name}: ")
    config._auto = auto
    has_the_same_batch = batch == [value_at(values, key) for key in _BATCH_KEYS]
    if has_the_same_batch and isinstance(processes, int) and processes != config.processes:
        config._processes_in_the_file = processes
    return config


def load_section(name: str, flags: Mapping[str, Any], assignments: Sequence[str]) -> Any:
    """One section's defaults with the command line's changes, for a command that takes no config."""
    values: dict[str, Any] = {name: {}}
    apply_changes(values, {f"{name}.{key}": value for key, value in flags.items()}, assignments)
    if others := values.keys() - {name}:
        raise UserError(f"This command takes only settings that begin with '{name}.', and not '{others.pop()}'.")
    return getattr(validated(Config, {"model": "unused", "out": "unused", "sft": None, "train": None} | values), name)


def apply_changes(values: dict[str, Any], flags: Mapping[str, Any], assignments: Sequence[str]) -> None:
    """Change `values` in place. Assignments win over flags, and no API key follows its section to another server."""
    changes = [(key, value) for key, value in flags.items() if value is not None] + list(map(_change, assignments))
    before, named = deepcopy(values), dict[str, Any]()
    for key, value in changes:
        _assign(values, key, deepcopy(value))
        rename_keys(values)
        _assign(named, key, deepcopy(value))
    drop_inherited_keys(before, named, values)


def _change(assignment: str) -> tuple[str, Any]:
    key, equals, text = assignment.partition("=")
    if not equals:
        raise UserError(f"--set {assignment} has no value. Write it like --set train.learning_rate=1e-5.")
    # Punctuation alone, such as a separator, would mean something else to YAML.
    is_text = text not in ("~", "[]", "{}", "''", '""') and not re.search(r"[\w'\"]", text)
    return key.strip(), text if is_text else parse_yaml(text, f"--set {key}")


def _default_out(config: Path, flags: Mapping[str, Any]) -> str:
    """Another model or file gets a folder of its own, so that trying one does not collide with the demo."""
    models = [Path(flags["model"]).name] if flags.get("model") else []
    data = [
        Path(source).stem.replace(":", "-") for source in flags.get("data.source") or flags.get("evaluate.data") or []
    ]
    return "runs/" + "-".join([config.stem, *models, *data])[:100]


def _assign(values: dict[str, Any], path: str, value: Any) -> None:
    *sections, key = path.split(".")
    for section in sections:
        current = values.get(section)
        if current is None:
            values[section] = {}
        elif not isinstance(current, dict):
            if section not in SHORT_FOR:
                raise UserError(f"Cannot set {path}, because {section} is a value and not a section.")
            values[section] = {SHORT_FOR[section]: current}
        values = values[section]
    values[key] = value
