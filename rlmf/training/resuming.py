"""Which checkpoint to go on from, and the mark that lets one be checked."""

import logging
import math
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from transformers import TrainerCallback, TrainerState, TrainingArguments
from trl.trainer.utils import RepeatSampler
from typing_extensions import override

from rlmf.judge.verdicts import RULE
from rlmf.support.errors import UserError
from rlmf.support.files import remove
from rlmf.training import checkpoints
from rlmf.training.checkpoints import STATE, damage_in

logger = logging.getLogger(__name__)


class Marker(TrainerCallback):
    """Marks each checkpoint once it is whole, with its files and the weights that training began from."""

    def __init__(self, base: str) -> None:
        self._base = checkpoints.weights_in(base)
        self.judge_rule = RULE

    @override
    def on_save(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        # Each process writes its own part.
        meet()
        checkpoint = Path(str(args.output_dir), f"checkpoint-{state.global_step}")
        if args.should_save:
            checkpoints.mark_whole(checkpoint, args.world_size, self._base, self.judge_rule)


class SaveTracker(TrainerCallback):
    """What it takes to save in the middle of a step as if at the end of the one before."""

    step: int | None = None
    """The last step that has a checkpoint."""

    @override
    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self.step = state.global_step

    @override
    def on_save(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self.step = state.global_step

    @override
    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self._cpu = torch.get_rng_state()
        self._gpu = torch.cuda.get_rng_state() if args.device.type == "cuda" else None

    def rewind_random_numbers(self) -> None:
        """Put torch's generators back to the end of the last step, so that a resumed run draws what this one drew."""
        torch.set_rng_state(self._cpu)
        if self._gpu is not None:
            torch.cuda.set_rng_state(self._gpu)


class OrderOnResuming(TrainerCallback):
    """TRL shuffles each epoch of RL with the next numbers of one generator, which a resumed run would start over."""

    @override
    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        loader = kwargs["train_dataloader"]
        # With several processes, it is wrapped once more.
        sampler = getattr(getattr(loader.batch_sampler, "batch_sampler", loader.batch_sampler), "sampler", None)
        if isinstance(sampler, RepeatSampler) and state.global_step:
            for _ in range(state.global_step // math.ceil(len(loader) / args.gradient_accumulation_steps)):
                next(iter(sampler))


def meet() -> None:
    """Wait until every process has come this far."""
    gather_object([None])


def final_checkpoint(folder: Path, base: str, steps: int = -1) -> Path | None:
    """The checkpoint of the last step, if training has come that far and its weights are sound.

    Without a number of `steps`, the checkpoint says how many there are, unless training goes on from a finished model.
    """
    if steps <= 0 and (folder / "model").exists():
        return None
    for checkpoint in checkpoints.whole_checkpoints(folder)[-1:]:
        if not damage_in(checkpoint, 1, for_resuming=False) and _is_final(checkpoint, steps):
            _check_base(checkpoint, base)
            return checkpoint
    return None


def _is_final(checkpoint: Path, steps: int) -> bool:
    state = TrainerState.load_from_json(str(checkpoint / STATE))
    return state.global_step >= (steps if steps > 0 else state.max_steps)


def last_sound_checkpoint(args: TrainingArguments, base: str, *, or_none: bool) -> Path | None:
    """Later ones are moved out of the way of training, which would write over them. Every process calls this.

    A damaged one is kept as `damaged-checkpoint-N`. To use it after all, restore its file and the folder's name.
    Without `or_none` it raises if none is sound.
    """

    def find() -> Path | None:
        folder, faults, last = Path(str(args.output_dir)), {}, None
        for checkpoint in reversed(checkpoints.all_in(folder)):
            if not (fault := damage_in(checkpoint, args.world_size)):
                last = checkpoint
                break
            faults[checkpoint] = fault
        if last:
            _check_fit(last, args.world_size, base)
        elif not or_none:
            told = "".join(f" In {checkpoint.name}, {fault}." for checkpoint, fault in faults.items())
            raise UserError(f"{folder} holds no checkpoint to resume from.{told} Restore one, or train from the start.")
        for checkpoint, fault in faults.items():
            _put_aside(checkpoint, fault, f"Resuming from {last.name}" if last else "Training from the start")
        if last and not checkpoints.is_whole(last):
            checkpoints.mark_whole(last, args.world_size, None)
        return last

    return _by_the_first_process(args, find)


def check_named_checkpoint(args: TrainingArguments, checkpoint: Path, base: str) -> None:
    """No other is taken in place of one that the user named. Every process calls this."""

    def check() -> None:
        if fault := damage_in(checkpoint, args.world_size):
            raise UserError(f"Cannot resume from {checkpoint}: {fault}. Restore it, or name an earlier checkpoint.")
        _check_fit(checkpoint, args.world_size, base)

    _by_the_first_process(args, check)


def _by_the_first_process(args: TrainingArguments, work: Callable[[], Path | None]) -> Path | None:
    meet()
    outcome: Path | UserError | None
    try:
        outcome = work() if args.process_index == 0 else None
    except UserError as error:
        outcome = error
    outcome = gather_object([outcome])[0]
    if isinstance(outcome, UserError):
        raise outcome
    return outcome


def _put_aside(checkpoint: Path, fault: str, instead: str) -> None:
    if not (checkpoints.is_whole(checkpoint) or (checkpoint / STATE).exists()):
        # These two are written last, so there never was a whole one to restore.
        logger.info("%s was stopped while it was being saved, and is removed. %s.", checkpoint, instead)
        remove(checkpoint)
        return
    names = (checkpoint.with_name(f"damaged-{checkpoint.name}{f'.{n}' if n else ''}") for n in count())
    aside = checkpoint.rename(next(name for name in names if not name.exists()))
    logger.warning("Cannot resume from %s: %s. It is kept as %s. %s.", checkpoint, fault, aside.name, instead)


def _check_fit(checkpoint: Path, processes: int, base: str) -> None:
    if checkpoints.is_whole(checkpoint):
        if (before := checkpoints.processes_of(checkpoint)) != processes:
            raise UserError(
                f"{checkpoint} was trained by {before} processes, and there are now {processes}. Resume with "
                f"{before}, or remove {checkpoint.parent} to start again."
            )
        _check_base(checkpoint, base)


def _check_base(checkpoint: Path, base: str) -> None:
    then, now = checkpoints.read_mark(checkpoint).base, checkpoints.weights_in(base)
    if then and now and then != now and not checkpoint.samefile(base):
        raise UserError(
            f"{base} holds other weights than those that {checkpoint} was trained from. "
            f"Put those back, or remove {checkpoint.parent} to start again."
        )
