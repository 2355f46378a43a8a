"""The answers files that some paths hold, in the order that decides the baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from rlmf.analysis.runs import RecordedRun
from rlmf.analysis.variants import SystemFolder
from rlmf.support.errors import UserError

Part = str | int
"""`test`, `validation`, a checkpoint's step, or `file` for a row outside a run folder that names no split."""


@dataclass(frozen=True)
class AnswersFile:
    path: Path
    given: Path
    """The path that the user named."""
    source: SystemFolder | None
    part: Part | None
    """None where it is not read as a part of its run."""

    @cached_property
    def stem(self) -> str:
        """It may become a name in the report, and a file's name need not be valid Unicode."""
        return self.path.stem.encode(errors="replace").decode()


def files_in(paths: Sequence[Path]) -> list[AnswersFile]:
    """Each once, at its first place. One that is named alone and with its run is read as a part of the run."""
    found: dict[Path, AnswersFile] = {}
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist. Name an answers file or a run folder.")
        for file in _of_a_run(path) if (path / "eval").is_dir() else _loose(path):
            if (earlier := found.get(file.path.resolve())) is None or (earlier.part is None and file.part is not None):
                found[file.path.resolve()] = file
    return list(found.values())


def _of_a_run(path: Path) -> Iterator[AnswersFile]:
    run = RecordedRun(path)
    run.check_whole(path)
    evaluated = {name: number for number, name in enumerate(run.evaluated())}
    systems = _oldest_first(list(path.glob("eval/[!.]*/")))
    for system in sorted(systems, key=lambda each: evaluated.get(each.name, len(evaluated))):
        parts: dict[Path, Part] = {system: "test", system / "validation": "validation"}
        for checkpoint in sorted(system.glob("checkpoint-*/")):
            if (step := checkpoint.name.removeprefix("checkpoint-")).isdecimal():
                parts[checkpoint] = int(step)
        for folder, part in parts.items():
            yield from (AnswersFile(file, path, SystemFolder(run, system.name), part) for file in _listed(folder))


def _loose(path: Path) -> Iterator[AnswersFile]:
    around = cache(RecordedRun.around)
    for file in _oldest_first(_listed(path)) if path.is_dir() else [path]:
        source = None
        if run := around(file.resolve().parent):
            parts = file.resolve().relative_to(run.path).parts
            if len(parts) > 2 and parts[0] == "eval":
                run.check_whole(file)
                source = SystemFolder(run, parts[1])
        yield AnswersFile(file, path, source, None)


def _oldest_first(paths: list[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: (path.stat().st_mtime_ns, path.name))


def _listed(folder: Path) -> list[Path]:
    # A name that starts with a dot is a file that is still being written.
    return sorted(folder.glob("[!.]*.jsonl"))
