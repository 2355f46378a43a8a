"""Holding questions out of pre-SFT, and keeping the checkpoint with the least loss on them."""

import logging
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from transformers import TrainerCallback, TrainerState, TrainingArguments
from typing_extensions import override

from rlmf.support.errors import UserError
from rlmf.training import checkpoints

logger = logging.getLogger(__name__)

Row = TypeVar("Row")


def hold_out(questions: list[Row], share: float | None, seed: int) -> tuple[list[Row], list[Row]]:
    """Those to train on and those held out, with at least one of each if there is a `share`."""
    if not share:
        return questions, []
    if len(questions) < 2:
        raise UserError("Only one question has a draft, so none can be held out. Leave out sft.validation_share.")
    count = min(max(1, round(share * len(questions))), len(questions) - 1)
    held = set(random.Random(seed).sample(range(len(questions)), count))
    return [each for n, each in enumerate(questions) if n not in held], [questions[n] for n in sorted(held)]


class KeepTheBest(TrainerCallback):
    """Measures after each epoch, each `save_steps` and the last step, and saves when the loss is the least so far.

    The best step is noted in the trainer's state, which a checkpoint holds.
    """

    def __init__(self, held_out_loss: Callable[[], float]) -> None:
        self._held_out_loss = held_out_loss

    @override
    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        step = state.global_step
        ends_an_epoch = float(state.epoch or 0).is_integer()
        if ends_an_epoch or step >= state.max_steps or (state.save_steps and step % state.save_steps == 0):
            loss = self._held_out_loss()
            state.log_history.append({"step": step, "eval_loss": loss})
            if state.best_metric is None or loss < state.best_metric:
                state.best_metric, state.best_global_step, control.should_save = loss, step, True


def best_checkpoint(final: Path) -> Path:
    """The one that `KeepTheBest` chose by the end of training."""
    best = checkpoints.best_up_to(final)
    if fault := checkpoints.damage_in(best, 1, for_resuming=False):
        raise UserError(
            f"{best} has the least held-out loss, but {fault}. Restore it, or remove {best.parent} to train again."
        )
    logger.info("Step %d of %d has the least held-out loss, and is kept.", *map(checkpoints.step_of, (best, final)))
    return best
