"""Running stages in order, and resuming."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rlmf.core.errors import UserError
from rlmf.core.files import remove, write_text
from rlmf.data.questions import read_questions
from rlmf.data.splits import split_questions
from rlmf.judge.client import Judge
from rlmf.judge.local import DEFAULT_JUDGE, serving
from rlmf.pipeline import checks
from rlmf.pipeline.config import Config, load_config
from rlmf.pipeline.folder import RunFolder, RunRecord, StageRecord
from rlmf.pipeline.isolation import in_own_process, prepare_environment
from rlmf.pipeline.stages import Stage, plan
from rlmf.pipeline.work import Job

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A config that has passed every check, and what is left to do for it."""

    command: str
    config: Config
    folder: RunFolder
    stages: list[Stage]
    pending: list[Stage]

    @property
    def answer_files(self) -> list[Path]:
        return [path for stage in self.stages if stage.command == "evaluate" for path in stage.outputs]


def prepare(config: Config, command: str = "run", *, overwrite: bool = False) -> Run:
    """Check everything and write nothing. A command other than `run` takes only its own stages."""
    prepare_environment()
    checks.check_one_process()
    folder = RunFolder(Path(config.out).expanduser())
    record = folder.record()
    questions = read_questions(config.data)
    judge = Judge(config.judge).name if config.judge.urls else config.judge.model or DEFAULT_JUDGE
    splits = split_questions(checks.within_the_window(config, questions), config.data, config.seed)
    checks.check_splits(config, splits)
    every = plan(config, folder, splits, judge)

    stages = [stage for stage in every if command in ("run", stage.command) or stage.name == "data"]
    if len(stages) == 1 and command != "run":
        raise UserError(f"The config sets {command} to null, so there is nothing to do.")
    pending: list[Stage] = []
    for stage in stages:
        if not _is_finished(stage, record) or stage.after in _retrained(pending):
            pending.append(stage)
    if pending:
        checks.check_training(config, splits)
    if not overwrite:
        _refuse_changes(pending, record, folder)
    for earlier in every:
        if earlier not in stages and any(s.after == earlier.name for s in stages) and not _is_finished(earlier, record):
            raise UserError(
                f"{folder.path} holds no finished {earlier.name} stage with these settings. "
                f"Run `rlmf {earlier.command}` first, or `rlmf run`."
            )
    return Run(command, config, folder, stages, pending)


def execute(run: Run) -> None:
    with ExitStack() as stack:
        for stage in run.pending:
            stack.enter_context(run.folder.locked(stage.name))
        judge = run.config.judge
        if any(stage.heavy for stage in run.pending):
            logger.info("Starting the judge." if not judge.urls else f"Using the judge at {', '.join(judge.urls)}.")
            judge = stack.enter_context(serving(judge))
        with run.folder.updating() as record:
            record.seed = run.config.seed
            _discard_outdated(run, record)
        write_text(run.folder.path / "config.yaml", _as_stored(run).as_yaml())
        for number, stage in enumerate(run.stages, start=1):
            finished = _is_finished(stage, run.folder.record())
            logger.info("[%d/%d] %s%s", number, len(run.stages), stage.name, ": already done" * finished)
            if not finished:
                _run_stage(stage, Job(run.config, run.folder, judge))


def _run_stage(stage: Stage, job: Job) -> None:
    outputs = [path.relative_to(job.folder.path).as_posix() for path in stage.outputs]
    entry = StageRecord(state="started", after=stage.after, fingerprint=stage.fingerprint, outputs=outputs)
    with job.folder.updating() as record:
        record.stages[stage.name] = entry
    started = time.monotonic()
    cost = in_own_process(stage.name, partial(stage.work, job)) if stage.heavy else stage.work(job)
    if cost:
        logger.info("%s", cost)
    done = {"state": "finished", "seconds": round(time.monotonic() - started, 1), "judge_cost": cost}
    with job.folder.updating() as record:
        record.stages[stage.name] = entry.model_copy(update=done)


def _retrained(pending: Sequence[Stage]) -> set[str]:
    """The stages whose result may come out otherwise this time. The data cannot, since its content is fingerprinted."""
    return {stage.name for stage in pending if stage.heavy}


def _as_stored(run: Run) -> Config:
    """A command that runs one stage leaves the record of the others as it was."""
    path = run.folder.path / "config.yaml"
    if run.command == "run" or not path.exists():
        return run.config
    stored, finished = load_config(str(path)), run.folder.record().stages
    kept = [name for name in ("sft", "train") if name != run.command and name in finished]
    return run.config.model_copy(update={name: getattr(stored, name) for name in kept})


def _is_finished(stage: Stage, record: RunRecord) -> bool:
    entry = record.stages.get(stage.name)
    return bool(entry and entry.state == "finished" and not _changes(stage, entry) and stage.outputs[0].exists())


def _changes(stage: Stage, entry: StageRecord) -> list[str]:
    was, now = entry.fingerprint, stage.fingerprint
    return [key for key in was | now if was.get(key) != now.get(key)]


def _refuse_changes(stages: Sequence[Stage], record: RunRecord, folder: RunFolder) -> None:
    for stage in stages:
        entry = record.stages.get(stage.name)
        # A stage that failed before it saved anything has nothing to lose.
        has_results = entry and any(_holds_a_file(folder.path / output) for output in entry.outputs)
        if entry and has_results and (keys := _changes(stage, entry)):
            changed = "".join(
                f"  {key}: was {entry.fingerprint.get(key)!r:.80}, now {stage.fingerprint.get(key)!r:.80}\n"
                for key in keys
            )
            raise UserError(
                f"The {stage.name} stage in {folder.path} was run with other settings:\n{changed}"
                "Use another --out, or pass --overwrite to redo it and what follows from it."
            )
    for name, entry in record.stages.items():
        if name in ("sft", "train") and entry.after in _retrained(stages):
            raise UserError(
                f"The {name} stage in {folder.path} rests on the {entry.after} stage, whose result is missing. "
                "Restore that, or pass --overwrite to redo both."
            )


def _holds_a_file(path: Path) -> bool:
    return path.is_file() or any(each.is_file() for each in path.rglob("*"))


def _discard_outdated(run: Run, record: RunRecord) -> None:
    """Remove the results of changed stages and of all that rests on them, so that no stale answer is reported."""
    outdated = {
        stage.name
        for stage in run.pending
        if stage.name in record.stages and _changes(stage, record.stages[stage.name])
    }
    for name, entry in list(record.stages.items()):
        if name in outdated or entry.after in outdated | _retrained(run.pending):
            outdated.add(name)
            for output in entry.outputs:
                path = run.folder.path / output
                if run.folder.path.resolve() in path.resolve().parents:
                    remove(path)
            del record.stages[name]
    if outdated:
        for stale in ("summary.json", "report.html"):
            remove(run.folder.path / stale)
