"""Whether a stage's result still stands, and what must go when it does not."""

from collections.abc import Sequence
from pathlib import Path

from rlmf.core.errors import UserError
from rlmf.core.files import remove
from rlmf.pipeline.folder import RunFolder, RunRecord, StageRecord
from rlmf.pipeline.planner import Stage

_HOLD_WEIGHTS = ("sft", "train", "grpo", "fut", "esma")


def is_finished(stage: Stage, record: RunRecord) -> bool:
    entry = record.stages.get(stage.name)
    return bool(entry and entry.state == "finished" and not _changes(stage, entry) and stage.outputs[0].exists())


def pending_among(stages: Sequence[Stage], record: RunRecord) -> list[Stage]:
    pending: list[Stage] = []
    for stage in stages:
        if not is_finished(stage, record) or _redone(pending).intersection(stage.after):
            pending.append(stage)
    return pending


def refuse_changes(pending: Sequence[Stage], record: RunRecord, folder: RunFolder) -> None:
    for stage in pending:
        entry = record.stages.get(stage.name)
        # A stage that failed before it saved anything has nothing to lose.
        has_results = entry and any(_holds_a_result(folder.path / output) for output in entry.outputs)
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
        if name in _HOLD_WEIGHTS and (missing := _redone(pending).intersection(entry.after)):
            raise UserError(
                f"The {name} stage in {folder.path} rests on the {min(missing)} stage, whose result is missing. "
                "Restore that, or pass --overwrite to redo both."
            )


def discard_outdated(pending: Sequence[Stage], record: RunRecord, folder: RunFolder) -> None:
    """Remove the results of changed stages and of all that rests on them, so that no stale answer is reported."""
    outdated = set()
    for stage in pending:
        if (entry := record.stages.get(stage.name)) and _changes(stage, entry):
            # A checkpoint that was chosen, and is no longer asked for, must not stand in for the last one.
            outdated |= {stage.name, *(n for n in entry.after if n.startswith("checkpoints") and n not in stage.after)}
        if stage.name.startswith("checkpoints:"):
            # Nor must answers of the last one stand beside those of the one that is chosen now.
            trained = stage.name.removeprefix("checkpoints:")
            outdated |= {n for n, each in record.stages.items() if n.startswith("evaluate") and trained in each.after}
    while stale := [
        name
        for name, entry in record.stages.items()
        if name in outdated or (outdated | _redone(pending)).intersection(entry.after)
    ]:
        outdated.update(stale)
        for name in stale:
            for output in record.stages.pop(name).outputs:
                if folder.path.resolve() in (folder.path / output).resolve().parents:
                    remove(folder.path / output)
    if outdated:
        for name in ("summary.json", "summary.csv", "report.html", "report-plots"):
            remove(folder.path / name)


def _redone(pending: Sequence[Stage]) -> set[str]:
    """The stages whose result may come out otherwise this time. The data cannot, since its content is fingerprinted."""
    return {stage.name for stage in pending} - {"data"}


def _changes(stage: Stage, entry: StageRecord) -> list[str]:
    was, now = entry.fingerprint, stage.fingerprint
    return [key for key in was | now if was.get(key) != now.get(key)]


def _holds_a_result(path: Path) -> bool:
    return path.is_file() or any(each.is_file() and each.stat().st_size for each in path.rglob("*"))
