"""Checkpoints on disk. Trainer writes one in place, so only a file written afterwards shows that it is whole."""

import shutil
from pathlib import Path

from pydantic import BaseModel

from rlmf.models.profile import Profile, saved_profile
from rlmf.models.saved import identity
from rlmf.support.files import read_versioned, remove, whole, write_json

MARK_FORMAT = 1
MARK = "whole.json"
ONLY_FOR_RESUMING = (
    *("optimizer*", "scheduler.pt", "scaler.pt", "rng_state*", "trainer_state.json", "training_args.bin"),
    *("global_step*", "latest", "zero_to_fp32.py", MARK),
)


class Mark(BaseModel):
    format: int = MARK_FORMAT
    processes: int = 1
    files: dict[str, int] = {}
    """The size of each, in bytes."""
    base: str | None = None
    """The identity of the weights that training began from, if they are in a folder."""


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def is_whole(checkpoint: Path) -> bool:
    return (checkpoint / MARK).is_file()


def whole_checkpoints(folder: Path) -> list[Path]:
    """The oldest first."""
    return list(filter(is_whole, all_in(folder)))


def weights_in(base: str) -> str | None:
    """Their identity, or None for a model that is in no folder: on the Hub, or made in memory."""
    return identity(base) if base and Path(base).is_dir() else None


def mark_whole(checkpoint: Path, processes: int, base: str | None) -> None:
    write_json(checkpoint / MARK, Mark(processes=processes, files=files_in(checkpoint), base=base).model_dump())


def read_mark(checkpoint: Path) -> Mark:
    return read_versioned(checkpoint / MARK, Mark, MARK_FORMAT)


def processes_of(checkpoint: Path) -> int:
    return read_mark(checkpoint).processes


def files_in(checkpoint: Path) -> dict[str, int]:
    """With their sizes. The mark, the model card and hidden files are no part of what was trained."""
    files = (path for path in sorted(checkpoint.rglob("[!.]*")) if path.is_file())
    return {f.relative_to(checkpoint).as_posix(): f.stat().st_size for f in files if f.name not in (MARK, "README.md")}


def prune(folder: Path, keep: int | None) -> None:
    """Remove all but the last `keep` of the whole checkpoints."""
    for checkpoint in whole_checkpoints(folder)[: -keep if keep else 0]:
        remove(checkpoint / MARK)
        remove(checkpoint)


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
