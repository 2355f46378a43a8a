"""A run's settings: a YAML file, with the command line's changes on top."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field, ValidationError

from rlmf.core.errors import UserError, suggest
from rlmf.core.files import explain
from rlmf.core.prompt import FORMAT_INSTRUCTION
from rlmf.core.settings import Settings
from rlmf.data.formats.text import read_text
from rlmf.data.settings import DataSettings
from rlmf.evaluation.settings import EvaluateSettings
from rlmf.judge.settings import JudgeSettings
from rlmf.models.profile import Profile, Readout, Sampling
from rlmf.training.settings import SftSettings, TrainSettings

# A wheel carries the configs inside the package, and a checkout has them beside it.
_PACKAGE = Path(__file__).parent.parent
_BUNDLED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
# A section that may be written as one bare value, and the key that the value stands for.
_SHORT_FOR = {"data": "source", "judge": "urls"}


class Config(Settings):
    model: str = Field(min_length=1)
    out: str = Field(min_length=1)
    seed: int = Field(0, ge=0, lt=2**31)
    data: DataSettings = DataSettings()
    judge: JudgeSettings = JudgeSettings()
    instruction: str = FORMAT_INSTRUCTION
    sampling: Sampling = Sampling()
    readout: Readout = "sampled"
    sft: SftSettings | None = SftSettings()
    train: TrainSettings | None = TrainSettings()
    evaluate: EvaluateSettings | None = EvaluateSettings()

    @property
    def profile(self) -> Profile:
        return Profile(instruction=self.instruction, sampling=self.sampling, readout=self.readout)

    def as_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


class _Loader(yaml.SafeLoader):
    """YAML 1.1 reads 1e-4 as text, and `no` as false. Nobody who writes a config means either."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [each for each in resolvers if not (each[0].endswith(":bool") and first in "yYnNoO")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^-?\d+\.?\d*[eE][-+]?\d+$"), list("-0123456789"))


def bundled_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_BUNDLED.glob("*.yaml"))}


def load_config(name: str, flags: Mapping[str, Any] = {}, assignments: Sequence[str] = ()) -> Config:
    """`flags` maps key paths to values, or to None for no change. `assignments` are `key.path=value`, in YAML."""
    path = _find(name)
    values = _parse(read_text(path), str(path))
    if not isinstance(values, dict):
        raise UserError(f"{path} is not a config. It needs keys such as 'model:' and 'data:'.")
    _change(values, flags, assignments)
    values.setdefault("out", _default_out(path, flags))
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise UserError(f"In the config {name}: {explain(error)}") from error


def load_section(name: str, flags: Mapping[str, Any], assignments: Sequence[str]) -> Any:
    """One section's defaults with the command line's changes, for a command that takes no config."""
    values: dict[str, Any] = {name: {}}
    _change(values, {f"{name}.{key}": value for key, value in flags.items()}, assignments)
    if others := values.keys() - {name}:
        raise UserError(f"This command takes only settings that begin with '{name}.', and not '{others.pop()}'.")
    try:
        return getattr(Config.model_validate(values | {"model": "unused", "out": "unused"}), name)
    except ValidationError as error:
        raise UserError(explain(error)) from error


def _change(values: dict[str, Any], flags: Mapping[str, Any], assignments: Sequence[str]) -> None:
    for key, value in flags.items():
        if value is not None:
            _assign(values, key, value)
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f"--set {assignment} has no value. Write it like --set train.learning_rate=1e-5.")
        # Punctuation alone, such as a separator, would mean something else to YAML.
        is_text = text not in ("~", "[]", "{}", "''", '""') and not re.search(r"[\w'\"]", text)
        _assign(values, key.strip(), text if is_text else _parse(text, f"--set {key}"))


def _find(name: str) -> Path:
    bundled = bundled_configs()
    if Path(name).is_file():
        return Path(name)
    if name in bundled:
        return bundled[name]
    raise UserError(f"'{name}' is neither a file nor a bundled config. {suggest(Path(name).stem, bundled)}")


def _default_out(config: Path, flags: Mapping[str, Any]) -> str:
    """Another model or file gets a folder of its own, so that trying one does not collide with the demo."""
    models = [Path(flags["model"]).name] if flags.get("model") else []
    data = [Path(source).stem.replace(":", "-") for source in flags.get("data.source") or []]
    return "runs/" + "-".join([config.stem, *models, *data])[:100]


def _parse(text: str, where: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from error


def _assign(values: dict[str, Any], path: str, value: Any) -> None:
    *sections, key = path.split(".")
    for section in sections:
        current = values.get(section)
        if current is None:
            values[section] = {}
        elif not isinstance(current, dict):
            if section not in _SHORT_FOR:
                raise UserError(f"Cannot set {path}, because {section} is a value and not a section.")
            values[section] = {_SHORT_FOR[section]: current}
        values = values[section]
    values[key] = value
