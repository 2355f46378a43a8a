"""θ and the rewards so far, in one file. Noise and questions follow from the seed, so nothing else is needed."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from rlmf.esma.search import Weights
from rlmf.support.errors import UserError, first_line
from rlmf.support.files import check_format, whole

CHECKPOINT_FORMAT = 1


@dataclass(frozen=True)
class Iteration:
    reward: float
    """The mean over the population."""
    spread: float
    seconds: float


def save_checkpoint(path: Path, weights: Weights, history: Sequence[Iteration], base: str | None) -> None:
    state = {"format": CHECKPOINT_FORMAT, "history": list(map(asdict, history)), "base": base}
    with whole(path) as partial:
        save_file(weights.centre, partial, metadata={"rlmf": json.dumps(state)})


def resume(path: Path, weights: Weights, base: str | None) -> list[Iteration]:
    """Put the checkpoint's θ in place, if there is one, and give the iterations that led to it."""
    if not path.exists():
        return []
    try:
        with safe_open(path, "pt") as file:
            state = json.loads(file.metadata()["rlmf"])
            check_format(state, CHECKPOINT_FORMAT, str(path))
            if base and state.get("base") not in (None, base):
                raise UserError(
                    f"The model's folder holds other weights than those that {path} was evolved from. "
                    "Put those back, or delete it to start over."
                )
            for name, centre in weights.centre.items():
                centre.copy_(file.get_tensor(name))
        history = [Iteration(**each) for each in state["history"]]
    except (SafetensorError, json.JSONDecodeError, LookupError, TypeError, RuntimeError) as error:
        raise UserError(
            f"{path} is damaged, or of another model ({first_line(error)}). Delete it to start over."
        ) from error
    weights.restore()
    return history
