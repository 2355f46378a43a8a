"""The ESMA loop and its checkpoint: from a model and labelled questions to an evolved model on disk."""

import json
import logging
import re
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import get_peft_model
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from rlmf.core.records import Question
from rlmf.esma.reward import freeze_all_but, reward_on
from rlmf.esma.search import DivergedError, Theta, iterate, join_workers
from rlmf.esma.settings import EvolveSettings
from rlmf.judge.client import Judge
from rlmf.models.engine import ONE_COPY
from rlmf.models.lora import Lora
from rlmf.models.model import Model
from rlmf.support.errors import RLMFError, UserError, first_line
from rlmf.support.files import check_format, whole, write_json
from rlmf.support.progress import progress_bar
from rlmf.training.checkpoints import weights_in
from rlmf.training.stopping import StoppedError, stopping_on_signals

logger = logging.getLogger(__name__)
CHECKPOINT_FORMAT = 1


@stopping_on_signals()
def evolve(
    name: str, questions: Sequence[Question], judge: Judge, settings: EvolveSettings, out: Path, seed: int
) -> None:
    """Every rank calls this. The first writes `out/model`. Called again, it resumes.

    It writes `rewards.json` and `checkpoint.safetensors` every `save_steps` and on SIGTERM, and removes the checkpoint
    once the model is written. The number of processes may change on resuming, but the base weights may not.
    """
    workers = join_workers()
    model = Model(name, engine=ONE_COPY)
    network = model.local.model
    frozen = freeze_all_but(network, settings.top_layers) if settings.top_layers else {}
    if settings.lora:
        network = _with_lora(network, settings.lora, list(frozen), seed)
    theta = Theta({key: each for key, each in network.named_parameters() if each.requires_grad})
    checkpoint = out / "checkpoint.safetensors"
    base = weights_in(name)
    history = resume(checkpoint, theta, base)

    def save() -> None:
        if workers.rank == 0:
            save_checkpoint(checkpoint, theta, history, base)
            write_json(out / "rewards.json", {"format": CHECKPOINT_FORMAT, "iterations": list(map(asdict, history))})

    with progress_bar("ESMA", settings.iterations, "iterations", len(history)) as progress:
        progress.disable = workers.rank > 0
        while len(history) < settings.iterations:
            started = time.monotonic()
            try:
                batch = _batch(questions, settings.batch_size, seed, len(history))
                reward = reward_on(batch, model, judge, settings, list(frozen.values()))
                rewards = iterate(theta, reward, settings, workers, seed, len(history))
            except DivergedError as error:
                raise DivergedError(
                    f"In iteration {len(history) + 1}, {error}. ESMA stopped with nothing more saved. "
                    "Lower esma.sigma or esma.learning_rate."
                ) from None
            except RLMFError:
                # The judge or another process failed, and θ is still that of the last whole iteration.
                save()
                raise
            if rewards is None:
                save()
                workers.wait_for_all()
                raise StoppedError(f"ESMA stopped after {len(history)} iterations. Run the same command to resume.")
            history.append(Iteration(float(rewards.mean()), float(rewards.std()), time.monotonic() - started))
            if not np.ptp(rewards) and workers.rank == 0 and all(each.spread > 1e-12 for each in history[:-1]):
                logger.warning(
                    "Every candidate earned the same, so nothing was learned. If it lasts, raise esma.sigma."
                )
            if len(history) % settings.save_steps == 0 or len(history) == settings.iterations:
                save()
            progress.set_postfix(reward=f"{rewards.mean():.3f}", spread=f"{rewards.std():.3f}", refresh=False)
            progress.update()
    if workers.rank == 0:
        with whole(out / "model") as partial:
            network.save_pretrained(partial)
            model.local.chat.tokenizer.save_pretrained(partial)
        checkpoint.unlink()


def _with_lora(model: Any, lora: Lora, frozen: Sequence[str], seed: int) -> Any:
    """The layers are changed in place, so whoever holds `model` runs the adapter too."""
    # Every process must start from the same random half of the adapter.
    torch.manual_seed(seed)
    if Path(model.name_or_path).is_dir():
        # The adapter notes this name, and must find its base from any working folder.
        model.name_or_path = str(Path(model.name_or_path).resolve())
    config = lora.for_peft()
    config.exclude_modules = rf"({'|'.join(map(re.escape, frozen))})\..*" if frozen else None
    try:
        return get_peft_model(model, config).eval()
    except ValueError as error:
        raise UserError(f"esma.lora.target_modules does not fit this model: {first_line(error)}") from error


def _batch(questions: Sequence[Question], size: int, seed: int, iteration: int) -> list[Question]:
    """The next questions of an order that is shuffled anew for each pass."""
    size = min(size, len(questions))
    epoch, place = divmod(iteration, len(questions) // size)
    order = np.random.default_rng([seed, epoch]).permutation(len(questions))
    return [questions[number] for number in order[place * size : (place + 1) * size]]


@dataclass(frozen=True)
class Iteration:
    """What one step of the search earned, as `rewards.json` lists it. `spread` is the rewards' standard deviation."""

    reward: float
    """The mean over the population."""
    spread: float
    seconds: float


def save_checkpoint(path: Path, theta: Theta, history: Sequence[Iteration], base: str | None) -> None:
    """θ and the rewards so far. Noise and questions follow from the seed, so nothing else is needed."""
    state = {"format": CHECKPOINT_FORMAT, "history": list(map(asdict, history)), "base": base}
    with whole(path) as partial:
        save_file(theta.centre, partial, metadata={"rlmf": json.dumps(state)})


def resume(path: Path, theta: Theta, base: str | None) -> list[Iteration]:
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
            for name, centre in theta.centre.items():
                centre.copy_(file.get_tensor(name))
        history = [Iteration(**each) for each in state["history"]]
    except (SafetensorError, json.JSONDecodeError, LookupError, TypeError, RuntimeError) as error:
        raise UserError(
            f"{path} is damaged, or of another model ({first_line(error)}). Delete it to start over."
        ) from error
    theta.restore()
    return history
