"""Running stages in order, and resuming."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from rlmf.core.environment import prepare_environment
from rlmf.core.errors import UserError
from rlmf.core.files import write_text, writing
from rlmf.data.questions import read_questions
from rlmf.data.splits import split_questions
from rlmf.judge.client import Judge
from rlmf.judge.local import DEFAULT_JUDGE, serving
from rlmf.judge.verdicts import JudgeCost
from rlmf.pipeline import checks
from rlmf.pipeline.config import TRAINING_SECTIONS, Config, load_config
from rlmf.pipeline.folder import RunFolder, StageRecord
from rlmf.pipeline.freshness import discard_outdated, is_finished, pending_among, refuse_changes
from rlmf.pipeline.isolation import in_own_processes
from rlmf.pipeline.job import Job
from rlmf.pipeline.planner import Splits, Stage, Work
from rlmf.pipeline.stages import stages_of
from rlmf.pipeline.team import OwnTeam, Team
from rlmf.pipeline.window import within_the_window
from rlmf.transport.budget import Budget

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A config that has passed every check, and what is left to do for it."""

    command: str
    config: Config
    folder: RunFolder
    team: Team
    stages: list[Stage]
    pending: list[Stage]
    forecast: list[str]
    """What the pending stages will cost, in words."""

    @property
    def has_answers(self) -> bool:
        return any(stage.name.startswith(("evaluate", "rewrite")) for stage in self.stages)


def prepare(config: Config, command: str = "run", *, overwrite: bool = False, team: Team | None = None) -> Run:
    """Check everything and write nothing. A command other than `run` takes only its own stages."""
    prepare_environment()
    team, folder = team or OwnTeam(config.processes), RunFolder.of(config)
    record = folder.record()
    if command != "run" and getattr(config, command) is None:
        raise UserError(f"The config has no {command} section, so there is nothing to do. Add `{command}: {{}}` to it.")
    splits: Splits = {}
    needs_own_data = config.trains or config.select or not (config.evaluate and config.evaluate.data)
    questions = read_questions(config.data) if needs_own_data else []
    judge = Judge(config.judge).name if config.judge.urls else config.judge.model or DEFAULT_JUDGE
    if needs_own_data:
        splits = split_questions(within_the_window(config, questions), config.data, config.seed)
        checks.check_data(config, splits)
    every = stages_of(config, folder, splits, judge)

    stages = [stage for stage in every if command in ("run", stage.command) or stage.name == "data"]
    pending = pending_among(stages, record)
    if not overwrite:
        refuse_changes(pending, record, folder)
    if "select" in record.stages and not config.select and any(stage.name == "train" for stage in pending):
        logger.warning("%s holds a selection, which is not used: the config has no select section.", folder.path)
    forecast = _check_pending(config, splits, pending, team) if pending else []
    needed = {name for stage in stages for name in stage.after}
    for earlier in every:
        if earlier not in stages and earlier.name in needed and not is_finished(earlier, record):
            raise UserError(
                f"{folder.path} holds no finished {earlier.name} stage with these settings. "
                f"Run `rlmf {earlier.command}` first, or `rlmf run`."
            )
    return Run(command, config, folder, team, stages, pending, forecast)


def execute(run: Run) -> None:
    for line in run.forecast:
        logger.info("%s", line)
    with ExitStack() as stack:
        for stage in run.pending:
            stack.enter_context(run.folder.locked(stage.name))
        judge = run.config.judge
        if any(stage.pairs is not None for stage in run.pending):
            logger.info("Starting the judge." if not judge.urls else f"Using the judge at {', '.join(judge.urls)}.")
            judge = stack.enter_context(serving(judge)).model_copy(update={"has_answered": True})
        with run.folder.updating() as record:
            record.seed = run.config.seed
            discard_outdated(run.pending, record, run.folder)
        write_text(run.folder.path / "config.yaml", _as_stored(run).as_yaml())
        job = Job(run.config, run.folder, judge, Budget(run.config.max_requests) if run.config.endpoint else None)
        for number, stage in enumerate(run.stages, start=1):
            finished = is_finished(stage, run.folder.record())
            logger.info("[%d/%d] %s%s", number, len(run.stages), stage.name, ": already done" * finished)
            if not finished:
                _run_stage(stage, job, run.team)


def _check_pending(config: Config, splits: Splits, pending: Sequence[Stage], team: Team) -> list[str]:
    names, forecast = {stage.name for stage in pending}, []
    pairs = {stage.name: stage.pairs for stage in pending if stage.pairs is not None}
    checks.check_models(config)
    if "sft" in names and config.sft and config.sft.from_run:
        checks.check_borrowed_sft(config, splits, config.sft.from_run)
    if any(stage.place == "team" for stage in pending):
        checks.check_weights(config)
        if isinstance(team, OwnTeam):
            checks.check_gpus(team.size)
    if config.train and (rl := names & {"train", "grpo"}):
        arithmetic, rl_pairs = checks.rehearse_rl(config, config.train, splits, team.size)
        forecast.append(arithmetic)
        pairs |= dict.fromkeys(rl, rl_pairs)
    if pairs:
        each = ", ".join(
            f"{name} {count:,}" + " a checkpoint" * name.startswith("checkpoints") for name, count in pairs.items()
        )
        forecast.append(f"Judge pairs, before repeats and the cache, if each answer is one sentence: {each}.")
    if config.endpoint:
        forecast.append(_check_requests(config, pending))
    return forecast


def _check_requests(config: Config, pending: Sequence[Stage]) -> str:
    job = Job(config, RunFolder.of(config), config.judge)
    wanted = [keys for stage in pending if stage.requests and (keys := stage.requests(job))]
    count = len(set().union(*wanted))
    said = f"{config.model} will get {count:,} requests, and a trial or two before each system's."
    if config.max_requests and count + len(wanted) > config.max_requests:
        raise UserError(
            f"{said} The cap is {config.max_requests:,}. Raise it with --max-requests, or ask less with "
            "--set evaluate.max_questions=N or --set evaluate.samples=K."
        )
    return said


def _run_stage(stage: Stage, job: Job, team: Team) -> None:
    outputs = [path.relative_to(job.folder.path).as_posix() for path in stage.outputs]
    entry = StageRecord(state="started", after=list(stage.after), fingerprint=stage.fingerprint, outputs=outputs)
    with job.folder.updating() as record:
        record.stages[stage.name] = entry
    started, work = time.monotonic(), partial(_work, stage.work, job)
    if stage.place == "team":
        sharded = any(getattr(section, "deepspeed", None) for section in (job.config.sft, job.config.train))
        cost = team.run(stage.name, work, needs_a_group=sharded)
    else:
        cost = in_own_processes(stage.name, work) if stage.place == "alone" else work()
    if cost:
        logger.info("%s", cost)
    done = {"state": "finished", "seconds": round(time.monotonic() - started, 1), "judge_cost": cost}
    with job.folder.updating() as record:
        record.stages[stage.name] = entry.model_copy(update=done)


def _work(work: Work, job: Job) -> JudgeCost | None:
    with writing(job.folder.path):
        return work(job)


def _as_stored(run: Run) -> Config:
    """A command that runs one stage leaves the record of the others as it was."""
    path = run.folder.path / "config.yaml"
    if not path.exists() or (run.command == "run" and run.config.trains):
        return run.config
    stored, finished = load_config(str(path)), run.folder.record().stages
    if not run.config.trains and finished.keys() & {"drafts", "sft", "train", "esma"}:
        # Another model is evaluated beside the run's own.
        return stored
    kept = [name for name in TRAINING_SECTIONS if name != run.command and name in finished]
    if run.config.trains and run.config.evaluate and run.config.evaluate.data:
        kept.append("evaluate")
    return run.config.model_copy(update={name: getattr(stored, name) for name in kept})
