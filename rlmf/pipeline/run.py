"""Running stages in order, and resuming."""

import logging
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from rlmf.data.questions import read_questions
from rlmf.data.splits import split_questions
from rlmf.evaluation.trained_on import save_trained_on
from rlmf.judge.client import Judge
from rlmf.judge.local import DEFAULT_JUDGE, serving
from rlmf.judge.verdicts import JudgeCost
from rlmf.models.samples import Reuse
from rlmf.pipeline import checks
from rlmf.pipeline.config import TRAINING_SECTIONS, Config, load_config
from rlmf.pipeline.folder import RunFolder, RunRecord
from rlmf.pipeline.forecast import check_and_forecast
from rlmf.pipeline.freshness import (
    HOLD_WEIGHTS,
    discard,
    is_finished,
    outdated_by,
    pending_among,
    refuse_changes,
    under_older_rules,
)
from rlmf.pipeline.isolation import in_own_processes
from rlmf.pipeline.job import BASE, Job
from rlmf.pipeline.pilot import with_limits
from rlmf.pipeline.planner import Splits, Stage, Work
from rlmf.pipeline.pools import seen_after
from rlmf.pipeline.recovery import rebuilt_record
from rlmf.pipeline.reuse import note_redraw, reuse_for
from rlmf.pipeline.stages import stages_of
from rlmf.pipeline.team import OwnTeam, Team
from rlmf.pipeline.window import within_the_window
from rlmf.report.outputs import check_folder, follow_config, remove_report
from rlmf.support.environment import prepare_environment
from rlmf.support.errors import UserError
from rlmf.support.files import write_text, writing
from rlmf.transport.budget import Budget

logger = logging.getLogger(__name__)

_WRITE_ANSWERS = ("evaluate", "rewrite")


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
    record: RunRecord
    reuse: Reuse

    @property
    def has_answers(self) -> bool:
        return any(stage.name.startswith(_WRITE_ANSWERS) for stage in self.stages)


def prepare(
    config: Config,
    command: str = "run",
    *,
    overwrite: bool = False,
    keep_samples: bool = False,
    dry_run: bool = False,
    team: Team | None = None,
) -> Run:
    """Check everything and write nothing. A command other than `run` takes only its own stages."""
    prepare_environment()
    team, folder = team or OwnTeam(config.processes), RunFolder.of(config)
    record = folder.record()
    if command != "run" and getattr(config, command) is None:
        raise UserError(f"The config has no {command} section, so there is nothing to do. Add `{command}: {{}}` to it.")
    if config.evaluate and command in ("run", "evaluate"):
        check_folder(folder.path)

    splits: Splits = {}
    needs_own_data = config.trains or config.select or not (config.evaluate and config.evaluate.data)
    questions = read_questions(config.data) if needs_own_data else []
    judge = Judge(config.judge).name if config.judge.urls else config.judge.model or DEFAULT_JUDGE
    if record.is_lost:
        logger.warning("%s is damaged or gone. It is made again from what the folder holds.", folder.path / "run.json")
        record = rebuilt_record(folder, judge)
    if needs_own_data:
        config = with_limits(config, questions, record, dry_run=dry_run)
        splits = split_questions(within_the_window(config, questions), config.data, config.seed)
        checks.check_data(config, splits)

    every = stages_of(config, folder, splits, judge)
    stages = [stage for stage in every if command in ("run", stage.command) or stage.name == "data"]
    stages, pending = _to_do(config, stages, record, overwrite=overwrite)
    if not overwrite:
        refuse_changes(pending, record, folder)
    if "select" in record.stages and not config.select and any(stage.name == "train" for stage in pending):
        logger.warning("%s holds a selection, which is not used: the config has no select section.", folder.path)
    reuse = reuse_for(config, record, redraws=overwrite and not keep_samples) if pending else Reuse()
    forecast = check_and_forecast(config, splits, pending, team, reuse) if pending else []
    needed = {name for stage in stages for name in stage.after}
    for earlier in every:
        if earlier not in stages and earlier.name in needed and not is_finished(earlier, record):
            raise UserError(
                f"{folder.path} holds no finished {earlier.name} stage with these settings. "
                f"Run `rlmf {earlier.command}` first, or `rlmf run`."
            )
    return Run(command, config, folder, team, stages, pending, forecast, record, reuse)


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
        with run.folder.updating(if_lost=run.record) as record:
            _make_way(run, record)
            record.seed = run.config.seed
            note_redraw(record, run.config, run.reuse, is_finished=False)
        write_text(run.folder.config, _as_stored(run).as_yaml())

        budget = Budget(run.config.max_requests) if run.config.endpoint else None
        job = Job(run.config, run.folder, judge, budget, run.reuse)
        for number, stage in enumerate(run.stages, start=1):
            finished = is_finished(stage, run.folder.record())
            logger.info("[%d/%d] %s%s", number, len(run.stages), stage.name, ": already done" * finished)
            if not finished:
                _run_stage(stage, job, run.team)
        with run.folder.updating() as record:
            note_redraw(record, run.config, run.reuse, is_finished=True)


def _to_do(
    config: Config, stages: list[Stage], record: RunRecord, *, overwrite: bool
) -> tuple[list[Stage], list[Stage]]:
    """The command's stages, and the pending ones among them."""
    older = under_older_rules(stages, record)
    # Even with its samples kept, a hosted model is asked again where it failed.
    hosted = {stage.name for stage in stages if config.endpoint and stage.requests}
    again = older | hosted if overwrite else set()
    if older - {stage.name for stage in pending_among(stages, record, again)}:
        options = "--overwrite --keep-samples" if config.endpoint else "--overwrite"
        logger.warning("The answers were judged and graded by an earlier release. Pass %s to do that again.", options)
        # The untrained model, graded by other rules, would be no fair baseline for them.
        added = {stage.name for stage in stages if stage.name.startswith(f"evaluate:{BASE}:")} - record.stages.keys()
        stages = [stage for stage in stages if not (config.sft and stage.name in added)]
    return stages, pending_among(stages, record, again)


def _make_way(run: Run, record: RunRecord) -> None:
    """Remove what is outdated, unless another command is using it."""
    outdated, held = outdated_by(run.pending, record), {stage.name for stage in run.pending}
    with ExitStack() as stack:
        if all(name.startswith(_WRITE_ANSWERS) for name in outdated):
            for name in outdated - held:
                stack.enter_context(run.folder.locked(name))
        else:
            # Any stage may be reading a model, also one that run.json does not list yet.
            stack.enter_context(run.folder.locked_but_for(held))
        follow_config(run.folder.path, run.config.evaluate.error_rate if run.config.evaluate else None)
        discard(outdated, run.pending, record, run.folder)
    if outdated:
        remove_report(run.folder.path)


def _run_stage(stage: Stage, job: Job, team: Team) -> None:
    entry = stage.record(job.folder, "started")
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
    if stage.name in HOLD_WEIGHTS or stage.name.startswith("checkpoints:"):
        save_trained_on(seen_after(job.config, job.questions("train")), stage.outputs[0])
    done = {"state": "finished", "seconds": round(time.monotonic() - started, 1), "judge_cost": cost}
    with job.folder.updating() as record:
        record.stages[stage.name] = entry.model_copy(update=done)


def _work(work: Work, job: Job) -> JudgeCost | None:
    with writing(job.folder.path):
        return work(job)


def _as_stored(run: Run) -> Config:
    """A command that runs one stage leaves the record of the others as it was."""
    path = run.folder.config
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
