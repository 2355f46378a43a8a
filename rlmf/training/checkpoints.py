"""Checkpoints on disk. Trainer writes one in place, so only a file written afterwards shows that it is whole."""

import shutil
from pathlib import Path

from pydantic import BaseModel

from rlmf.core.files import read_versioned, remove, whole, write_json
from rlmf.models.profile import Profile, saved_profile

MARK_FORMAT = 1
_MARK = "whole.json"
_ONLY_FOR_RESUMING = (
    *("optimizer*", "scheduler.pt", "scaler.pt", "rng_state*", "trainer_state.json", "training_args.bin"),
    *("global_step*", "latest", "zero_to_fp32.py", _MARK),
)


class Mark(BaseModel):
    format: int = MARK_FORMAT
    processes: int = 1


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def is_whole(checkpoint: Path) -> bool:
    return (checkpoint / _MARK).is_file()


def whole_checkpoints(folder: Path) -> list[Path]:
    """The oldest first."""
    return sorted(filter(is_whole, _all_in(folder)), key=step_of)


def mark_whole(checkpoint: Path, processes: int) -> None:
    write_json(checkpoint / _MARK, Mark(processes=processes).model_dump())


def processes_of(checkpoint: Path) -> int:
    return read_versioned(checkpoint / _MARK, Mark, MARK_FORMAT).processes


def prune(folder: Path, keep: int | None = None) -> None:
    """Remove the checkpoints that are not whole, and all but the last `keep` of the others."""
    kept = whole_checkpoints(folder)[-(keep or 0) :]
    for checkpoint in _all_in(folder):
        if checkpoint not in kept:
            remove(checkpoint / _MARK)
            remove(checkpoint)


def profile_for(checkpoint: Path, profile: Profile) -> Profile:
    """Systems are comparable only under one sampling and read-out, whatever the rollouts used."""
    return profile.model_copy(update={"base": saved_profile(checkpoint).base})


def save_as_model(checkpoint: Path, profile: Profile, name: str) -> None:
    """Copy its weights to a folder beside it, from where the path to an adapter's base still holds."""
    with whole(checkpoint.with_name(name)) as partial:
        shutil.copytree(checkpoint, partial, ignore=shutil.ignore_patterns(*_ONLY_FOR_RESUMING))
        profile_for(checkpoint, profile).model_copy(update={"step": step_of(checkpoint)}).save(partial)


def _all_in(folder: Path) -> list[Path]:
    return [path for path in folder.glob("checkpoint-*") if path.name.removeprefix("checkpoint-").isdigit()]
