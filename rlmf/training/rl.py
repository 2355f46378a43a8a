"""The RL stage: a config's `train` section to a trained adapter."""

import dataclasses
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from rlmf.core.errors import UserError, first_line, suggest
from rlmf.core.files import explain, whole
from rlmf.core.records import Question
from rlmf.data.dataset import as_dataset
from rlmf.judge.settings import JudgeSettings
from rlmf.judge.verdicts import JudgeCost
from rlmf.models import hardware
from rlmf.models.profile import Profile, saved_profile
from rlmf.training.config import RLMFConfig
from rlmf.training.runner import lora_config, train_or_resume
from rlmf.training.settings import TrainSettings
from rlmf.training.trainer import RLMFTrainer

_NOT_TAKEN = {
    "output_dir": "Set it as out.",
    "judge": "It holds for every stage, so set it as judge.",
    "instruction": "It holds for every stage, so set it as instruction.",
    "reward_weights": "It weighs reward functions that are passed in Python. Set train.weights for the method's four.",
    "eval_strategy": "Training has no evaluation of its own. Use `rlmf evaluate --set evaluate.split=validation`.",
    "remove_unused_columns": "The rewards need every column.",
}
_SHOWN = {"reward": "reward", "rlmf/expressed": "c", "rlmf/intrinsic": "g", "rlmf/gap": "gap"}


def build_config(settings: TrainSettings, profile: Profile, seed: int, **fixed: Any) -> RLMFConfig:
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
    }
    if "gradient_checkpointing" not in settings.trainer_arguments:
        defaults["activation_checkpointing"] = hardware.device() != "cpu"
    try:
        return RLMFConfig(**defaults | _checked(settings.trainer_arguments) | fixed)
    except UserError:
        raise
    except ValueError as error:
        raise UserError(f"train: {first_line(error)}") from error


def train(
    start: str,
    questions: Sequence[Question],
    settings: TrainSettings,
    profile: Profile,
    judge: JudgeSettings,
    folder: Path,
    seed: int,
) -> JudgeCost | None:
    """Train a fresh LoRA on `start`, so that the KL begins at zero, and write it to `folder`/model."""
    config = build_config(settings, profile, seed, output_dir=str(folder), judge=judge.model_dump())
    config.model_init_kwargs = hardware.loading_arguments(training=True) | (config.model_init_kwargs or {})
    trainer = RLMFTrainer(
        start, args=config, train_dataset=as_dataset(questions), peft_config=lora_config(settings.lora)
    )
    train_or_resume(trainer, "RLMF", _SHOWN)
    trainer.save_state()
    with whole(folder / "model") as partial:
        trainer.save_model(str(partial))
        # Systems are comparable only under one sampling and read-out, whatever the rollouts used.
        profile.model_copy(update={"base": saved_profile(partial).base}).save(partial)
    judge_used = trainer.step_judge.judge
    return judge_used.cost if judge_used else None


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
