"""The stages of a run, in order: what each depends on, and what it leaves."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rlmf.core.files import write_records
from rlmf.core.records import Question
from rlmf.judge.verdicts import JudgeCost
from rlmf.pipeline import work
from rlmf.pipeline.config import Config
from rlmf.pipeline.folder import RunFolder

Splits = Mapping[str, Sequence[Question]]

# These change where and how visibly training runs, but not what it learns.
_NO_EFFECT = (
    *("train.logging_", "train.log_", "train.save_", "train.report_to", "train.run_name", "train.disable_tqdm"),
    *(
        "train.use_cpu",
        "train.gradient_checkpointing",
        "train.activation_checkpointing",
        "train.dataloader_",
        "train.ddp_",
    ),
    *("train.vllm_server_", "train.vllm_group_port", "train.vllm_gpu_memory_utilization"),
)


@dataclass(frozen=True)
class Stage:
    name: str
    command: str
    """The command that runs it alone."""
    after: str | None
    fingerprint: dict[str, Any]
    outputs: list[Path]
    """The first shows that it finished. All are removed when it starts over."""
    work: Callable[[work.Job], JudgeCost | None]
    heavy: bool = True


def plan(config: Config, folder: RunFolder, splits: Splits, judge: str) -> list[Stage]:
    """A fingerprint holds those of the stages before it, so a change reaches all that rests on it."""
    settings = dict(_flatten(config.model_dump(mode="json")))
    stages: dict[str, Stage] = {}

    def add(name: str, command: str, after: str, keys: Sequence[str], outputs: list[Path], does: Any) -> None:
        own = {k: v for k, v in settings.items() if k.startswith(tuple(keys)) and not k.startswith(_NO_EFFECT)}
        fingerprint = stages[after].fingerprint | {"model": config.model, "judge": judge} | own
        stages[name] = Stage(name, command, after, fingerprint, outputs, does)

    content = {"seed": config.seed, "data": _digest(splits)}
    files = [folder.split(name) for name in reversed(list(splits))]
    stages["data"] = Stage("data", "run", None, content, files, partial(_write_splits, splits), heavy=False)
    profile = ["instruction", "sampling.", "readout"]
    judging = ["judge.prompt", "judge.grading"]
    systems = {} if config.sft else {"base": "data"}
    if config.sft:
        add("drafts", "sft", "data", ["sft.drafts.", "sampling.", "judge.prompt"], [folder.drafts], work.drafts)
        sft = folder.path / "sft"
        add("sft", "sft", "drafts", ["sft.", *profile], [sft / "model", sft / "checkpoints"], work.sft)
        systems["sft"] = "sft"
    if config.train:
        train = folder.path / "train"
        add(
            "train",
            "train",
            "sft" if config.sft else "data",
            ["train.", *judging, *profile],
            [train / "model", train],
            work.train,
        )
        systems["grpo" if config.train.trainer_arguments.get("advantage") == "grpo" else "rlmf"] = "train"
    if config.evaluate:
        split = config.evaluate.split
        datasets = list(dict.fromkeys(str(question.dataset) for question in splits[split]))
        for system, after in systems.items():
            does = partial(work.evaluate, system=system, datasets=datasets)
            answers = [folder.answers(system, split, dataset) for dataset in datasets]
            add(f"evaluate:{system}:{split}", "evaluate", after, ["evaluate.", *judging, *profile], answers, does)
    return list(stages.values())


def _write_splits(splits: Splits, job: work.Job) -> None:
    for name, questions in splits.items():
        write_records(job.folder.split(name), questions)


def _digest(splits: Splits) -> str:
    digest = hashlib.sha256()
    for questions in splits.values():
        for question in questions:
            digest.update(question.model_dump_json(exclude_none=True).encode())
    return f"{sum(map(len, splits.values()))} questions, hash {digest.hexdigest()[:16]}"


def _flatten(values: dict[str, Any], prefix: str = "") -> list[tuple[str, Any]]:
    flat = []
    for key, value in values.items():
        flat += _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
    return flat
