"""Finding, reading and writing config files, each of which may extend others."""

import io
import logging
import re
from functools import cache
from pathlib import Path
from typing import Any

import httpx2
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.resolver import VersionedResolver

from rlmf.data.formats.text import read_text
from rlmf.runs import RENAMED_KEYS, RunFolder
from rlmf.support.errors import UserError, suggest
from rlmf.support.files import check_format

logger = logging.getLogger(__name__)

# A wheel carries the configs inside the package, and a checkout has them beside it.
_PACKAGE = Path(__file__).parent.parent
_BUNDLED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
SHORT_FOR = {"data": "source", "judge": "urls", "endpoint": "urls", "rater": "urls"}
"""A section that may be written as one bare value, and the key that the value stands for."""
_ENDPOINTS = ("judge", "endpoint", "evaluate.rater", "rewrite.endpoint")
_NAME_OWN_CODE = (
    *("train.reward_form", "train.z_form", "train.reward_funcs", "train.advantage"),
    *("readout", "evaluate.readouts", "judge.rule"),
)
CONFIG_FORMAT = 4
"""A file with no `format` is 1. Version 2 is YAML 1.2, and has the keys of `RENAMED_KEYS` under their new names.

Version 3 has `data.turns`, `name` and `python_path`. Version 4 has more keys, each of which is off where it is absent.
"""


class _FirstFormatResolver(VersionedResolver):
    """A config.yaml of version 1 was written as YAML 1.1, which leaves a text such as 09 or -.5 without quotes."""

    _NUMBER = re.compile(r"-?(0|[1-9]\d*|\d+\.\d*([eE][-+]?\d+)?|\d+[eE][-+]?\d+|\.inf|\.nan)")

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        is_text = str(tag).endswith((":int", ":float")) and not self._NUMBER.fullmatch(value)
        return self.DEFAULT_SCALAR_TAG if is_text else tag


def bundled_configs() -> dict[str, Path]:
    """The configs that come with the package, by name."""
    return {path.stem: path for path in sorted(_BUNDLED.glob("*.yaml"))}


def find(name: str, beside: Path = Path(), *, other_than: Path | None = None) -> Path:
    """The file of that name, or else the bundled config. `other_than` is the config that extends it."""
    bundled = bundled_configs()
    for path in (beside / name, beside / f"{name}.yaml" if other_than else None, bundled.get(name)):
        if path and path.is_file() and path.resolve() != other_than:
            return path
    raise UserError(f"'{name}' is neither a file nor a bundled config. {suggest(Path(name).stem, bundled)}")


def read_config(path: Path, extended_by: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Its values on top of those of the configs that it `extends`, which are looked for beside it first."""
    if path.resolve() in extended_by:
        raise UserError(f"{path} extends itself, by way of {extended_by[-1]}. Remove one 'extends'.")
    values = _migrated(path)
    parents, inherited = values.pop("extends", None) or [], dict[str, Any]()
    for parent in parents if isinstance(parents, list) else [parents]:
        found = find(str(parent), path.parent, other_than=path.resolve())
        inherited = _laid_over(inherited, read_config(found, (*extended_by, path.resolve())))
    # A variant that wrote into its parent's folder would collide with it.
    inherited.pop("out", None)
    inherited.pop("name", None)
    merged = _laid_over(inherited, values)
    if not values.get("python_path") and (folder := own_code_beside(path, merged)):
        merged["python_path"] = folder
    return merged


def own_code_beside(config: Path, values: dict[str, Any]) -> str | None:
    """The config's folder, if the module of a `module:function` lies there."""
    forms = [value_at(values, key) for key in _NAME_OWN_CODE]
    modules = re.findall(r"(\w+)[\w.]*:\w", str(forms))
    is_there = any((config.parent / name).exists() for module in modules for name in (module, f"{module}.py"))
    return str(config.parent.resolve()) if is_there else None


def is_set_by_the_user(key: str, name: str) -> bool:
    """In the config of that name itself, if it is not a bundled one."""
    path = find(name)
    return path.resolve().parent != _BUNDLED.resolve() and key in _migrated(path)


def parse_yaml(text: str, where: str, resolver: type[VersionedResolver] = VersionedResolver) -> Any:
    """Read YAML 1.2, where `12:30` is a text and `010` is ten. `where` names the text in an error."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver = resolver
    try:
        return yaml.load(text)
    except (YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from error


def config_text(values: dict[str, Any]) -> str:
    """YAML that states its format, with the keys in the order given."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = False, 2**31
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump({"format": CONFIG_FORMAT} | values, text)
    return text.getvalue()


def rename_keys(values: dict[str, Any]) -> None:
    """Give each key of the first release the name that it has now."""
    for old, new in RENAMED_KEYS.items():
        section, _, key = old.rpartition(".")
        if key in (held := _section(values, section)):
            held[new.rpartition(".")[2]] = held.pop(key)


def _migrated(path: Path) -> dict[str, Any]:
    text, run = read_text(path), RunFolder(path.parent)
    values = parse_yaml(text, str(path))
    if not isinstance(values, dict):
        raise UserError(f"{path} is not a config. It needs keys such as 'model:' and 'data:'.")
    check_format(values, CONFIG_FORMAT, str(path))
    if values.pop("format", None) is None and path == run.config and run.is_a_run:
        values = parse_yaml(text, str(path), _FirstFormatResolver)
    for old, new in RENAMED_KEYS.items():
        if None not in (value_at(values, old), value_at(values, new)):
            raise UserError(f"{path} sets both {old} and {new}, which are one setting. Remove {old}.")
    rename_keys(values)
    return dict(values)


def _laid_over(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = _merged(under, over)
    drop_inherited_keys(under, over, merged)
    return merged


def _merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        both: list[Any] = [under.get(key), value]
        if key in SHORT_FOR:
            both = [{SHORT_FOR[key]: each} if isinstance(each, str | list) else each for each in both]
        merged[key] = _merged(*both) if all(isinstance(each, dict) for each in both) else value
    return merged


def drop_inherited_keys(under: dict[str, Any], over: dict[str, Any], merged: dict[str, Any]) -> None:
    """An API key stays with the server that it was named for.

    Where `over` points an endpoint of `under` elsewhere, and names no key, `merged` is left with none.
    """
    for name in _ENDPOINTS:
        old, named, new = (_section(values, name) for values in (under, over, merged))
        was, now = _origins(old), _origins(new)
        if was and not (now and now <= was) and "api_key_env" not in named and new.pop("api_key_env", None):
            _say_so(name, ", ".join(sorted(was)))


def value_at(values: Any, path: str) -> Any:
    """What a key path such as `train.k` leads to, or None."""
    for key in path.split("."):
        values = values.get(key) if isinstance(values, dict) else None
    return values


def _section(values: dict[str, Any], path: str) -> dict[str, Any]:
    return section if isinstance(section := value_at(values, path), dict) else {}


def _origins(endpoint: dict[str, Any]) -> set[str]:
    urls = endpoint.get("urls") or []
    return {_origin(str(url).strip()) for url in (urls if isinstance(urls, list | tuple) else str(urls).split(","))}


def _origin(url: str) -> str:
    """As the client that sends the key reads it."""
    try:
        parts = httpx2.URL(url)
    except httpx2.InvalidURL:
        return "an invalid URL"
    return f"{parts.scheme}://{parts.netloc.decode()}"


@cache
def _say_so(name: str, origins: str) -> None:
    """Once, though a command may read its config several times."""
    logger.warning("The key of %s is not sent to another server. If that needs one, set %s.api_key_env.", origins, name)
