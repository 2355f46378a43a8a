"""What a command line points at: a config, a run folder, or a model to evaluate as it is."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlmf.models.profile import saved_profile
from rlmf.models.saved import is_ours, model_in
from rlmf.pipeline.config import TRAINING_SECTIONS, Config, load_config
from rlmf.pipeline.stages.train import trained_system
from rlmf.runs import RunFolder


def config_for(
    command: str, name: str | None, flags: Mapping[str, Any], assignments: Sequence[str], *, watching: bool = False
) -> Config:
    """`name` is CONFIG, if it was given. `flags` maps key paths to values, or to None where a flag is absent."""
    given = {key: value for key, value in flags.items() if value is not None}
    if name is None and command == "evaluate" and _is_a_run(given.get("out")) and "model" not in given:
        name = given["out"]
    if name and _is_a_run(name):
        name, given = str(Path(name, "config.yaml").expanduser()), {"out": name} | given
    if any(assignment.startswith("evaluate.max_questions=") for assignment in assignments):
        assignments = ["evaluate.whole_files=false", *assignments]
    if command == "select" and load_config(name or "demo", given, assignments).select is None:
        given["select"] = {}
    if command == "evaluate" and "endpoint.urls" in given:
        return _as_it_is(name or "audit", given, assignments)

    config = load_config(name or "demo", given, assignments)
    if config.evaluate and config.evaluate.data and not (config.sft or config.train or config.esma):
        return _as_it_is(name or "demo", given, assignments)
    if command != "evaluate" or watching:
        return config
    folder = config.folder
    record = folder.record()
    has_trained = record.is_lost and any((folder.path / section).is_dir() for section in TRAINING_SECTIONS)
    if not (has_trained or record.stages.keys() & {"drafts", *TRAINING_SECTIONS}):
        is_pointed_elsewhere = given.keys() & {"model", "data.source"}
        return _as_it_is(name or "audit", given, assignments) if is_pointed_elsewhere else config
    stored = load_config(str(folder.path / "config.yaml"))
    if "data.source" in given and _resolved(given["data.source"]) != _resolved(stored.data.sources):
        others = {"out": config.out, "data.source": stored.data.source, "evaluate.data": given["data.source"]}
        return load_config(name or "demo", given | others, assignments)
    return config


def to_store(config: Config, command: str) -> Config:
    """For config.yaml. A command that runs one stage leaves the record of the others as it was."""
    path = config.folder.config
    if not path.exists() or (command == "run" and config.trains):
        return config
    stored, begun = load_config(str(path)), config.folder.record().stages
    if not config.trains and begun.keys() & {"drafts", "sft", "train", "esma"}:
        # Another model is evaluated beside the run's own.
        return stored
    kept = [name for name in TRAINING_SECTIONS if name != command and name in begun]
    if config.trains and config.evaluate and config.evaluate.data:
        kept.append("evaluate")
    return config.model_copy(update={name: getattr(stored, name) for name in kept})


def _as_it_is(name: str, given: dict[str, Any], assignments: Sequence[str]) -> Config:
    """No training. The data is all for evaluation, and a model that we trained is used as it was saved."""
    flags = {"evaluate.data" if key == "data.source" else key: value for key, value in given.items()}
    untrained = [f"{section}=null" for section in TRAINING_SECTIONS]
    config = load_config(name, flags, [*untrained, *assignments])
    own: dict[str, Any] = {}
    if not (config.evaluate and config.evaluate.system):
        own["evaluate.system"] = _system_name(config)
    if not config.endpoint and is_ours(model := model_in(config.model)):
        own |= saved_profile(model).model_dump(include={"instruction", "sampling", "readout"})
    return load_config(name, own | flags, [*untrained, *assignments])


def _system_name(config: Config) -> str:
    path = Path(config.model).expanduser()
    if _is_a_run(config.model) and not config.endpoint:
        train = load_config(str(path / "config.yaml")).train
        stage = Path(model_in(config.model)).parent.name
        return trained_system(train) if train and stage == "train" else stage
    path = path.resolve() if path.exists() else path
    return (path.parent.name if path.name in ("model", "best") else path.name).lstrip(".-") or "model"


def _is_a_run(name: str | None) -> bool:
    return name is not None and RunFolder.at(name).is_a_run


def _resolved(sources: Sequence[str]) -> list[Path]:
    return [Path(source).expanduser().resolve() for source in sources]
