"""What can be found wrong in seconds, before any long work."""

import logging
import math
import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rlmf.core.records import Question
from rlmf.data.splits import question_key
from rlmf.hedges.map import load_map
from rlmf.models.model import uses_vllm
from rlmf.models.profile import saved_profile
from rlmf.pipeline.config import Config
from rlmf.pipeline.folder import RunFolder
from rlmf.pipeline.planner import Splits
from rlmf.pipeline.pools import candidates, draft_questions, rl_question_count
from rlmf.support.errors import UserError, suggest
from rlmf.support.files import read_records
from rlmf.training.settings import Pool, TrainSettings
from rlmf.transport.client import Client
from rlmf.transport.endpoint import Endpoint
from rlmf.transport.faults import RefusedError
from rlmf.transport.listing import served_model

logger = logging.getLogger(__name__)

_LARGEST_FOR_24_GB = 4.5


def check_data(config: Config, splits: Splits) -> None:
    if (config.trains or config.select) and not splits["train"]:
        sizes = ", ".join(f"{len(questions)} {split}" for split, questions in splits.items())
        raise UserError(f"The data leaves no question for train ({sizes}). Add more questions.")
    if config.train:
        _check_pool("train.only", config.train.only, splits["train"], candidates(config, splits["train"]))
    if config.sft:
        _check_pool(
            "sft.drafts.only", config.sft.drafts.only, splits["train"], draft_questions(config, splits["train"])
        )


def check_models(config: Config) -> None:
    """Those that answer and read hedges. The judge is checked when it is named."""
    if config.endpoint:
        served_model(Client(config.endpoint.model_copy(update={"model": config.model})), "--model")
    else:
        uses_vllm(config.engine)
    if config.rewrite and config.rewrite.endpoint:
        served_model(
            Client(config.rewrite.endpoint.model_copy(update={"model": config.rewrite.model})), "rewrite.model"
        )
    if config.evaluate:
        load_map(config.evaluate.hedge_map)
        if config.rater:
            served_model(Client(config.rater), "evaluate.rater.model")


def check_borrowed_sft(config: Config, splits: Splits, run: str) -> None:
    other = RunFolder(Path(run).expanduser())
    entry = other.record().stages.get("sft") if (other.path / "run.json").exists() else None
    if not (entry and entry.state == "finished" and other.model("sft").is_dir() and other.drafts.exists()):
        raise UserError(f"sft.from_run: {run} holds no finished pre-SFT. Run `rlmf sft` there first.")
    theirs = {"model": entry.fingerprint.get("model"), "instruction": saved_profile(other.model("sft")).instruction}
    for key, value in theirs.items():
        if value != getattr(config, key):
            raise UserError(f"sft.from_run: {run} was trained with the {key} {value!r:.80}. Set the same here.")
    seen = {question_key(draft) for draft in read_records(other.drafts, Question)}
    theirs_held_out = {
        question_key(question)
        for name in ("validation", "test")
        for question in read_records(other.split(name), Question)
    }
    held_out = {question_key(question) for name in ("validation", "test") for question in splits[name]}
    if leaked := held_out & (seen - theirs_held_out):
        raise UserError(
            f"sft.from_run: {run} was trained on {len(leaked)} of this run's held-out questions. Use its data, and "
            "set data.seed to its seed."
        )


def check_weights(config: Config) -> None:
    from rlmf.models.loading import base_of
    from rlmf.training.weights import check_lora, shape_of

    if (is_a_run := Path(config.model, "run.json").expanduser().exists()) or base_of(config.model):
        what = "a run folder" if is_a_run else "an adapter"
        raise UserError(f"{config.model} is {what}, and training starts from whole weights. Use `rlmf export`.")
    for name, section in {"sft": config.sft, "train": config.train}.items():
        if section is None:
            continue
        if section.lora and section.lora.target_modules != "all-linear":
            check_lora(config.model, section.lora, name)
        sharding = getattr(section, "deepspeed", None)
        _need(f"{name}.quantize", section.quantize, "bitsandbytes")
        _need(f"{name}.deepspeed", sharding, "deepspeed")
        if isinstance(sharding, str) and sharding not in ("zero2", "zero3") and not Path(sharding).is_file():
            raise UserError(
                f"{name}.deepspeed is '{sharding}'. Set it to zero2, zero3 or a file of DeepSpeed settings."
            )
        if section.quantize and sharding == "zero3":
            raise UserError(f"ZeRO-3 cannot shard 4-bit weights. Set {name}.deepspeed to zero2, or leave out quantize.")
    if config.largest_model and (size := shape_of(config.model).num_parameters() / 1e9) > config.largest_model:
        recipe = "gpu-24gb" if size <= _LARGEST_FOR_24_GB else "gpu-80gb"
        logger.warning(
            "These settings suit models of up to %g billion parameters, and %s has %.1f. Use the config %s, or "
            "paper-llama-8b on several GPUs.",
            *(config.largest_model, config.model, size, recipe),
        )


def check_gpus(processes: int) -> None:
    import torch

    if 0 < (gpus := torch.cuda.device_count()) < processes:
        raise UserError(f"processes is {processes}, and {gpus} GPUs are visible. Lower it with --processes.")


def rehearse_rl(config: Config, settings: TrainSettings, splits: Splits, processes: int) -> tuple[str, int]:
    """Check RL's settings. Gives its arithmetic in words, and its judge pairs if each answer has one sentence."""
    from rlmf.training.rl.train import rehearse

    arguments, environment = settings.trainer_arguments, dict(os.environ)
    _need("train.use_vllm", arguments.get("use_vllm"), "vllm")
    _need("train.report_to", "wandb" in str(arguments.get("report_to")), "wandb")
    _need("train.optim", any(word in str(arguments.get("optim")) for word in ("8bit", "bnb", "paged")), "bitsandbytes")
    try:
        trainer = rehearse(settings, config.profile, config.seed, processes)
    finally:
        # Transformers leaves its choice of device in the environment, where the stages would find it.
        os.environ.clear()
        os.environ.update(environment)
    groups, available = (
        trainer.generation_batch_size // trainer.num_generations,
        rl_question_count(config, splits["train"]),
    )
    if available < groups:
        raise UserError(
            f"A training step takes {groups} questions, and there are {available} to train on. "
            "Add questions, or lower train.per_device_train_batch_size or train.gradient_accumulation_steps."
        )
    if trainer.use_vllm and trainer.vllm_mode == "colocate" and processes % trainer.vllm_tensor_parallel_size:
        raise UserError(f"train.vllm_tensor_parallel_size must divide the {processes} processes. Set it to 1.")
    if trainer.use_vllm and trainer.vllm_mode == "server":
        _check_rollout_server(trainer)
    steps_each = trainer.steps_per_generation * trainer.num_iterations / trainer.gradient_accumulation_steps
    rounds = (
        trainer.max_steps / steps_each if trainer.max_steps > 0 else trainer.num_train_epochs * (available // groups)
    )
    samples = min(trainer.num_generations - 1, trainer.max_samples or trainer.num_generations)
    arithmetic = (
        f"RL: {math.ceil(rounds * steps_each)} steps on {available} questions. {processes} × "
        f"{trainer.per_device_train_batch_size // processes} × {trainer.steps_per_generation} completions at a time "
        f"make {groups} groups of {trainer.num_generations}."
    )
    return arithmetic, math.ceil(rounds) * trainer.generation_batch_size * samples


def _check_rollout_server(trainer: Any) -> None:
    # TRL's default host is 0.0.0.0, by which it means this machine.
    host = trainer.vllm_server_host.replace("0.0.0.0", "127.0.0.1")
    url = trainer.vllm_server_base_url or f"http://{host}:{trainer.vllm_server_port}"
    try:
        [info] = Client(Endpoint(urls=(url,))).greet("/server_info?config_format=json", lambda _: None)
    except RefusedError:
        info = None
    if not (isinstance(info, dict) and (info.get("vllm_config") or {}).get("weight_transfer_config")):
        raise UserError(f"The server at {url} cannot take the trainer's weights. Start it with launch/rollouts.sh.")


def _check_pool(key: str, pool: Pool, train: Sequence[Question], found: Sequence[Question]) -> None:
    for field, named in {"dataset": pool.datasets, "category": pool.categories}.items():
        known = {value for question in train if (value := getattr(question, field))}
        for name in sorted(set(named or []) - known):
            raise UserError(
                f"{key}: no training question has the {field} '{name}'. {suggest(name, known) if known else ''}"
            )
    if not found:
        raise UserError(f"{key} leaves no question to train on. Widen it.")


def _need(key: str, is_used: object, package: str) -> None:
    if is_used and find_spec(package) is None:
        raise UserError(
            f"{key} needs {package}, which is not installed. Run `pip install 'rlmf[{package}]'`, or leave it out."
        )
