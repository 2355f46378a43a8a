"""What can be told of a saved model without loading it."""

import hashlib
from pathlib import Path

from rlmf.core.errors import UserError
from rlmf.models.profile import PROFILE_FILE, saved_profile

# From the most trained to the least.
_IN_A_RUN = ("train/best", "train/model", "sft/model", "esma/model")
_BLOCKS, _BLOCK_BYTES = 256, 16384


def model_in(name: str) -> str:
    """For a run folder, the model that it would ship. Any other name stands."""
    run = Path(name).expanduser()
    if not (run / "run.json").is_file():
        return str(run) if run.exists() else name
    for place in _IN_A_RUN:
        if (run / place).is_dir():
            return str(run / place)
    raise UserError(f"The run {name} holds no trained model yet. Finish it with `rlmf run`.")


def is_ours(model: str) -> bool:
    """Whether it was saved with the prompt and sampling that it is to be asked with."""
    return Path(model, PROFILE_FILE).is_file()


def our_model_in(name: str) -> str:
    if not is_ours(model := model_in(name)):
        raise UserError(f"{name} is neither a run folder nor a model that rlmf saved. Name one, such as runs/demo.")
    return model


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
