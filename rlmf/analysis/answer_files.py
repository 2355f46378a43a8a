"""The answers files that some paths hold, in the order that decides the baseline."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from rlmf.analysis.variants import SystemFolder
from rlmf.readouts.calibration import Calibration, read_calibration
from rlmf.runs import RunFolder, StageRecord
from rlmf.support.errors import DamagedError, UserError

logger = logging.getLogger(__name__)

Part = str | int
"""`test`, `validation`, a checkpoint's step, or `file` for a row outside a run folder that names no split."""


@dataclass(frozen=True)
class GivenPath:
    """What the user asked to have reported: `PATH`, or `NAME=PATH`."""

    path: Path
    name: str | None = None
    only: str | None = None
    """The system that `name` stands for, where the path holds several."""

    @classmethod
    def parse(cls, argument: str) -> "GivenPath":
        """An argument that exists is a path, even if it holds an equals sign."""
        name, is_named, path = argument.partition("=")
        # Sweeps call their folders `lr=1e-5`.
        if not is_named or Path(argument).exists():
            return cls(Path(argument))
        named = Path(path).expanduser() if path.startswith("~/") else Path(path)
        if not (name.strip() and path and named.exists()):
            raise UserError(f"{argument} does not exist, and is no NAME=PATH of an answers file or a run folder.")
        return cls(named, name.strip().encode(errors="replace").decode())


@dataclass(frozen=True)
class AnswersFile:
    """One file of answers, the argument that led to it, and its system's folder if it lies in a run."""

    path: Path
    given: GivenPath
    source: SystemFolder | None
    part: Part | None
    """None where it is not read as a part of its run."""

    @cached_property
    def stem(self) -> str:
        """It may become a name in the report, and a file's name need not be valid Unicode."""
        return self.path.stem.encode(errors="replace").decode()

    @cached_property
    def origin(self) -> Path:
        """Its run, or else the path that the user gave."""
        return (self.source.run.path if self.source else self.given.path).resolve()

    def calibration(self, *, of_the_file: bool = False) -> Calibration | None:
        """Its system's, or the one that a run keeps beside its answers on other data. A released run has neither."""
        if self.source is None:
            return None
        beside = self.path.with_suffix(".calibration.json")
        path = beside if of_the_file and beside.is_file() else self.source.run.calibration(self.source.folder)
        try:
            return read_calibration(path) if path.is_file() else None
        except DamagedError:
            # No score rests on it.
            logger.warning("%s is damaged, so the report cannot say how the read-out was chosen.", path)
            return None

    def system_of(self, written: str | None) -> str:
        """The system of a row, before the user names it otherwise."""
        return written or (self.source.folder if self.source and self.part is not None else self.stem)


def files_in(paths: Sequence[GivenPath]) -> list[AnswersFile]:
    """Each once, at its first place. One that is named alone and with its run is read as a part of the run.

    Within a run, the systems come as they were evaluated. In any other folder, the oldest file comes first.
    """
    found: dict[tuple[Path, str | None], AnswersFile] = {}
    for given in paths:
        if not given.path.exists():
            raise UserError(f"{given.path} does not exist. Name an answers file or a run folder.")
        for file in _of_a_run(given) if (given.path / "eval").is_dir() else _loose(given):
            key = file.path.resolve(), given.name
            if (earlier := found.get(key)) is None or (earlier.part is None and file.part is not None):
                found[key] = file
    return list(found.values())


def _of_a_run(given: GivenPath) -> Iterator[AnswersFile]:
    path = given.path
    run = RunFolder(path)
    stages = _stages(run)
    _check_whole(run, stages, path)
    outputs = (PurePosixPath(output).parts for stage in stages.values() for output in stage.outputs)
    names = dict.fromkeys(parts[1] for parts in outputs if len(parts) > 2 and parts[0] == "eval")
    evaluated = {name: number for number, name in enumerate(names)}
    systems = _oldest_first(list(path.glob("eval/[!.]*/")))
    for system in sorted(systems, key=lambda each: evaluated.get(each.name, len(evaluated))):
        parts: dict[Path, Part] = {system: "test", system / "validation": "validation"}
        for checkpoint in sorted(system.glob("checkpoint-*/")):
            if (step := checkpoint.name.removeprefix("checkpoint-")).isdecimal():
                parts[checkpoint] = int(step)
        source = SystemFolder(run, system.name, stages)
        for folder, part in parts.items():
            yield from (AnswersFile(file, given, source, part) for file in _listed(folder))


def _loose(given: GivenPath) -> Iterator[AnswersFile]:
    path, around, stages = given.path, cache(RunFolder.around), cache(_stages)
    for file in _oldest_first(_listed(path)) if path.is_dir() else [path]:
        source = None
        if run := around(file.resolve().parent):
            parts = file.resolve().relative_to(run.path).parts
            if len(parts) > 2 and parts[0] == "eval":
                _check_whole(run, stages(run), file)
                source = SystemFolder(run, parts[1], stages(run))
        yield AnswersFile(file, given, source, None)


def _stages(run: RunFolder) -> dict[str, StageRecord]:
    """No score rests on them, so damage does not stop the report."""
    return run.recorded_stages(if_damaged="the report cannot check that the answers files are whole")


def _check_whole(run: RunFolder, stages: Mapping[str, StageRecord], within: Path) -> None:
    """Refuse answers, at or below `within`, that have fewer lines than the run wrote.

    To drop a system from a report, delete its whole folder in `eval/`.
    """
    for stage in stages.values():
        for output, written in stage.lines.items():
            file = run.path / output
            is_read = output.startswith("eval/") and file.resolve().is_relative_to(within.resolve())
            # A stage that has not got so far has lost nothing, nor has a system whose whole folder was removed.
            is_due = file.exists() or (stage.state == "finished" and file.parent.is_dir())
            if is_read and is_due and (found := _whole_lines(file)) < written:
                raise UserError(
                    f"{file} holds {found:,} of the {written:,} answers that it should. Restore it, or repeat "
                    f"the command that made it, such as `rlmf run {run.path}`, which keeps the samples it has."
                )


def _whole_lines(file: Path) -> int:
    if not file.is_file():
        return 0
    with file.open("rb") as lines:
        return sum(line.rstrip().endswith(b"}") for line in lines)


def _oldest_first(paths: list[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: (path.stat().st_mtime_ns, path.name))


def _listed(folder: Path) -> list[Path]:
    # A name that starts with a dot is a file that is still being written.
    return sorted(folder.glob("[!.]*.jsonl"))
