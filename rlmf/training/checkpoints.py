"""Checkpoints on disk. Trainer writes one in place, so only a file written afterwards shows that it is whole."""

import json
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from rlmf.judge.verdicts import FIRST_RULE
from rlmf.models.profile import Profile, saved_profile
from rlmf.models.saved import identity
from rlmf.support.files import read_versioned, remove, whole, write_json

MARK_FORMAT = 1
MARK = "whole.json"
ONLY_FOR_RESUMING = (
    *("optimizer*", "scheduler.pt", "scaler.pt", "rng_state*", "trainer_state.json", "training_args.bin"),
    *("global_step*", "latest", "zero_to_fp32.py", MARK),
)
STATE = "trainer_state.json"
_INDEX = "model.safetensors.index.json"
_OF_DEEPSPEED = ("latest", "global_step*", "zero_to_fp32.py")


class Mark(BaseModel):
    """A checkpoint's `whole.json`. Without `files` or `base`, the sizes or the base model go unchecked on resuming."""

    format: int = MARK_FORMAT
    processes: int = 1
    files: dict[str, int] = {}
    """The size of each, in bytes."""
    base: str | None = None
    """The identity of the weights that training began from, if they are in a folder."""
    judge_rule: int = FIRST_RULE
    """The rule by which RL made g."""


def step_of(checkpoint: Path) -> int:
    """The training step, from the folder's name."""
    return int(checkpoint.name.removeprefix("checkpoint-"))


def is_whole(checkpoint: Path) -> bool:
    """Whether its save came to an end. `damage_in` tells whether it is still sound."""
    return (checkpoint / MARK).is_file()


def whole_checkpoints(folder: Path) -> list[Path]:
    """The oldest first."""
    return list(filter(is_whole, all_in(folder)))


def weights_in(base: str) -> str | None:
    """Their identity, or None for a model that is in no folder: on the Hub, or made in memory."""
    return identity(base) if base and Path(base).is_dir() else None


def mark_whole(checkpoint: Path, processes: int, base: str | None, judge_rule: int = FIRST_RULE) -> None:
    """Note its files and their sizes, once every process has written its part. `base` is from `weights_in`."""
    mark = Mark(processes=processes, files=files_in(checkpoint), base=base, judge_rule=judge_rule)
    write_json(checkpoint / MARK, mark.model_dump())


def read_mark(checkpoint: Path) -> Mark:
    """The mark of a whole checkpoint. One of a newer format is refused."""
    return read_versioned(checkpoint / MARK, Mark, MARK_FORMAT)


def judge_rule_of(checkpoint: Path) -> int:
    """The rule that made its g, which resuming keeps. A checkpoint with no mark is from the time of the first."""
    return read_mark(checkpoint).judge_rule if is_whole(checkpoint) else FIRST_RULE


def processes_of(checkpoint: Path) -> int:
    """How many processes trained it. Each has random numbers of its own in it, so resuming takes as many."""
    return read_mark(checkpoint).processes


def files_in(checkpoint: Path) -> dict[str, int]:
    """With their sizes. The mark, the model card and hidden files are no part of what was trained."""
    files = (path for path in sorted(checkpoint.rglob("[!.]*")) if path.is_file())
    return {f.relative_to(checkpoint).as_posix(): f.stat().st_size for f in files if f.name not in (MARK, "README.md")}


def prune(folder: Path, keep: int | None) -> None:
    """Remove all but the last `keep` of the whole checkpoints, and those that they name as the best."""
    found = whole_checkpoints(folder)
    kept = found[-keep:] if keep else found
    for checkpoint in sorted(set(found) - {*kept, *map(best_up_to, kept)}):
        remove(checkpoint / MARK)
        remove(checkpoint)


def best_up_to(checkpoint: Path) -> Path:
    """The one with the least held-out loss until this one, or this one if nothing was held out."""
    with suppress(OSError, ValueError):
        if step := json.loads((checkpoint / STATE).read_bytes()).get("best_global_step"):
            return checkpoint.with_name(f"checkpoint-{step}")
    return checkpoint


def profile_for(checkpoint: Path, profile: Profile) -> Profile:
    """Systems are comparable only under one sampling and read-out, whatever the rollouts used."""
    return profile.model_copy(update={"base": saved_profile(checkpoint).base})


def save_as_model(checkpoint: Path, profile: Profile, name: str) -> None:
    """Copy its weights to a folder beside it, from where the path to an adapter's base still holds."""
    with whole(checkpoint.with_name(name)) as partial:
        shutil.copytree(checkpoint, partial, ignore=shutil.ignore_patterns(*ONLY_FOR_RESUMING))
        profile_for(checkpoint, profile).model_copy(update={"step": step_of(checkpoint)}).save(partial)


def all_in(folder: Path) -> list[Path]:
    """Whole or not, the oldest first."""
    named = (path for path in folder.glob("checkpoint-*") if path.name.removeprefix("checkpoint-").isdigit())
    return sorted(named, key=step_of)


def damage_in(checkpoint: Path, processes: int, *, for_resuming: bool = True) -> str | None:
    """The first fault, in words. `processes` stands in where no mark says how many trained it.

    A mark lists the files and their sizes. Where it lists none, a file is held to its own format alone.
    """

    def matters(name: str) -> bool:
        return for_resuming or name == STATE or not any(Path(name.split("/")[0]).match(p) for p in ONLY_FOR_RESUMING)

    if is_whole(checkpoint) and (fault := _fault_in(checkpoint / MARK)):
        return f"{MARK} {fault}"
    mark = read_mark(checkpoint) if is_whole(checkpoint) else None
    listed, found = mark.files if mark else {}, files_in(checkpoint)
    for name in filter(matters, [*listed, *found]):
        if name not in found:
            return f"{name} is missing"
        # A user may edit a JSON file, as for a base model that has moved.
        if not name.endswith(".json") and found[name] != listed.get(name, found[name]):
            return f"{name} has {found[name]} bytes, and was written with {listed[name]}"
        if fault := _fault_in(checkpoint / name):
            return f"{name} {fault}"
    needed = _needed(checkpoint, mark.processes if mark else processes)
    return next((f"{name} is missing" for name in needed if matters(name) and not any(checkpoint.glob(name))), None)


def _needed(checkpoint: Path, processes: int) -> Iterator[str]:
    """Patterns for what Trainer reads. It passes over most of them in silence if they are not there."""
    yield STATE
    yield from ["rng_state.pth"] if processes == 1 else (f"rng_state_{rank}.pth" for rank in range(processes))
    if any(any(checkpoint.glob(pattern)) for pattern in _OF_DEEPSPEED):
        yield from ("latest", "global_step*/*model_states.pt")
        yield from (f"global_step*/*pp_rank_{rank}_*optim_states.pt" for rank in range(processes))
    else:
        # FSDP has names of its own for the optimizer.
        yield from ("optimizer*" if any(checkpoint.glob("*_fsdp*")) else "optimizer.pt", "scheduler.pt")
    if any(checkpoint.glob("adapter_*")):
        yield from ("adapter_config.json", "adapter_model.*")
    elif any(checkpoint.glob("model-*.safetensors")) or (checkpoint / _INDEX).exists():
        yield _INDEX
        yield from json.loads((checkpoint / _INDEX).read_bytes())["weight_map"].values()
    elif not any(checkpoint.glob("pytorch_model*")):
        yield "model.safetensors"


def _fault_in(file: Path) -> str | None:
    try:
        if file.suffix == ".json":
            json.loads(file.read_bytes())
        elif file.suffix in (".pt", ".pth", ".bin"):
            # Torch writes a zip file, whose index is at its end.
            zipfile.ZipFile(file).close()
        elif file.suffix == ".safetensors":
            with safe_open(file, "pt") as weights:
                if not all(weights.get_tensor(name).isfinite().all() for name in weights.offset_keys()):
                    return "holds weights that are not finite"
    except (ValueError, zipfile.BadZipFile, SafetensorError):
        return "is cut short or damaged"
    return None if file.stat().st_size else "is empty"
