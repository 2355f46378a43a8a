"""What can be found wrong in seconds, before any long work."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rlmf.core.records import Question
from rlmf.hedges.map import load_map
from rlmf.judge.own_rule import try_rule
from rlmf.models.model import uses_vllm
from rlmf.models.saved import model_in
from rlmf.pipeline.config import Config
from rlmf.pipeline.questions import candidates, draft_questions
from rlmf.pipeline.stage import Splits
from rlmf.runs import RunFolder, StageRecord
from rlmf.support.errors import UserError, first_line, suggest
from rlmf.support.files import validated
from rlmf.training.settings import QuestionFilter, TrainerSettings
from rlmf.transport.client import Client
from rlmf.transport.endpoint import Endpoint
from rlmf.transport.faults import OutageError, RefusedError
from rlmf.transport.listing import served_model

logger = logging.getLogger(__name__)

_LARGEST_FOR_24_GB = 4.5


def check_start(config: Config) -> None:
    """Refuse to train a model that lies in the run's own folder."""
    model = Path(config.model).expanduser()
    if config.trains and model.exists() and model.resolve().is_relative_to(config.folder.path.resolve()):
        raise UserError(
            f"{config.model} lies in {config.out}, where training would write over it. Use another --out, or go on "
            f"with `rlmf run {config.out} --set train.max_steps=N`."
        )


def check_data(config: Config, splits: Splits) -> None:
    """Refuse splits, or filters on them, that leave a stage nothing to train on."""
    if (config.trains or config.select) and not splits["train"]:
        sizes = ", ".join(f"{len(questions)} {split}" for split, questions in splits.items())
        raise UserError(f"The data leaves no question for train ({sizes}). Add more questions.")
    if config.train:
        _check_only("train.only", config.train.only, splits["train"], candidates(config, splits["train"]))
    if config.sft:
        _check_only(
            "sft.drafts.only", config.sft.drafts.only, splits["train"], draft_questions(config, splits["train"])
        )


def check_models(config: Config) -> None:
    """Those that answer and read hedges. The judge is checked when it is named."""
    if config.endpoint:
        served_model(Client(config.endpoint.model_copy(update={"model": config.model})), "--model")
    else:
        uses_vllm(config.engine)
    if config.judge.rule:
        config.find_own_code()
        try_rule(config.judge.rule)
    if config.rewrite and config.rewrite.endpoint:
        served_model(
            Client(config.rewrite.endpoint.model_copy(update={"model": config.rewrite.model})), "rewrite.model"
        )
    if config.evaluate:
        load_map(config.evaluate.hedge_map)
        if config.rater:
            served_model(Client(config.rater), "evaluate.rater.model")


def check_weights(config: Config) -> None:
    """Refuse LoRA, quantising or sharding that cannot work, and warn of a model too large for the settings."""
    from rlmf.training.weights import check_lora, shape_of

    model = model_in(config.model)
    for name, section in {"sft": config.sft, "train": config.train}.items():
        if section is None:
            continue
        if section.lora and section.lora.target_modules != "all-linear":
            check_lora(model, section.lora, name)
        sharding = getattr(section, "deepspeed", None)
        for key, package in packages_for(name, section):
            # RL's stage asks for the others, so that pre-SFT runs without them.
            if name == "sft" or key in ("train.quantize", "train.deepspeed"):
                need(key, package)
        if isinstance(sharding, str) and sharding not in ("zero2", "zero3") and not Path(sharding).is_file():
            raise UserError(
                f"{name}.deepspeed is '{sharding}'. Set it to zero2, zero3 or a file of DeepSpeed settings."
            )
        if section.quantize and sharding == "zero3":
            raise UserError(f"ZeRO-3 cannot shard 4-bit weights. Set {name}.deepspeed to zero2, or leave out quantize.")
    if config.largest_model and (size := shape_of(model).num_parameters() / 1e9) > config.largest_model:
        recipe = "gpu-24gb" if size <= _LARGEST_FOR_24_GB else "gpu-80gb"
        logger.warning(
            "These settings suit models of up to %g billion parameters, and %s has %.1f. Use the config %s, or "
            "paper-llama-8b on several GPUs.",
            *(config.largest_model, config.model, size, recipe),
        )


def check_gpus(processes: int) -> None:
    """Refuse more processes than there are GPUs. With no GPU, any number may train."""
    import torch

    if 0 < (gpus := torch.cuda.device_count()) < processes:
        raise UserError(f"processes is {processes}, and {gpus} GPUs are visible. Lower it with --processes.")


def check_rollout_server(arguments: Mapping[str, Any], seconds: float = 300) -> None:
    """If the fields of the trainer's config name one."""
    if not (arguments["use_vllm"] and arguments["vllm_mode"] == "server"):
        return
    # TRL's default host is 0.0.0.0, by which it means this machine.
    host = str(arguments["vllm_server_host"]).replace("0.0.0.0", "127.0.0.1")
    url = arguments["vllm_server_base_url"] or f"http://{host}:{arguments['vllm_server_port']}"
    endpoint = validated(Endpoint, {"urls": url, "outage_seconds": seconds}, "train.vllm_server_base_url: ")
    try:
        [info] = Client(endpoint).greet("/server_info?config_format=json", lambda _: None)
    except RefusedError:
        info = None
    except OutageError as error:
        raise OutageError(f"The rollout server: {first_line(error)}\nStart it with launch/rollouts.sh.") from error
    if not (isinstance(info, dict) and (info.get("vllm_config") or {}).get("weight_transfer_config")):
        raise UserError(f"The server at {url} cannot take the trainer's weights. Start it with launch/rollouts.sh.")


def finished_sft_in(name: str) -> StageRecord:
    """The record of the pre-SFT that `sft.from_run` names."""
    lender = RunFolder.at(name)
    entry = lender.recorded_stages().get("sft")
    if not (entry and entry.state == "finished" and lender.model("sft").is_dir() and lender.drafts.exists()):
        raise UserError(f"sft.from_run: {name} holds no finished pre-SFT. Run `rlmf sft` there first.")
    return entry


def _check_only(key: str, only: QuestionFilter, train: Sequence[Question], found: Sequence[Question]) -> None:
    for field, named in {"dataset": only.datasets, "category": only.categories}.items():
        known = {value for question in train if (value := getattr(question, field))}
        for name in sorted(set(named or []) - known):
            raise UserError(
                f"{key}: no training question has the {field} '{name}'. {suggest(name, known) if known else ''}"
            )
    if not found:
        raise UserError(f"{key} leaves no question to train on. Widen it.")


@contextmanager
def keeping_the_environment() -> Iterator[None]:
    """Transformers leaves its choice of device there, where the stages would find it."""
    before = dict(os.environ)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def packages_for(name: str, section: TrainerSettings) -> list[tuple[str, str]]:
    """Each key of the section that needs an optional package, with that package."""
    given = section.model_dump()
    uses = {
        ("quantize", "bitsandbytes"): section.quantize,
        ("deepspeed", "deepspeed"): given.get("deepspeed"),
        ("optim", "bitsandbytes"): any(word in str(given.get("optim")) for word in ("8bit", "bnb", "paged")),
        ("use_vllm", "vllm"): given.get("use_vllm"),
        ("report_to", "wandb"): "wandb" in str(given.get("report_to")),
    }
    return [(f"{name}.{key}", package) for (key, package), is_used in uses.items() if is_used]


def need(key: str, package: str) -> None:
    """Raise, with the command that installs it, if the package that the setting `key` needs is absent."""
    if find_spec(package) is None:
        raise UserError(
            f"{key} needs {package}, which is not installed. Run `pip install -c constraints.txt '.[{package}]'` in "
            "rlmf's source folder, or leave it out."
        )
