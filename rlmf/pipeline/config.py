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
from rlmf.data.settings import DataSettings
from rlmf.data.text import read_text
from rlmf.evaluation.settings import EvaluateSettings
from rlmf.models.profile import Profile, Readout, Sampling
from rlmf.training.settings import SftSettings, TrainSettings
from rlmf.transport.endpoint import Endpoint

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
    judge: Endpoint = Endpoint()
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


def load_config(name: str, flags: Mapping[str, str | None] = {}, assignments: Sequence[str] = ()) -> Config:
    """`flags` maps key paths to text, or to None for no change. `assignments` are `key.path=value`, in YAML."""
    path = _find(name)
    values = _parse(read_text(path), str(path))
    if not isinstance(values, dict):
        raise UserError(f"{path} is not a config. It needs keys such as 'model:' and 'data:'.")
    for key, text in flags.items():
        if text is not None:
            _assign(values, key, text)
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f"--set {assignment} has no value. Write it like --set train.learning_rate=1e-5.")
        _assign(values, key.strip(), _parse(text, f"--set {key}"))
    values.setdefault("out", _default_out(path, flags))
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise UserError(f"In the config {name}: {explain(error)}") from error


def _find(name: str) -> Path:
    bundled = bundled_configs()
    if Path(name).is_file():
        return Path(name)
    if name in bundled:
        return bundled[name]
    raise UserError(f"'{name}' is neither a file nor a bundled config. {suggest(Path(name).stem, bundled)}")


def _default_out(config: Path, flags: Mapping[str, str | None]) -> str:
    """Another model or file gets a folder of its own, so that trying one does not collide with the demo."""
    model, data = flags.get("model"), flags.get("data.source")
    return "runs/" + "-".join(filter(None, [config.stem, model and Path(model).name, data and Path(data).stem]))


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
