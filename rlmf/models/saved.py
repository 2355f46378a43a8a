"""What can be told of a saved model without loading it."""

import hashlib
from pathlib import Path

from rlmf.models.profile import PROFILE_FILE, saved_profile
from rlmf.models.system import read_system
from rlmf.runs import RunFolder
from rlmf.support.errors import UserError

# From the most trained to the least.
_IN_A_RUN = ("train/best", "train/model", "sft/model", "esma/model")
_BLOCKS, _BLOCK_BYTES = 256, 16384


def is_a_run(folder: Path) -> bool:
    """Its models show it too, so that they outlast its run.json."""
    return (folder / "run.json").is_file() or any(is_ours(str(folder / place)) for place in _IN_A_RUN)


def most_trained_in(run: Path) -> Path | None:
    """The chosen checkpoint, or else the model of RL, pre-SFT or ESMA. None if it has none of them."""
    return next((run / place for place in _IN_A_RUN if (run / place).is_dir()), None)


def model_in(name: str) -> str:
    """For a run folder, the model that it would ship. Any other name stands."""
    run = Path(name).expanduser()
    if is_ours(str(run)) or not is_a_run(run):
        return str(run) if run.exists() else name
    if (model := most_trained_in(run)) is None:
        raise UserError(f"The run {name} holds no trained model yet. Finish it with `rlmf run`.")
    if model.parent.name == "sft" and _has_begun_rl(run):
        raise UserError(
            f"The RL stage of {name} has not finished, so it holds only the model from before RL. "
            f"Finish it with `rlmf run {name}`, or name {model} to use the pre-SFT model."
        )
    return str(model)


def start_in(name: str) -> str:
    """For a run folder, the model that its RL starts from. Any other name stands."""
    pre_sft = RunFolder.at(name).model("sft")
    return str(pre_sft) if is_ours(str(pre_sft)) else model_in(name)


def _has_begun_rl(run: Path) -> bool:
    return (run / "train").is_dir() or bool(RunFolder(run).recorded_stages().keys() & {"anchors", "train"})


def is_ours(model: str) -> bool:
    """Whether it was saved with the prompt and sampling that it is to be asked with."""
    return Path(model, PROFILE_FILE).is_file()


def states_its_confidence(model: str) -> bool:
    """Whether rlmf taught it the tags. An export may also be of a model that was only measured."""
    measured = read_system(Path(model, "system.json"))
    return is_ours(model) and (measured is None or measured.writes_tags)


def identity(name: str) -> str:
    """A Hub id itself, and for a folder a digest that holds when it is moved and changes when it is trained."""
    if not Path(name).is_dir():
        return name
    digest = hashlib.sha256()
    if base := saved_profile(name).base:
        digest.update(identity(str((Path(name) / base).resolve())).encode())
    for path in sorted(
        file for pattern in ("*.safetensors", "*model*.bin", "*.jinja") for file in Path(name).glob(pattern)
    ):
        # Training changes whole matrices, so evenly spaced blocks show it without reading gigabytes.
        size = path.stat().st_size
        with path.open("rb") as file:
            for start in range(0, size, max(_BLOCK_BYTES, size // _BLOCKS)):
                file.seek(start)
                digest.update(file.read(_BLOCK_BYTES))
    return digest.hexdigest()[:16]
