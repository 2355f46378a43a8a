"""What is wrong with the files of a checkpoint."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path

from safetensors import SafetensorError, safe_open

from rlmf.training.checkpoints import MARK, ONLY_FOR_RESUMING, files_in, is_whole, read_mark

STATE = "trainer_state.json"
_INDEX = "model.safetensors.index.json"
_OF_DEEPSPEED = ("latest", "global_step*", "zero_to_fp32.py")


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
