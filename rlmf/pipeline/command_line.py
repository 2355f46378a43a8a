"""What a command line points at: a config, a run folder, or a model to evaluate as it is."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlmf.analysis.shipped import shipped_system
from rlmf.core.systems import BASE, can_ship
from rlmf.data.formats.text import read_text
from rlmf.models.profile import Profile, saved_profile
from rlmf.models.saved import is_ours, model_in
from rlmf.pipeline.config import FORMAT_KEYS, PROFILE_KEYS, TRAINING_SECTIONS, Config, apply_changes, load_config
from rlmf.pipeline.config_files import bundled_configs, find, is_set_by_the_user, read_config
from rlmf.pipeline.omissions import sending_what_is_assigned
from rlmf.pipeline.stage import PROMPT_KEYS
from rlmf.pipeline.stages.train import trained_system
from rlmf.readouts.table import BEST, STATED
from rlmf.runs import RunFolder
from rlmf.support.errors import UserError
from rlmf.support.own import is_own

logger = logging.getLogger(__name__)

_LIKE_A_PATH = re.compile(r"[^\s{}]*(/[^\s{}]*|\.(txt|md|prompt|j2|jinja))")
_OF_A_USERS_SYSTEM = {"model", "endpoint", "system_prompt", "instruction", "writes_tags", *FORMAT_KEYS}


def config_for(
    command: str, name: str | None, flags: Mapping[str, Any], assignments: Sequence[str], *, watching: bool = False
) -> Config:
    """`name` is CONFIG, if it was given. `flags` maps key paths to values, or to None where a flag is absent."""
    given = {key: value for key, value in flags.items() if value is not None}
    config = _config_for(command, name, given, assignments, watching=watching)
    if (system := given.get("evaluate.system")) and (config.sft or config.train):
        # A run that trains has several systems, so the name is the run's.
        given["name"] = given.pop("evaluate.system")
        config = _config_for(command, name, given, assignments, watching=watching)
    elif system and not can_ship(system):
        raise UserError(f"--name {system} is the name of a baseline. Take another.")
    config = sending_what_is_assigned(config, assignments)
    return _keeping_its_readout(_keeping_its_turns(_keeping_the_models_prompt(config)), name, assignments)


def text_or_file(value: str | None, flag: str) -> str | None:
    """A flag's text, or that of the file which it names. What looks like a path and is none is refused."""
    if value is None:
        return None
    if value and _is_a_file(value):
        value = read_text(Path(value).expanduser()).strip()
    elif _LIKE_A_PATH.fullmatch(value):
        raise UserError(f"{flag}: there is no file {value}. Name one, or give the text itself.")
    if not value.strip():
        raise UserError(f"{flag} is empty. Give a text or a file, or leave it out.")
    return value


def _config_for(
    command: str, name: str | None, given: dict[str, Any], assignments: Sequence[str], *, watching: bool
) -> Config:
    if name is None and command == "evaluate" and _is_a_run(given.get("out")) and "model" not in given:
        name = given["out"]
    if name and _is_a_run(name):
        name, given = str(Path(name, "config.yaml").expanduser()), {"out": name} | given
    if any(assignment.startswith("evaluate.max_questions=") for assignment in assignments):
        assignments = ["evaluate.whole_files=false", *assignments]
    if command == "select" and load_config(name or "demo", given, assignments).select is None:
        given["select"] = {}
    if command == "evaluate" and "endpoint.urls" in given:
        return _as_it_is(command, name or "audit", given, assignments)

    config = load_config(name or "demo", given, assignments)
    if config.evaluate and config.evaluate.data and not (config.sft or config.train or config.esma):
        return _as_it_is(command, name or "demo", given, assignments)
    if command != "evaluate" or watching:
        return config
    folder = config.folder
    record = folder.record()
    has_trained = record.is_lost and any((folder.path / section).is_dir() for section in TRAINING_SECTIONS)
    if not (has_trained or record.stages.keys() & {"drafts", *TRAINING_SECTIONS}):
        is_pointed_elsewhere = given.keys() & {"model", "data.source"}
        return _as_it_is(command, name or "audit", given, assignments) if is_pointed_elsewhere else config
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


def _as_it_is(command: str, name: str, given: dict[str, Any], assignments: Sequence[str]) -> Config:
    """No training. The data is all for evaluation, and a model that we trained is used as it was saved."""
    flags = {"evaluate.data" if key == "data.source" else key: value for key, value in given.items()}
    untrained = [f"{section}=null" for section in TRAINING_SECTIONS]
    config = load_config(name, flags, [*untrained, *assignments])
    if find(name).resolve() == bundled_configs()["audit"].resolve():
        name, flags = _audit_for(config, flags, assignments), flags | {"out": config.out}
    # A run's config.yaml already holds the saved settings, with the user's changes to them.
    is_stored = name == str(config.folder.config) and "model" not in given
    own = {} if config.endpoint or is_stored else _as_saved(config.model, as_shipped=command == "run")
    if config.evaluate and config.evaluate.system:
        own.pop("evaluate.system", None)
    elif _is_its_runs_base(config):
        own["evaluate.system"] = BASE
    elif config.name and can_ship(config.name):
        own["evaluate.system"] = config.name
    elif "evaluate.system" not in own:
        own["evaluate.system"] = _system_name(config)
    if "model" in own:
        flags |= {"out": config.out, "model": own["model"]}
        assignments = [each for each in assignments if not each.startswith("model=")]
    return load_config(name, own | flags, [*untrained, *assignments])


def _audit_for(config: Config, flags: Mapping[str, Any], assignments: Sequence[str]) -> str:
    """The bundled audit that suits. What is meant for our model or our facts must not reach a user's."""
    changed: dict[str, Any] = {}
    apply_changes(changed, flags, assignments)
    if changed.keys() & _OF_A_USERS_SYSTEM or config.readout in STATED or config.baselines:
        return "audit"
    return "audit-quick" if config.evaluate and config.evaluate.data == ["facts"] else "audit-small"


def _is_its_runs_base(config: Config) -> bool:
    """A run that trains nothing and names no system has measured its model, and keeps its fits, under that name."""
    stored = config.folder.settings()
    trains = any(key.partition(".")[0] in TRAINING_SECTIONS for key in stored)
    is_the_same = stored.get("model") == config.model and stored.get("evaluate.system", BASE) == BASE
    return is_the_same and not trains and config.folder.system(BASE).is_file()


def _as_saved(model: str, *, as_shipped: bool) -> dict[str, Any]:
    """The settings that ask a model of ours as it was measured.

    Of a run it is the most trained, or with `as_shipped` the system that its report ships.
    """
    folder = Path(model).expanduser()
    is_measured = (folder / "system.json").is_file() or (as_shipped and any(folder.glob("eval/*/system.json")))
    if is_measured and (shipped := shipped_system(folder)).is_recorded:
        measured, own = shipped.measured, {"model": shipped.model, "writes_tags": shipped.measured.writes_tags}
        own |= {"evaluate.system": shipped.name} if shipped.name else {}
        logger.info("%s ships %s.", model, shipped.name or shipped.model)
        return own | {"endpoint": measured.endpoint and measured.endpoint.model_dump()} | _settings_of(measured.profile)
    return _settings_of(saved_profile(model_in(model))) if is_ours(model_in(model)) else {}


def _settings_of(profile: Profile) -> dict[str, Any]:
    settings = profile.model_dump(include=set(PROFILE_KEYS), exclude=set() if profile.examples else {"examples"})
    if is_own(name := profile.readout):
        # The model may have come from someone else, so code that it names is imported only if its user names it too.
        logger.warning(
            "The model's read-out %s is code, and is not taken. If you trust it, pass --set readout=%s.", name, name
        )
        settings["readout"] = BEST
    return settings


def _keeping_its_readout(config: Config, name: str | None, assignments: Sequence[str]) -> Config:
    """The command that made a run of the first release resumes it, though the bundled configs now say `best`."""
    older = (each for each in config.folder.recorded_stages().values() if each.is_evaluation and each.rules == 1)
    earlier = next((each.fingerprint.get("readout") for each in older), None)
    if (
        not earlier
        or config.readout != BEST
        or any(each.partition("=")[0].strip() == "readout" for each in assignments)
    ):
        return config
    if name and is_set_by_the_user("readout", str(RunFolder.at(name).config) if _is_a_run(name) else name):
        return config
    logger.info("%s keeps its read-out, %s. To change that, pass --set readout=%s.", config.out, earlier, BEST)
    return config.model_copy(update={"readout": earlier})


def _keeping_the_models_prompt(config: Config) -> Config:
    """A model of ours is trained further under its own system prompt, template and examples, unless others are set."""
    if not (config.trains and is_ours(model := model_in(config.model))):
        return config
    saved, stored = saved_profile(model), config.folder.settings()
    # A run that began without them stays so.
    keys = [
        key for key in (*PROMPT_KEYS, *FORMAT_KEYS) if getattr(config, key) is None and (key in stored or not stored)
    ]
    return config.model_copy(update={key: getattr(saved, key) or None for key in keys})


def _keeping_its_turns(config: Config) -> Config:
    """A run that asked only the last turn of each chat keeps its questions. One from before `data.turns` did so."""
    folder = config.folder
    if config.data.turns or not folder.is_a_run:
        return config
    stored = read_config(folder.config).get("data")
    if isinstance(stored, dict) and "turns" in stored:
        took_the_last = stored["turns"] == "last"
    else:
        files = (*folder.path.glob("data/*.jsonl"), *folder.path.glob("eval/*/*.jsonl"))
        took_the_last = any(b'"role":"user"' in path.read_bytes() for path in files)
    if not took_the_last:
        return config
    logger.info("%s keeps asking the last turn of each chat. To change that, pass --set data.turns=every.", config.out)
    return config.model_copy(update={"data": config.data.model_copy(update={"turns": "last"})})


def _system_name(config: Config) -> str:
    path = Path(config.model).expanduser()
    if _is_a_run(config.model) and not config.endpoint:
        train = load_config(str(path / "config.yaml")).train
        stage = Path(model_in(config.model)).parent.name
        return trained_system(train) if train and stage == "train" else stage
    path = path.resolve() if path.exists() else path
    return (path.parent.name if path.name in ("model", "best") else path.name).lstrip(".-") or "model"


def _is_a_file(name: str) -> bool:
    """A pipe counts. A text may be too long for a path, or begin with a tilde."""
    try:
        return (path := Path(name).expanduser()).exists() and not path.is_dir()
    except (OSError, RuntimeError):
        return False


def _is_a_run(name: str | None) -> bool:
    return name is not None and RunFolder.at(name).is_a_run


def _resolved(sources: Sequence[str]) -> list[Path]:
    return [Path(source).expanduser().resolve() for source in sources]
