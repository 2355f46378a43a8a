"""Write the tables of keys in docs/configuration.md, from the settings classes.

    python scripts/make_config_reference.py

A key's meaning is the first paragraph of the docstring below its field. It is read from the source here, and not by
pydantic, so that no command pays for it at start-up.
"""

import ast
import dataclasses
import inspect
import json
import re
import textwrap
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from trl import GRPOConfig

from rlmf.core.advantages import ADVANTAGES
from rlmf.core.rewards import FORMS
from rlmf.evaluation.baselines import BASELINES
from rlmf.evaluation.settings import EvaluateSettings
from rlmf.pipeline.config import Config
from rlmf.probes import settings as probes
from rlmf.readouts.table import BEST, READOUTS
from rlmf.training.config import CHOICES, PROMPT_FIELDS, RLMFConfig

PAGE = Path(__file__).parent.parent / "docs/configuration.md"
MARK = "<!-- scripts/make_config_reference.py writes the rest. -->"

_PROBES: dict[str, type[BaseModel]] = {
    "probe knows": probes.KnowsSettings,
    "probe choices": probes.ChoicesSettings,
    "probe p-true": probes.PTrueSettings,
    "probe p-ik": probes.PIkSettings,
}
# The fixed sets that a validator checks, and no type states.
_NAMED: dict[tuple[type, str], Iterable[str]] = {
    (Config, "readout"): (*READOUTS, BEST),
    (EvaluateSettings, "baselines"): BASELINES,
    (RLMFConfig, "reward_form"): FORMS,
    (RLMFConfig, "advantage"): ADVANTAGES,
}
_LONGEST_DEFAULT = 30
_TOP = "Top level"


@dataclasses.dataclass(frozen=True)
class Key:
    """One setting. `owner` is the class that explains it, and `section` the class of the keys below it, if any."""

    name: str
    owner: type
    default: Any
    meaning: str
    choices: tuple[Any, ...] = ()
    section: type[BaseModel] | None = None


def keys_of(settings: type[BaseModel]) -> list[Key]:
    """Those that a config may set. A key with no meaning is a ValueError."""
    keys = []
    for name, field in settings.model_fields.items():
        if field.exclude:
            continue
        owner = next((each for each in settings.__mro__ if name in _docstrings(each)), settings)
        meaning = _first_paragraph(_docstrings(owner).get(name) or field.description, owner, name)
        types = list(_types_in(field.annotation))
        choices = [value for each in types if get_origin(each) is Literal for value in get_args(each)]
        section = next((each for each in types if isinstance(each, type) and issubclass(each, BaseModel)), None)
        default = None if field.is_required() else field.default
        keys.append(Key(name, owner, default, meaning, tuple(_NAMED.get((owner, name), choices)), section))
    return keys


def method_keys(config: type[RLMFConfig] = RLMFConfig) -> list[Key]:
    """The trainer's own fields, each with the first sentence of its entry in `Args`, which `help` shows too."""
    entries = dict(re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", inspect.getdoc(config) or "", re.MULTILINE))
    of_trl = {field.name for field in dataclasses.fields(GRPOConfig)} - entries.keys()
    keys = []
    for field in dataclasses.fields(config):
        if (name := field.name) not in {*of_trl, "judge", *PROMPT_FIELDS}:
            meaning = re.split(r"(?<=\.) ", _first_paragraph(entries.get(name), config, name))[0]
            choices = _NAMED.get((config, name)) or CHOICES.get(name, ())
            keys.append(Key(name, config, field.default, meaning, tuple(choices)))
    return keys


class Reference:
    """Writes sections in turn. Keys that recur get rows the first time, and are referred to afterwards."""

    def __init__(self) -> None:
        self._first: dict[tuple[type, str], tuple[str, Key]] = {}
        self._sizes: dict[str, int] = {}

    def section(self, title: str, about: str, keys: list[Key]) -> str:
        """A heading, a line and a table, in Markdown. The keys of a nested section are written with dots."""
        own, references = self._without_repeats(title, keys)
        alike: dict[Any, list[str]] = {}
        for name, key, text in self._rows(title, own):
            # Keys that share a type's description, as the columns do, share a row.
            together = name if key.name in _docstrings(key.owner) else None
            alike.setdefault((together, _default(key), text), []).append(name)
        rows = [f"{_listed(names)} | {default} | {text}" for (_, default, text), names in alike.items()]
        table = "\n".join(["Key | Default | Meaning", "-|-|-", *rows]) if rows else ""
        return "\n\n".join(filter(None, [f"### {title}", " ".join([about, *references]).strip(), table]))

    def _rows(self, title: str, keys: list[Key], prefix: str = "") -> Iterator[tuple[str, Key, str]]:
        for key in keys:
            name, text = prefix + key.name, key.meaning
            if not all(f"`{each}`" in text for each in key.choices) and _shown(key.default) != _shown(key.choices):
                text = f"{text} Values: {_listed(key.choices)}."
            path = name if title == _TOP else f"{title}.{name}"
            own, references = self._without_repeats(path, keys_of(key.section)) if key.section else ([], [])
            yield name, key, " ".join([text, *references])
            yield from self._rows(title, own, f"{name}.")

    def _without_repeats(self, path: str, keys: list[Key]) -> tuple[list[Key], list[str]]:
        """The keys that need a row, and a sentence for each earlier section that has several of the others."""
        self._sizes[path] = len(keys)
        found_in: dict[str, list[Key]] = {}
        for key in keys:
            where, first = self._first.setdefault((key.owner, key.name), (path, key))
            if where != path and first.section is key.section:
                found_in.setdefault(where, []).append(key)
        references = []
        for where, repeats in found_in.items():
            if len(repeats) > 1:
                keys = [key for key in keys if key not in repeats]
                references.append(self._reference(where, repeats))
        return keys, references

    def _reference(self, where: str, keys: list[Key]) -> str:
        changed = {
            key.name: f"{key.name}: {_shown(key.default)}"
            for key in keys
            if key.default != self._first[key.owner, key.name][1].default
        }
        if len(keys) < self._sizes[where]:
            return f"It takes {_listed(changed.get(key.name, key.name) for key in keys)}, as in `{where}`."
        return f"It takes the keys of `{where}`{f', with {_listed(changed.values())}' if changed else ''}."


def page(written: str) -> str:
    """The page's own text up to `MARK`, and then the keys as they are now."""
    reference, keys = Reference(), keys_of(Config)
    # `examples` is a list of sections, and so a value.
    sections = [key for key in keys if key.section and key.name != "examples"]
    parts = [reference.section(_TOP, "", [key for key in keys if key not in sections])]
    for key in sections:
        assert key.section is not None
        about = key.meaning + (" It is off by default." if key.default is None else "")
        if key.name == "train":
            parts += [reference.section(key.name, about, keys_of(key.section) + method_keys()), _defaults_for_trl()]
        else:
            parts.append(reference.section(key.name, about, keys_of(key.section)))
    shared = keys_of(probes.ProbeSettings)
    parts.append(reference.section("probe", probes.ProbeSettings.__doc__ or "", shared))
    for title, settings in _PROBES.items():
        parts.append(reference.section(title, "", [key for key in keys_of(settings) if key not in shared]))
    return "\n\n".join([written.partition(MARK)[0] + MARK, *parts]) + "\n"


def _defaults_for_trl() -> str:
    theirs = {field.name: field.default for field in dataclasses.fields(GRPOConfig)}
    ours = {field.name: field.default for field in dataclasses.fields(RLMFConfig)}
    changed = [
        f"{name}={_shown(ours[name])}" for name in theirs if ours[name] not in (theirs[name], dataclasses.MISSING)
    ]
    return f"These defaults differ from TRL's: {_listed(changed)}."


@cache
def _docstrings(kind: type) -> dict[str, str]:
    """The string below each field that the class itself declares."""
    if not issubclass(kind, BaseModel) or kind is BaseModel:
        return {}
    definition = ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0]
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = text
    return found


def _first_paragraph(text: str | None, owner: type, name: str) -> str:
    if not text:
        raise ValueError(f"{owner.__name__}.{name} has no meaning. Give it a docstring.")
    return " ".join(text.partition("\n\n")[0].split())


def _types_in(annotation: Any) -> Iterator[Any]:
    """A mapping's values are no choices of the key."""
    yield annotation
    if get_origin(annotation) not in (dict, Literal):
        for argument in get_args(annotation):
            yield from _types_in(argument)


def _default(key: Key) -> str:
    if key.default in (None, (), {}):
        return ""
    shown = "{}" if isinstance(key.default, BaseModel) else _shown(key.default)
    return f"`{shown}`" if len(shown) <= _LONGEST_DEFAULT or key.choices else "built-in"


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str).replace('"', "")


def _listed(values: Iterable[Any]) -> str:
    return ", ".join(f"`{value}`" for value in values)


if __name__ == "__main__":
    PAGE.write_text(page(PAGE.read_text("utf-8")), "utf-8")
