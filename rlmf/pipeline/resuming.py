"""What a run folder holds that still stands, and what must go when it does not."""

import json
import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from rlmf.core.records import Answer, Question
from rlmf.data.splits import SPLITS
from rlmf.models.journal import Reuse, now
from rlmf.models.profile import saved_profile
from rlmf.pipeline.config import TRAINING_SECTIONS, Config, load_config
from rlmf.pipeline.stage import GROWING_KEYS, Plan, Stage
from rlmf.pipeline.stages import plan_for
from rlmf.runs import RULES, Redraw, RunFolder, RunRecord, StageRecord
from rlmf.support.errors import UserError
from rlmf.support.files import read_records, remove

_TO_GO_ON = (
    "\nThat discards its training. A run goes on with more steps, from its last checkpoint, and with data that still "
    "holds all its earlier rows. To train its model further in any other way, pass the run as --model."
)
NOT_WHILE_GOING_ON = " Let the run go on first: with more steps or rows, --overwrite would start its training over."


def is_finished(stage: Stage, record: RunRecord) -> bool:
    """Whether it is recorded as finished under these settings, and its files are still there and whole."""
    entry = record.stages.get(stage.name)
    if not (entry and entry.state == "finished" and not stage.changes_since(entry) and stage.outputs[0].exists()):
        return False
    return all(_whole_lines(path) >= len(questions) for path, questions in stage.answer_files().items())


def under_older_rules(stages: Sequence[Stage], record: RunRecord) -> set[str]:
    """The stages whose answers were judged and graded otherwise than they would be now."""
    older = {name for name, entry in record.stages.items() if entry.rules < RULES}
    return {stage.name for stage in stages if stage.answer_files()} & older


def pending_among(stages: Sequence[Stage], record: RunRecord, again: Collection[str] = ()) -> list[Stage]:
    """`again` names stages to redo even if nothing has changed."""
    pending: list[Stage] = []
    for stage in (each for each in stages if each.is_recorded):
        if stage.name in again or not is_finished(stage, record) or _redone(pending).intersection(stage.after):
            pending.append(stage)
    return pending


def going_on(plan: Plan, pending: Sequence[Stage]) -> set[str]:
    """The stages that add to what they have made. None can that rests on weights which are trained anew."""
    anew = {stage.name for stage in pending if stage.makes_weights and not stage.goes_on}
    for stage in plan.stages.values():
        if anew.intersection(stage.after):
            anew.add(stage.name)
    return {stage.name for stage in plan.stages.values() if stage.goes_on} - anew


def refuse_changes(pending: Sequence[Stage], record: RunRecord, folder: RunFolder, kept: Collection[str]) -> None:
    """`kept` names the stages that go on."""
    for stage in (each for each in pending if each.name not in kept):
        entry = record.stages.get(stage.name)
        # A stage that failed before it saved anything has nothing to lose.
        has_results = entry and any(_holds_a_result(folder.path / output) for output in entry.outputs)
        if entry and has_results and (keys := stage.changes_since(entry)) and not _loses_nothing(stage, entry):
            changed = "".join(
                f"  {key}: was {entry.fingerprint.get(key)!r:.80}, now {stage.fingerprint.get(key)!r:.80}\n"
                for key in keys
            )
            has_trained = any(each.holds_weights for each in record.stages.values())
            command = shlex.join(["rlmf", "run", str(folder.path)])
            as_it_was = f"If the config has changed since, `{command}` goes on with the run's own settings.\n"
            has_its_own = folder.is_a_run and any(name in record.stages for name in ("drafts", *TRAINING_SECTIONS))
            hosted = " That asks a hosted model anew, unless you add --keep-samples."
            raise UserError(
                f"The {stage.name} stage in {folder.path} was run with other settings:\n{changed}"
                + as_it_was * has_its_own
                + "Use another --out, or pass --overwrite to redo it and what follows from it."
                + hosted * ("endpoint.urls" in stage.fingerprint)
                + _TO_GO_ON * (has_trained and set(keys) <= set(GROWING_KEYS))
                + NOT_WHILE_GOING_ON * (not stage.makes_weights and any(each.name in kept for each in pending))
            )
    for name, entry in record.stages.items():
        if entry.holds_weights and name not in kept and (missing := _redone(pending).intersection(entry.after)):
            raise UserError(
                f"The {name} stage in {folder.path} rests on the {min(missing)} stage, whose result is missing. "
                "Restore that, or pass --overwrite to redo both."
            )


def outdated_by(pending: Sequence[Stage], record: RunRecord, kept: Collection[str]) -> set[str]:
    """The changed stages and all that rests on them or on one that is redone, so that no stale answer is reported."""
    outdated = set()
    for stage in (each for each in pending if each.name not in kept):
        entry = record.stages.get(stage.name)
        has_changed = bool(entry and stage.changes_since(entry) and not _only_adds_rows(stage, entry))
        outdated |= stage.outdates(record, has_changed=has_changed) | ({stage.name} if has_changed else set())
    while resting := {
        name
        for name, entry in record.stages.items()
        if name not in outdated and name not in kept and (outdated | _redone(pending)).intersection(entry.after)
    }:
        outdated |= resting
    return outdated & record.stages.keys()


def discard(outdated: Collection[str], pending: Sequence[Stage], record: RunRecord, folder: RunFolder) -> None:
    """Remove the outdated stages' files and entries. Nothing outside the run's folder is touched."""
    # The first system to be evaluated is the others' baseline, so one that is redone keeps its place.
    redone = {stage.name: stage for stage in pending if stage.answer_files() and stage.name in record.stages}
    for name in outdated:
        for output in record.stages[name].outputs:
            if folder.path.resolve() in (folder.path / output).resolve().parents:
                remove(folder.path / output)
        if name not in redone:
            del record.stages[name]
    record.stages |= {name: stage.record(folder, "started") for name, stage in redone.items()}


def rebuilt_record(folder: RunFolder, judge: str) -> RunRecord:
    """In place of a run.json that is damaged or gone: the stages that train, as the stored settings describe them.

    Answers are made again from the samples.
    """
    record = RunRecord(is_lost=True)
    if not (any(folder.path.glob("*/model")) or any((folder.path / name).exists() for name in TRAINING_SECTIONS)):
        return record
    if not (folder.config.is_file() and all(folder.split(name).is_file() for name in SPLITS)):
        raise UserError(
            f"{folder.record_file} is damaged or gone, and cannot be made again without config.yaml and data/. "
            "Restore one of them, or use another --out."
        )
    stored = load_config(str(folder.config), {"out": str(folder.path)})
    splits = {name: list(read_records(folder.split(name), Question)) for name in SPLITS}
    for stage in plan_for(stored, splits, judge).stages.values():
        if any(path.exists() for path in stage.outputs):
            # RL keeps its earlier model while it goes on.
            step = stage.makes_weights and saved_profile(stage.outputs[0]).step
            is_behind = step and step < float(stage.fingerprint.get("train.max_steps", 0))
            entry = stage.record(folder, "finished" if stage.outputs[0].exists() and not is_behind else "started")
            record.stages |= {} if entry.is_evaluation else {stage.name: entry}
    return record


def reuse_for(config: Config, record: RunRecord, *, redraws: bool) -> Reuse:
    """Which samples may serve again. With `redraws`, none that a hosted model gave before now.

    A redraw that was interrupted goes on.
    """
    if not config.endpoint:
        return Reuse(None, _row_ids(config.folder))
    last = record.redraws.get(config.model)
    since = now() if redraws and (last is None or last.is_finished) else last.since if last else None
    return Reuse(since, _row_ids(config.folder))


def note_redraw(record: RunRecord, config: Config, reuse: Reuse, *, is_finished: bool) -> None:
    """Record since when a hosted model's samples count, so that an interrupted --overwrite goes on."""
    last = record.redraws.get(config.model)
    if reuse.since and (is_finished or last is None or last.since != reuse.since):
        record.redraws[config.model] = Redraw(since=reuse.since, is_finished=is_finished)


def _row_ids(folder: RunFolder) -> dict[str, set[str | None]]:
    ids: dict[str, set[str | None]] = defaultdict(set)
    for path in (*folder.path.glob("eval/**/*.jsonl"), folder.split("test"), folder.split("validation")):
        with suppress(UserError, FileNotFoundError):
            for question in read_records(path, Question):
                ids[question.question].add(question.id)
    return dict(ids)


def _redone(pending: Sequence[Stage]) -> set[str]:
    """The stages whose result may come out otherwise this time."""
    return {stage.name for stage in pending if stage.uses_the_model}


def _loses_nothing(stage: Stage, entry: StageRecord) -> bool:
    """Then it is redone without --overwrite, which would also ask a hosted model anew."""
    return set(stage.changes_since(entry)) <= set(stage.free) or _only_adds_rows(stage, entry)


def _only_adds_rows(stage: Stage, entry: StageRecord) -> bool:
    """Then every answer that it holds is made again, from the same samples."""
    if stage.changes_since(entry) != ["evaluate.data"]:
        return False
    try:
        return all(
            set(map(_content, read_records(path, Answer))) <= set(map(_content, questions))
            for path, questions in stage.answer_files().items()
            if path.exists()
        )
    except UserError:
        return False


def _content(question: Question) -> str:
    return question.model_dump_json(include={"question", "gold", "messages", "context", "choices"})


def _whole_lines(path: Path) -> int:
    count, last = 0, b""
    try:
        with path.open("rb") as file:
            for last in filter(bytes.strip, file):  # noqa: B007
                count += 1
        json.loads(last)
    except (FileNotFoundError, ValueError):
        return max(0, count - 1)
    return count


def _holds_a_result(path: Path) -> bool:
    return path.is_file() or any(each.is_file() and each.stat().st_size for each in path.rglob("*"))
