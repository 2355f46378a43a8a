"""Finding and reading config files, each of which may extend others."""

import re
from pathlib import Path
from typing import Any

import yaml

from rlmf.data.formats.text import read_text
from rlmf.pipeline.keys import drop_inherited_keys
from rlmf.support.errors import UserError, suggest

# A wheel carries the configs inside the package, and a checkout has them beside it.
_PACKAGE = Path(__file__).parent.parent
_BUNDLED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
SHORT_FOR = {"data": "source", "judge": "urls", "endpoint": "urls", "rater": "urls"}
"""A section that may be written as one bare value, and the key that the value stands for."""


class _Loader(yaml.SafeLoader):
    """YAML 1.1 reads 1e-4 as text, and `no` as false. Nobody who writes a config means either."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [each for each in resolvers if not (each[0].endswith(":bool") and first in "yYnNoO")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^-?\d+\.?\d*[eE][-+]?\d+$"), list("-0123456789"))


def bundled_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_BUNDLED.glob("*.yaml"))}


def find(name: str, beside: Path = Path(), *, other_than: Path | None = None) -> Path:
    bundled = bundled_configs()
    for path in (beside / name, beside / f"{name}.yaml" if other_than else None, bundled.get(name)):
        if path and path.is_file() and path.resolve() != other_than:
            return path
    raise UserError(f"'{name}' is neither a file nor a bundled config. {suggest(Path(name).stem, bundled)}")


def read_config(path: Path, extended_by: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Its values on top of those of the configs that it `extends`, which are looked for beside it first."""
    if path.resolve() in extended_by:
        raise UserError(f"{path} extends itself, by way of {extended_by[-1]}. Remove one 'extends'.")
    values = parse_yaml(read_text(path), str(path))
    if not isinstance(values, dict):
        raise UserError(f"{path} is not a config. It needs keys such as 'model:' and 'data:'.")
    parents, inherited = values.pop("extends", None) or [], dict[str, Any]()
    for parent in parents if isinstance(parents, list) else [parents]:
        found = find(str(parent), path.parent, other_than=path.resolve())
        inherited = _laid_over(inherited, read_config(found, (*extended_by, path.resolve())))
    # A variant that wrote into its parent's folder would collide with it.
    inherited.pop("out", None)
    return _laid_over(inherited, values)


def parse_yaml(text: str, where: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from error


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
