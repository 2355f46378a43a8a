"""What pre-SFT and RL share: LoRA, progress, and resuming from a whole checkpoint."""

from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, load_peft_weights, set_peft_model_state_dict
from transformers import AutoConfig, AutoModelForCausalLM, Trainer, TrainerCallback, TrainerState, TrainingArguments
from transformers.trainer_callback import PrinterCallback, ProgressCallback

from rlmf.core.errors import UserError, first_line
from rlmf.core.files import write_json
from rlmf.core.progress import progress_bar
from rlmf.training.settings import Lora

# Trainer writes a checkpoint in place, so only this file, written afterwards, shows that it finished.
_WHOLE = "whole.json"


def lora_config(lora: Lora) -> LoraConfig:
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=lora.r,
        lora_alpha=lora.alpha,
        lora_dropout=lora.dropout,
        target_modules=lora.target_modules,
    )


def check_lora(model: str, lora: Lora, section: str) -> None:
    """Fit it to the model's shape, with no weights."""
    with torch.device("meta"):
        shape = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(model))
        try:
            get_peft_model(shape, lora_config(lora))
        except ValueError as error:
            raise UserError(f"{section}.lora.target_modules: {first_line(error)}") from error


def last_whole_checkpoint(folder: Path) -> Path | None:
    checkpoints = [marker.parent for marker in folder.glob(f"checkpoint-*/{_WHOLE}")]
    return max(checkpoints, key=lambda path: int(path.name.removeprefix("checkpoint-")), default=None)


def train_or_resume(trainer: Trainer, label: str, shown: dict[str, str]) -> None:
    """Train from the last whole checkpoint, if any. `shown` maps logged metrics to their names in the progress bar."""
    for noisy in (PrinterCallback, ProgressCallback):
        trainer.remove_callback(noisy)
    trainer.add_callback(_MarkWhole())
    trainer.add_callback(_Progress(label, shown))
    checkpoint = last_whole_checkpoint(Path(str(trainer.args.output_dir)))
    if checkpoint:
        state = TrainerState.load_from_json(str(checkpoint / "trainer_state.json"))
        # Trainer would take one more step before it saw that it had finished.
        if state.global_step >= state.max_steps:
            set_peft_model_state_dict(trainer.model, load_peft_weights(str(checkpoint)))
            trainer.state = state
            return
    trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)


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


class _MarkWhole(TrainerCallback):
    def on_save(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if args.should_save:
            write_json(Path(str(args.output_dir), f"checkpoint-{state.global_step}", _WHOLE), {"format": 1})


class _Progress(TrainerCallback):
    def __init__(self, label: str, shown: dict[str, str]) -> None:
        self._label, self._shown = label, shown

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        resumed = f" (resumed at step {state.global_step})" if state.global_step else ""
        self._bar = progress_bar(self._label + resumed, state.max_steps, "steps", done=state.global_step)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self._bar.update()

    def on_log(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        logs = kwargs["logs"]
        if values := [f"{name} {logs[key]:.2f}" for key, name in self._shown.items() if logs.get(key) is not None]:
            self._bar.set_postfix_str(", ".join(values), refresh=False)

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self._bar.close()
