"""A trainer as a stage of a run: its settings from a config, its progress, and stopping and resuming."""

import dataclasses
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from accelerate.utils import gather_object
from pydantic import TypeAdapter, ValidationError
from transformers import Trainer, TrainerCallback, TrainerState, TrainingArguments
from transformers.trainer_callback import PrinterCallback, ProgressCallback

from rlmf.models import hardware
from rlmf.models.profile import saved_profile
from rlmf.support.errors import UserError, first_line, suggest
from rlmf.support.files import explain
from rlmf.support.progress import progress_bar
from rlmf.training import checkpoints
from rlmf.training.rates import RatesOnResuming
from rlmf.training.resuming import last_sound_checkpoint, meet
from rlmf.training.settings import TrainerSettings
from rlmf.training.stopping import StoppedError, stop_was_asked, stopping_on_signals

Config = TypeVar("Config", bound=TrainingArguments)

WITHOUT_HARDWARE = {"use_cpu": True, "bf16": False, "fp16": False} | dict.fromkeys(
    ("tf32", "deepspeed", "fsdp", "ddp_backend")
)
"""For a config that is only checked, and so must be made with no GPU, launcher or optional package."""
_NEVER_TAKEN = {
    "output_dir": "Set it as out.",
    "remove_unused_columns": "Training needs every column.",
    "save_only_model": "A run could not be resumed.",
    "auto_find_batch_size": "It would change what a step holds, and on resuming bring back the checkpoint's batch.",
} | dict.fromkeys(
    ("eval_strategy", "eval_on_start"), "Training has no evaluation of its own. Use `rlmf evaluate --checkpoints`."
)


def trainer_arguments(
    section: str, settings: TrainerSettings, config: type[TrainingArguments], not_taken: Mapping[str, str]
) -> dict[str, Any]:
    """The section's keys for `config`, over the defaults that suit this machine. `not_taken` says why each is not.

    A dataclass takes any value, and a wrong one would fail only in mid-run.
    """
    given, types = settings.trainer_arguments, typing.get_type_hints(config)
    names = [field.name for field in dataclasses.fields(config) if field.init]
    arguments = {"bf16": hardware.has_fast_bf16() and not given.get("fp16"), "ddp_find_unused_parameters": False}
    if "gradient_checkpointing" not in given:
        arguments["activation_checkpointing"] = hardware.device() != "cpu"
    for key, value in given.items():
        if key not in names:
            raise UserError(f"{section}: unknown key '{key}'. {suggest(key, [*names, *type(settings).model_fields])}")
        if (why := not_taken.get(key) or _NEVER_TAKEN.get(key)) and value not in (None, False, "no"):
            raise UserError(f"{section}.{key} cannot be set. {why}")
        try:
            adapter = TypeAdapter(types[key], config={"arbitrary_types_allowed": True})
            arguments[key] = value if value is False and key == "scale_rewards" else adapter.validate_python(value)
        except ValidationError as error:
            raise UserError(f"{section}.{key}: {explain(error)}") from error
    return arguments


def make_config(section: str, config: type[Config], arguments: Mapping[str, Any]) -> Config:
    """The trainer's config, with the library's complaints as errors that name the section."""
    try:
        return config(**arguments)
    except UserError:
        raise
    except ValueError as error:
        raise UserError(f"{section}: {first_line(error)}") from error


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
    if last:
        *_, steps = trainer.set_initial_training_values(args, trainer.get_train_dataloader())
        if checkpoints.step_of(last) >= steps:
            return last
        finished_at = saved_profile(folder / "model").step or 0
        trainer.add_callback(RatesOnResuming(trainer, min(finished_at, checkpoints.step_of(last))))
    with stopping_on_signals():
        trainer.train(resume_from_checkpoint=str(last) if last else None)
    reached = folder / f"checkpoint-{trainer.state.global_step}"
    if trainer.state.global_step < trainer.state.max_steps:
        reason = "as asked. Run the same command" if keeper.was_asked else "on an alarm. Set train.alarms=warn"
        raise StoppedError(f"{label} is saved in {reached}, and stopped {reason} to go on.")
    return reached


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
