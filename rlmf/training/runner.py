"""What pre-SFT and RL share: progress, saving when told to stop, and resuming from a sound checkpoint."""

from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from transformers import Trainer, TrainerCallback, TrainerState, TrainingArguments
from transformers.trainer_callback import PrinterCallback, ProgressCallback

from rlmf.support.progress import progress_bar
from rlmf.training import checkpoints
from rlmf.training.resuming import is_final, last_sound_checkpoint, meet
from rlmf.training.stopping import StoppedError, stop_was_asked, stopping_on_signals


def train_or_resume(trainer: Trainer, label: str, base: str) -> Path:
    """Train from the last sound checkpoint, if any, and give the final one. The trainer must have a `Marker`."""
    args, folder = trainer.args, Path(str(trainer.args.output_dir))
    for noisy in (PrinterCallback, ProgressCallback):
        trainer.remove_callback(noisy)
    # Trainer would remove the old checkpoint before the new one is marked whole.
    keeper, args.save_total_limit = _Keeper(args.save_total_limit), None
    trainer.add_callback(keeper)
    if trainer.is_world_process_zero():
        trainer.add_callback(_Progress(label))
    last = last_sound_checkpoint(args, base, or_none=True)
    if last and is_final(last):
        return last
    with stopping_on_signals():
        trainer.train(resume_from_checkpoint=str(last) if last else None)
    reached = folder / f"checkpoint-{trainer.state.global_step}"
    if trainer.state.global_step < trainer.state.max_steps:
        reason = "as asked. Run the same command" if keeper.was_asked else "on an alarm. Set train.alarms=warn"
        raise StoppedError(f"{label} is saved in {reached}, and stopped {reason} to go on.")
    return reached


class SaveTracker(TrainerCallback):
    """What it takes to save in the middle of a step as if at the end of the one before."""

    step: int | None = None
    """The last step that has a checkpoint."""

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self.step = state.global_step

    def on_save(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self.step = state.global_step

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self._cpu = torch.get_rng_state()
        self._gpu = torch.cuda.get_rng_state() if args.device.type == "cuda" else None

    def rewind_random_numbers(self) -> None:
        torch.set_rng_state(self._cpu)
        if self._gpu is not None:
            torch.cuda.set_rng_state(self._gpu)


class _Keeper(TrainerCallback):
    """Saves at the last step and when told to stop, and removes old checkpoints once a new one is whole."""

    def __init__(self, most: int | None) -> None:
        self._most, self.was_asked = most, False

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self.was_asked = any(gather_object([stop_was_asked()]))
        if self.was_asked or state.global_step >= state.max_steps:
            control.should_save = control.should_training_stop = True

    def on_save(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if args.should_save:
            checkpoints.prune(Path(str(args.output_dir)), self._most)
        meet()


class _Progress(TrainerCallback):
    def __init__(self, label: str) -> None:
        self._label = label

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        resumed = f" (resumed at step {state.global_step})" if state.global_step else ""
        self._bar = progress_bar(self._label + resumed, state.max_steps, "steps", done=state.global_step)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self._bar.update()

    def on_log(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if (loss := kwargs["logs"].get("loss")) is not None:
            self._bar.set_postfix_str(f"loss {loss:.2f}", refresh=False)

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self._bar.close()
