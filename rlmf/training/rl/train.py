"""The RL stage: a config's `train` section to a trained model."""

import dataclasses
import pkgutil
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from rlmf.core.records import Question
from rlmf.data.dataset import as_dataset
from rlmf.judge.settings import JudgeSettings
from rlmf.judge.verdicts import JudgeCost
from rlmf.models import hardware
from rlmf.models.profile import Profile
from rlmf.support.errors import UserError, first_line, suggest
from rlmf.support.files import explain
from rlmf.training import checkpoints, weights
from rlmf.training.config import RLMFConfig
from rlmf.training.resuming import final_checkpoint
from rlmf.training.rl.batches import check_whole_groups
from rlmf.training.rl.trainer import RLMFTrainer
from rlmf.training.rl.watching import StepLines, one_wandb_run
from rlmf.training.runner import train_or_resume
from rlmf.training.settings import TrainSettings

_NOT_TAKEN = {
    "output_dir": "Set it as out.",
    "judge": "It holds for every stage, so set it as judge.",
    "instruction": "It holds for every stage, so set it as instruction.",
    "eval_strategy": "Training has no evaluation of its own. Use `rlmf evaluate --checkpoints`.",
    "remove_unused_columns": "The rewards need every column.",
    "save_only_model": "A run could not be resumed.",
}


def build_config(settings: TrainSettings, profile: Profile, seed: int, **fixed: Any) -> RLMFConfig:
    try:
        return RLMFConfig(**_arguments(settings, profile, seed) | fixed)
    except UserError:
        raise
    except ValueError as error:
        raise UserError(f"train: {first_line(error)}") from error


def rehearse(settings: TrainSettings, profile: Profile, seed: int, processes: int) -> RLMFConfig:
    """The config with one process doing the work of all, made with no GPU, launcher or optional package."""
    given: dict[str, Any] = {field.name: field.default for field in dataclasses.fields(RLMFConfig)} | _arguments(
        settings, profile, seed
    )
    if given["generation_batch_size"] is None:
        check_whole_groups(given, processes)
    own = reward_functions(settings)
    if given["reward_weights"] is not None and len(given["reward_weights"]) != len(own):
        raise UserError(
            f"train.reward_weights needs one value for each of the {len(own)} train.reward_funcs. "
            "Set train.weights for the method's four."
        )
    bare = {"use_cpu": True, "bf16": False, "fp16": False, "tf32": None, "deepspeed": None, "fsdp": None}
    batch = given["per_device_train_batch_size"] * processes
    return build_config(settings, profile, seed, per_device_train_batch_size=batch, ddp_backend=None, **bare)


def reward_functions(settings: TrainSettings) -> list[Callable[..., Any]]:
    try:
        return [pkgutil.resolve_name(name) for name in settings.reward_funcs or []]
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"train.reward_funcs: {first_line(error)}. Write each as module:function, and check PYTHONPATH."
        ) from error


def train(
    start: str,
    questions: Sequence[Question],
    settings: TrainSettings,
    profile: Profile,
    judge: JudgeSettings,
    folder: Path,
    seed: int,
) -> JudgeCost | None:
    """Train from `start`, with a fresh LoRA so that the KL begins at zero, and write the result to `folder`/model."""
    judging = judge.model_dump() | {"has_answered": judge.has_answered}
    config = build_config(settings, profile, seed, output_dir=str(folder), judge=judging)
    cost = None
    if (final := final_checkpoint(folder, start)) is None:
        loading = weights.loading_arguments(settings, with_deepspeed=bool(config.deepspeed))
        quantization = loading.pop("quantization_config", None)
        config.model_init_kwargs = loading | (config.model_init_kwargs or {})
        with one_wandb_run(config):
            trainer = RLMFTrainer(
                start,
                reward_functions(settings),
                config,
                as_dataset(questions),
                peft_config=settings.lora.for_peft() if settings.lora else None,
                quantization_config=quantization,
                callbacks=[StepLines()],
            )
            final = train_or_resume(trainer, "GRPO" if config.advantage == "grpo" else "RLMF", start)
        cost = trainer.step_judge.judge.cost if trainer.step_judge.judge else None
    if config.should_save:
        checkpoints.save_as_model(final, profile, "model")
    return cost


def _arguments(settings: TrainSettings, profile: Profile, seed: int) -> dict[str, Any]:
    sampling = profile.sampling
    defaults: dict[str, Any] = {
        "seed": seed,
        "instruction": profile.instruction,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k,
        "min_p": sampling.min_p or None,
        "max_completion_length": sampling.max_tokens,
        "bf16": hardware.has_fast_bf16() and not settings.trainer_arguments.get("fp16"),
        "ddp_find_unused_parameters": False,
    }
    if "gradient_checkpointing" not in settings.trainer_arguments:
        defaults["activation_checkpointing"] = hardware.device() != "cpu"
    return defaults | _checked(settings.trainer_arguments)


def _checked(arguments: dict[str, Any]) -> dict[str, Any]:
    """A dataclass takes any value, and a wrong one would fail only in mid-run."""
    names = [field.name for field in dataclasses.fields(RLMFConfig) if field.init]
    types = typing.get_type_hints(RLMFConfig)
    checked = {}
    for key, value in arguments.items():
        if key not in names:
            raise UserError(f"train: unknown key '{key}'. {suggest(key, [*names, *TrainSettings.model_fields])}")
        if key in _NOT_TAKEN and value not in (None, False, "no"):
            raise UserError(f"train.{key} cannot be set. {_NOT_TAKEN[key]}")
        try:
            adapter = TypeAdapter(types[key], config={"arbitrary_types_allowed": True})
            checked[key] = value if value is False and key == "scale_rewards" else adapter.validate_python(value)
        except ValidationError as error:
            raise UserError(f"train.{key}: {explain(error)}") from error
    return checked
