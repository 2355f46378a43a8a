"""Running a command's stages in order, and resuming. It knows no stage by name."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from itertools import dropwhile, takewhile
from typing import TYPE_CHECKING

from rlmf.data.questions import read_questions
from rlmf.evaluation.trained_on import save_trained_on
from rlmf.judge.client import Judge
from rlmf.judge.local import DEFAULT_JUDGE, serving
from rlmf.models.journal import Reuse
from rlmf.models.model import Missing
from rlmf.pipeline import checks, resuming
from rlmf.pipeline.account import Account, add_to_run
from rlmf.pipeline.command_line import to_store
from rlmf.pipeline.config import Config
from rlmf.pipeline.forecast import count_requests, try_the_judge
from rlmf.pipeline.omissions import omissions_in_words, with_omissions
from rlmf.pipeline.pilot import with_limits
from rlmf.pipeline.processes import start_importing
from rlmf.pipeline.questions import seen_after, that_fit
from rlmf.pipeline.ranks import OwnRanks, Ranks, run_stage
from rlmf.pipeline.splitting import splits_for
from rlmf.pipeline.stage import Forecast, Outset, Plan, Run, Splits, Stage
from rlmf.pipeline.stages import STAGES, plan_for
from rlmf.pipeline.stages.start import is_an_adapter
from rlmf.runs import RunRecord
from rlmf.support.environment import prepare_environment
from rlmf.support.errors import UserError
from rlmf.support.files import write_text

if TYPE_CHECKING:
    from rlmf.metrics.findings import Findings
    from rlmf.report.page import Page

logger = logging.getLogger(__name__)

_TO_ASK_LESS = "--set evaluate.max_questions=N or --set evaluate.samples=K"


@dataclass(frozen=True)
class Schedule:
    """A plan that has passed every check, and what one command has left to do of it."""

    command: str
    plan: Plan
    ranks: Ranks
    stages: list[Stage]
    pending: list[Stage]
    forecast: list[str]
    """What the pending stages will cost, in words."""
    by_stage: Mapping[str, Forecast]
    reuse: Reuse
    kept: set[str]
    """The stages that add to what they have made."""
    account: Account


def prepare(
    config: Config,
    command: str = "run",
    *,
    overwrite: bool = False,
    keep_samples: bool = False,
    dry_run: bool = False,
    ranks: Ranks | None = None,
) -> Schedule:
    """Check everything and write nothing. A command other than `run` takes only its own stages."""
    prepare_environment()
    if command != "run" and getattr(config, command) is None:
        raise UserError(f"The config has no {command} section, so there is nothing to do. Add `{command}: {{}}` to it.")
    account = Account(config)
    with account.open():
        plan, ranks = _plan(config, dry_run=dry_run, overwrite=overwrite), ranks or OwnRanks(config.processes)
    own = [stage for stage in plan.stages.values() if command == "run" or stage.command in (command, None)]
    stages, pending = _to_do(plan, own, overwrite=overwrite)
    kept = resuming.going_on(plan, pending)
    if not overwrite:
        resuming.refuse_changes(pending, plan.record, plan.folder, kept)
    reuse = resuming.reuse_for(plan.config, plan.record, redraws=overwrite and not keep_samples) if pending else Reuse()
    if pending:
        checks.check_models(plan.config)
        account.spare_own_judge()
    by_stage = _check(plan, [*pending, *(stage for stage in stages if not stage.is_recorded)], ranks)
    forecast = _in_words(by_stage)
    if pending and config.endpoint:
        run = Run(plan.config, config.judge, reuse=reuse)
        missing = partial(_missing, run, pending)
        forecast += [count_requests(account, missing, _TO_ASK_LESS), *omissions_in_words(plan.config)]
        account.pairs = sum(stage.pairs or 0 for stage in pending)
    needed = {name for stage in stages for name in stage.after} - {stage.name for stage in own}
    for earlier in plan.stages.values():
        if earlier.name in needed and not resuming.is_finished(earlier, plan.record):
            raise UserError(
                f"{plan.folder.path} holds no finished {earlier.name} stage with these settings. "
                f"Run `rlmf {earlier.command}` first, or `rlmf run`."
            )
    return Schedule(command, plan, ranks, stages, pending, forecast, by_stage, reuse, kept, account)


def execute(schedule: Schedule) -> list["Findings | Page"]:
    """Gives what the stages have to show."""
    config, folder, stages = schedule.plan.config, schedule.plan.folder, schedule.stages
    for line in schedule.forecast:
        logger.info("%s", line)
    with ExitStack() as stack:
        for stage in schedule.pending:
            stack.enter_context(folder.locked(stage.name))
        if any(stage.place != "here" for stage in schedule.pending):
            start_importing()
        judge = config.judge
        if any(stage.pairs is not None for stage in schedule.pending):
            logger.info("Starting the judge." if not judge.urls else f"Using the judge at {', '.join(judge.urls)}.")
            judge = stack.enter_context(serving(judge)).model_copy(update={"has_answered": True})
        with folder.updating(if_lost=schedule.plan.record) as record:
            _make_way(
                schedule, record, list(takewhile(lambda each: not _has_a_model(schedule, each), schedule.pending))
            )
            record.seed = config.seed
            resuming.note_redraw(record, config, schedule.reuse, is_finished=False)
        write_text(folder.config, to_store(config, schedule.command).as_yaml())

        stack.enter_context(schedule.account.open(partial(add_to_run, folder)))
        run = Run(config, judge, schedule.account.model, schedule.reuse)
        # An evaluation has a trial of its own, on the model's answers.
        judged = [stage for stage in schedule.pending if schedule.by_stage[stage.name].pairs]
        if judge.is_chat and not all(stage.asks_a_hosted_model for stage in judged):
            try_the_judge(schedule.account, judge, schedule.plan.splits["train"], schedule.by_stage)
        for number, stage in enumerate(stages, start=1):
            is_done = resuming.is_finished(stage, folder.record())
            logger.info("[%d/%d] %s%s", number, len(stages), stage.name, ": already done" * is_done)
            if not is_done and stage.is_recorded:
                _run_and_record(stage, run, schedule)
            elif not is_done:
                run_stage(stage, run, schedule.ranks)
        with folder.updating() as record:
            resuming.note_redraw(record, config, schedule.reuse, is_finished=True)
    if schedule.pending:
        schedule.account.tell()
    return [result for stage in stages for result in stage.results(run)]


def _plan(config: Config, *, dry_run: bool, overwrite: bool) -> Plan:
    folder, record = config.folder, config.folder.record()
    needs_own_data = config.trains or config.select or not (config.evaluate and config.evaluate.data)
    questions = read_questions(config.data) if needs_own_data else []
    judge = Judge(config.judge).name if config.judge.urls else config.judge.model or DEFAULT_JUDGE
    if record.is_lost:
        logger.warning("%s is damaged or gone. It is made again from what the folder holds.", folder.record_file)
        record = resuming.rebuilt_record(folder, judge)
    config = with_omissions(config, record.stages.values())
    splits: Splits = {}
    has_more_data = False
    if needs_own_data:
        checks.check_start(config)
        config = with_limits(config, questions, record, dry_run=dry_run, overwrite=overwrite)
        splits, has_more_data = splits_for(config, that_fit(config, questions), record, overwrite=overwrite)
        checks.check_data(config, splits)
    return plan_for(
        config,
        splits,
        judge,
        record,
        Outset(config.trains and is_an_adapter(config), has_more_data, overwrite, dry_run),
    )


def _to_do(plan: Plan, stages: list[Stage], *, overwrite: bool) -> tuple[list[Stage], list[Stage]]:
    """The command's stages, and the pending ones among them."""
    record, is_hosted = plan.record, bool(plan.config.endpoint)
    older = resuming.under_older_rules(stages, record)
    # Even with its samples kept, a hosted model is asked again where it failed.
    hosted = {stage.name for stage in stages if is_hosted and stage.asks_a_hosted_model}
    again = older | hosted if overwrite else set()
    pending = resuming.pending_among(stages, record, again)
    if older - {stage.name for stage in pending}:
        logger.warning(
            "The answers were judged and graded by an earlier release. Pass %s to do that again.%s",
            "--overwrite --keep-samples" if is_hosted else "--overwrite",
            resuming.NOT_WHILE_GOING_ON * any(stage.goes_on for stage in pending),
        )
        stages = [stage for stage in stages if stage.name in record.stages or not stage.is_dispensable]
    return stages, resuming.pending_among(stages, record, again)


def _check(plan: Plan, stages: Sequence[Stage], ranks: Ranks) -> dict[str, Forecast]:
    """Gives what each will cost."""
    if any(stage.place == "ranks" for stage in stages):
        checks.check_weights(plan.config)
        if isinstance(ranks, OwnRanks):
            checks.check_gpus(ranks.size)
    return {stage.name: stage.check(plan, ranks.size) for stage in stages}


def _in_words(forecasts: Mapping[str, Forecast]) -> list[str]:
    lines = list(dict.fromkeys(each.note for each in forecasts.values() if each.note))
    if pairs := ", ".join(f"{name} {each.pairs:,}{each.per}" for name, each in forecasts.items() if each.pairs):
        lines.append(f"Judge pairs, before repeats and the cache, if each answer is one sentence: {pairs}.")
    return lines


def _missing(run: Run, stages: Sequence[Stage]) -> set[Missing]:
    return {each for stage in stages for each in stage.requests(run)}


def _has_a_model(schedule: Schedule, stage: Stage) -> bool:
    """One that it goes on from. That stays fit to serve, with its report and its fits, until the new one is there."""
    return stage.name in schedule.kept and stage.makes_weights and stage.outputs[0].exists()


def _make_way(schedule: Schedule, record: RunRecord, pending: Sequence[Stage]) -> None:
    """Remove what these stages outdate, unless another command is using it."""
    folder, held = schedule.plan.folder, {stage.name for stage in schedule.pending}
    outdated = resuming.outdated_by(pending, record, schedule.kept)
    with ExitStack() as stack:
        if all(record.stages[name].is_evaluation for name in outdated):
            for name in outdated - held:
                stack.enter_context(folder.locked(name))
        else:
            # Any stage may be reading a model, also one that run.json does not list yet.
            stack.enter_context(folder.locked_but_for(held))
        for kind in STAGES:
            kind.make_way(schedule.plan, outdated)
        resuming.discard(outdated, pending, record, folder)


def _run_and_record(stage: Stage, run: Run, schedule: Schedule) -> None:
    entry, had_a_model = stage.record(run.folder, "started"), _has_a_model(schedule, stage)
    with run.folder.updating() as record:
        record.stages[stage.name] = entry
    started = time.monotonic()
    if cost := run_stage(stage, run, schedule.ranks):
        logger.info("%s", cost)
    if entry.holds_weights:
        save_trained_on(seen_after(run.config, run.questions("train")), stage.outputs[0])
    done = {"state": "finished", "seconds": round(time.monotonic() - started, 1), "judge_cost": cost and asdict(cost)}
    with run.folder.updating() as record:
        if had_a_model:
            _make_way(schedule, record, list(dropwhile(lambda each: each is not stage, schedule.pending)))
        record.stages[stage.name] = entry.model_copy(update=done)
