"""Whether a stage's result still stands, and what must go when it does not."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path

from rlmf.core.records import Answer, Question
from rlmf.pipeline.folder import RULES, RunFolder, RunRecord, StageRecord
from rlmf.pipeline.planner import Stage
from rlmf.support.errors import UserError
from rlmf.support.files import read_records, remove

HOLD_WEIGHTS = ("sft", "train", "grpo", "fut", "esma")


def is_finished(stage: Stage, record: RunRecord) -> bool:
    entry = record.stages.get(stage.name)
    if not (entry and entry.state == "finished" and not _changes(stage, entry) and stage.outputs[0].exists()):
        return False
    return all(_whole_lines(path) >= len(questions) for path, questions in stage.questions.items())


def under_older_rules(stages: Sequence[Stage], record: RunRecord) -> set[str]:
    """The stages whose answers were judged and graded otherwise than they would be now."""
    return {s.name for s in stages if s.questions and s.name in record.stages and record.stages[s.name].rules < RULES}


def pending_among(stages: Sequence[Stage], record: RunRecord, again: Collection[str] = ()) -> list[Stage]:
    """`again` names stages to redo even if nothing has changed."""
    pending: list[Stage] = []
    for stage in stages:
        if stage.name in again or not is_finished(stage, record) or _redone(pending).intersection(stage.after):
            pending.append(stage)
    return pending


def refuse_changes(pending: Sequence[Stage], record: RunRecord, folder: RunFolder) -> None:
    for stage in pending:
        entry = record.stages.get(stage.name)
        # A stage that failed before it saved anything has nothing to lose.
        has_results = entry and any(_holds_a_result(folder.path / output) for output in entry.outputs)
        if entry and has_results and (keys := _changes(stage, entry)) and not _only_adds_rows(stage, entry):
            changed = "".join(
                f"  {key}: was {entry.fingerprint.get(key)!r:.80}, now {stage.fingerprint.get(key)!r:.80}\n"
                for key in keys
            )
            hosted = " That asks a hosted model anew, unless you add --keep-samples."
            raise UserError(
                f"The {stage.name} stage in {folder.path} was run with other settings:\n{changed}"
                "Use another --out, or pass --overwrite to redo it and what follows from it."
                + hosted
                * ("endpoint.urls" in stage.fingerprint)
            )
    for name, entry in record.stages.items():
        if name in HOLD_WEIGHTS and (missing := _redone(pending).intersection(entry.after)):
            raise UserError(
                f"The {name} stage in {folder.path} rests on the {min(missing)} stage, whose result is missing. "
                "Restore that, or pass --overwrite to redo both."
            )


def outdated_by(pending: Sequence[Stage], record: RunRecord) -> set[str]:
    """The changed stages and all that rests on them or on one that is redone, so that no stale answer is reported."""
    outdated = set()
    for stage in pending:
        entry = record.stages.get(stage.name)
        if entry and _changes(stage, entry) and not _only_adds_rows(stage, entry):
            # A checkpoint that was chosen, and is no longer asked for, must not stand in for the last one.
            outdated |= {stage.name, *(n for n in entry.after if n.startswith("checkpoints") and n not in stage.after)}
        if stage.name.startswith("checkpoints:"):
            # Nor must answers of the last one stand beside those of the one that is chosen now.
            trained = stage.name.removeprefix("checkpoints:")
            outdated |= {n for n, each in record.stages.items() if n.startswith("evaluate") and trained in each.after}
    while resting := {
        name
        for name, entry in record.stages.items()
        if name not in outdated and (outdated | _redone(pending)).intersection(entry.after)
    }:
        outdated |= resting
    return outdated & record.stages.keys()


def discard(outdated: Collection[str], pending: Sequence[Stage], record: RunRecord, folder: RunFolder) -> None:
    # The first system to be evaluated is the others' baseline, so one that is redone keeps its place.
    redone = {stage.name: stage for stage in pending if stage.questions and stage.name in record.stages}
    for name in outdated:
        for output in record.stages[name].outputs:
            if folder.path.resolve() in (folder.path / output).resolve().parents:
                remove(folder.path / output)
        if name not in redone:
            del record.stages[name]
    record.stages |= {name: stage.record(folder, "started") for name, stage in redone.items()}


def _redone(pending: Sequence[Stage]) -> set[str]:
    """The stages whose result may come out otherwise this time. The data cannot, since its content is fingerprinted."""
    return {stage.name for stage in pending} - {"data"}


def _changes(stage: Stage, entry: StageRecord) -> list[str]:
    was, now = entry.fingerprint, stage.fingerprint
    # A record need not say which weights it began with.
    passed_over = {*stage.moot, *({"weights"} - was.keys())}
    return [key for key in was | now if was.get(key) != now.get(key) and key not in passed_over]


def _only_adds_rows(stage: Stage, entry: StageRecord) -> bool:
    """Then every answer that it holds is made again, from the same samples."""
    if _changes(stage, entry) != ["evaluate.data"]:
        return False
    try:
        return all(
            set(map(_content, read_records(path, Answer))) <= set(map(_content, questions))
            for path, questions in stage.questions.items()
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
