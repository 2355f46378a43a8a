"""The RL stage: a config's `train` section to a trained model."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlmf.core.records import Question
from rlmf.data.dataset import as_dataset
from rlmf.judge.settings import JudgeSettings
from rlmf.judge.verdicts import JudgeCost
from rlmf.models.profile import Profile, saved_profile
from rlmf.support.errors import UserError
from rlmf.training import checkpoints, weights
from rlmf.training.config import PROMPT_FIELDS, RLMFConfig, check_whole_groups
from rlmf.training.resuming import final_checkpoint
from rlmf.training.rl.monitoring import StepLines, one_wandb_run
from rlmf.training.rl.own_rewards import reward_functions
from rlmf.training.rl.trainer import RLMFTrainer
from rlmf.training.runner import WITHOUT_HARDWARE, make_config, train_or_resume, trainer_arguments
from rlmf.training.settings import TrainSettings

_NOT_TAKEN = {key: f"It holds for every stage, so set it as {key}." for key in ("judge", *PROMPT_FIELDS)}


def build_config(settings: TrainSettings, profile: Profile, seed: int, **fixed: Any) -> RLMFConfig:
    """The `train` section as an `RLMFConfig`, with the run's prompt and, by default, its sampling. `fixed` wins."""
    return make_config("train", RLMFConfig, _arguments(settings, profile, seed) | fixed)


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
    batch = given["per_device_train_batch_size"] * processes
    return build_config(settings, profile, seed, per_device_train_batch_size=batch, **WITHOUT_HARDWARE)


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
    if (final := final_checkpoint(folder, start, config.max_steps)) is None:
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
        as_taught = profile.model_copy(update={"decimals": saved_profile(start).decimals})
        checkpoints.save_as_model(final, as_taught, "model")
    return cost


def _arguments(settings: TrainSettings, profile: Profile, seed: int) -> dict[str, Any]:
    sampling = profile.sampling
    defaults: dict[str, Any] = {
        "seed": seed,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k,
        "min_p": sampling.min_p or None,
        "max_completion_length": sampling.max_tokens,
    }
    # Never None, which would bring in whatever the first model was saved with.
    prompt = {
        "instruction": profile.instruction,
        "system_prompt": profile.system_prompt or "",
        "passage_template": profile.passage_template or "",
        "examples": [each.model_dump() for each in profile.examples],
        "percentages": bool(profile.percentages),
        "inline_self_judgment": bool(profile.inline_self_judgment),
    }
    return defaults | trainer_arguments("train", settings, RLMFConfig, _NOT_TAKEN) | prompt
