"""Which runs may be pooled: those that differ only in their seed. The others become systems of their own."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path, PurePosixPath
from typing import Any

from rlmf.core.systems import comes_before_rl
from rlmf.models.saved import identity, model_in
from rlmf.runs import RunFolder, StageRecord
from rlmf.support.errors import UserError

Recipe = dict[str, Any]
"""By key path, the settings that a system's answers rest on."""

# The same model is the same system, whichever questions it is asked.
_NO_DIFFERENCE = {"seed", "data.seed", "evaluate.data", "evaluate.split"}
# A fingerprint leaves these out, and a whole config holds them.
_NO_EFFECT = (
    "out",
    "python_path",
    "processes",
    "max_requests",
    "judge.urls",
    "judge.price",
    "endpoint.price",
    "evaluate.error_rate",
    "evaluate.baselines",
)
_LONGEST_VALUE, _MOST_KEYS_TOLD, _MOST_SOURCES = 40, 4, 8
_SECRET_IN_A_URL = re.compile(r"(?<=://)[^/@\s]*@|(?<=\S)\?\w[^\s=]*=\S*")


@dataclass(frozen=True)
class SystemFolder:
    """One system's folder of answers in a run."""

    run: RunFolder
    folder: str
    recorded: Mapping[str, StageRecord] = field(compare=False)
    """All the stages of the run."""

    @property
    def stages(self) -> list[StageRecord]:
        """Those that wrote its test answers, or else any of its answers."""
        depths = [
            (stage, len(parts))
            for stage in self.recorded.values()
            for output in stage.outputs
            if (parts := PurePosixPath(output).parts)[:2] == ("eval", self.folder)
        ]
        return next((found for depth in (3, 4, 2) if (found := [s for s, each in depths if each == depth])), [])

    @property
    def rules(self) -> int | None:
        """The version of the rules by which its answers were judged and graded."""
        return min((stage.rules for stage in self.stages), default=None)


def variants_of(role: str, sources: Sequence[SystemFolder]) -> tuple[dict[SystemFolder, str], list[str]]:
    """The system that each source's answers belong to, and a note if that is not one for all.

    Runs are compared in the settings that the answers rest on, from run.json or else config.yaml. So two that differ
    only in RL still share `sft`. Answers that an earlier release graded are not pooled with newer ones.
    """
    recipes = {source: recipe for source in sources if len(sources) > 1 and (recipe := _recipe(source))}
    firsts: list[SystemFolder] = []
    first_of = {}
    for source, recipe in recipes.items():
        first_of[source] = next((each for each in firsts if not _differences(recipes[each], recipe)), source)
        if first_of[source] == source:
            firsts.append(source)
    if len(firsts) < 2:
        return dict.fromkeys(sources, role), []
    distinct = [recipes[each] for each in firsts]
    keys = list(dict.fromkeys(key for a, b in combinations(distinct, 2) for key in _differences(a, b)))
    names = dict(zip(firsts, _names(role, distinct, keys), strict=True))
    told = "; ".join(
        f"{key} is " + " and ".join(f"{_shown(recipes[each].get(key))} in {each.run.path}" for each in firsts)
        for key in keys[:_MOST_KEYS_TOLD]
    )
    more = f", and {len(keys) - _MOST_KEYS_TOLD} more settings differ" if len(keys) > _MOST_KEYS_TOLD else ""
    note = f"Runs that differ in more than their seed are not pooled: {told}{more}."
    return {source: names[first_of[source]] if source in first_of else role for source in sources}, [note]


def _recipe(source: SystemFolder) -> Recipe:
    stages = source.stages
    if not stages:
        unused = _NO_EFFECT + (("train.", "select.") if comes_before_rl(source.folder) else ())
        return {key: value for key, value in source.run.settings().items() if not key.startswith(unused)}
    name = None if comes_before_rl(source.folder) else source.run.settings().get("name")
    merged: Recipe = {"name": name, "grading rules": source.rules}
    for key in dict.fromkeys(key for stage in stages for key in stage.fingerprint):
        values = sorted({repr(stage.fingerprint.get(key)): stage.fingerprint.get(key) for stage in stages}.items())
        merged[key] = values[0][1] if len(values) == 1 else [value for _, value in values]
    return _traced(source.run, merged, _MOST_SOURCES)


def _traced(run: RunFolder, fingerprint: Recipe, depth: int) -> Recipe:
    """A model that another run trained is described by how it was trained, and not by where it lies."""
    recipe = dict(fingerprint)
    if "data" in recipe:
        recipe |= {key: value for key, value in run.settings().items() if key.startswith("data.")}
        recipe.setdefault("data.seed", recipe.get("seed"))
    if depth and isinstance(lent := recipe.get("sft.from_run"), str):
        lenders = map(RunFolder, (Path(lent).expanduser(), run.path.parent / Path(lent).name))
        if lender := next((each for each in lenders if "sft" in each.recorded_stages()), None):
            del recipe["sft.from_run"]
            return _traced(lender, lender.recorded_stages()["sft"].fingerprint, depth - 1) | recipe
    trains = any(key.startswith(("sft.", "train.")) for key in recipe)
    if depth and not trains and (model := _weights_still_at(recipe)) and (maker := RunFolder.around(model.parent)):
        stage, *within = model.relative_to(maker.path).parts
        if made := maker.recorded_stages().get(stage):
            del recipe["model"], recipe["weights"]
            saved_as = {} if within == ["model"] else {"saved as": "/".join(within)}
            return _traced(maker, made.fingerprint, depth - 1) | recipe | saved_as
    return recipe


def _weights_still_at(recipe: Recipe) -> Path | None:
    if not (isinstance(recipe.get("model"), str) and "weights" in recipe):
        return None
    try:
        model = model_in(recipe["model"])
        return Path(model).resolve() if Path(model).is_dir() and identity(model) == recipe["weights"] else None
    except (UserError, OSError):
        return None


def _differences(a: Recipe, b: Recipe) -> list[str]:
    keys = [key for key in a | b if a.get(key) != b.get(key) and key not in _NO_DIFFERENCE]
    explained = set()
    if "weights" in a and "weights" not in keys:
        explained.add("model")
    elif "model" in keys or "weights" not in a.keys() & b.keys():
        explained.add("weights")
    of_the_data = {key for key in keys if key.startswith("data.")}
    if "data" in a and "data" not in keys:
        explained |= of_the_data
    # The digest is of the splits, which another seed cuts otherwise. The count before it stays the same.
    elif of_the_data or (a.get("data.seed") != b.get("data.seed") and _count(a) == _count(b)):
        explained.add("data")
    return sorted((key for key in keys if key not in explained), key=lambda key: key != "model")


def _count(recipe: Recipe) -> str:
    return str(recipe.get("data")).partition(",")[0]


def _names(role: str, recipes: Sequence[Recipe], keys: Sequence[str]) -> list[str]:
    """By their runs' names, or else by as few keys as tell them apart."""
    if len(set(names := [each.get("name") for each in recipes])) == len(recipes):
        return [f"{role} ({_shown(name)})" if name else role for name in names]
    labels: list[tuple[str, ...]] = [() for _ in recipes]
    for key in keys:
        longer = [(*label, f"{key}={_shown(each.get(key))}") for label, each in zip(labels, recipes, strict=True)]
        if len(set(longer)) > len(set(labels)):
            labels = longer
    if len(set(labels)) < len(labels):
        labels = [(*label, f"{keys[0]} {number}") for number, label in enumerate(labels, start=1)]
    rest = ", …" if len(labels[0]) < len(keys) else ""
    return [f"{role} ({', '.join(label)}{rest})" for label in labels]


def _shown(value: Any) -> str:
    if value is None:
        return "unset"
    text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
    # A report is passed around, as a run's own records are not.
    text = " ".join(_SECRET_IN_A_URL.sub("", text).split())
    half = _LONGEST_VALUE // 2
    return text if len(text) <= _LONGEST_VALUE else f"{text[: half - 1]}…{text[-half:]}"
