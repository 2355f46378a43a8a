"""What a run folder records of itself, as far as the report needs it."""

import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from rlmf.support.errors import UserError
from rlmf.support.files import check_format

logger = logging.getLogger(__name__)

_RUN_FORMAT = 1


class RecordedStage(BaseModel):
    state: str = "finished"
    fingerprint: dict[str, Any] = {}
    outputs: list[str] = []
    lines: dict[str, int] = {}
    """How many lines each output has when it is whole."""
    rules: int = 1
    """The version of the rules by which its answers were judged and graded."""


class _Record(BaseModel):
    stages: dict[str, RecordedStage] = {}


@dataclass(frozen=True)
class RecordedRun:
    path: Path

    @classmethod
    def around(cls, path: Path) -> "RecordedRun | None":
        """The run that a file of answers or a model's folder lies in."""
        folders = [path, *path.parents[:4]]
        found = (each for each in folders if (each / "run.json").is_file() or (each / "config.yaml").is_file())
        return next((cls(each) for each in found if (each / "run.json").is_file() or (each / "eval").is_dir()), None)

    @cached_property
    def stages(self) -> dict[str, RecordedStage]:
        """In the order in which they first ran. No score rests on them, so damage does not stop the report."""
        file = self.path / "run.json"
        if not file.is_file():
            return {}
        try:
            stored = json.loads(file.read_bytes())
            if isinstance(stored, dict):
                check_format(stored, _RUN_FORMAT, str(file))
            return _Record.model_validate(stored).stages
        except UserError:
            raise
        except (ValueError, RecursionError):
            logger.warning("%s is damaged, so the report cannot check that the answers files are whole.", file)
            return {}

    @cached_property
    def config(self) -> dict[str, Any]:
        """By key path, without the settings that are null. Empty where there is none to read."""
        try:
            return dict(_flattened(YAML(typ="safe").load((self.path / "config.yaml").read_bytes())))
        except (OSError, YAMLError, ValueError, RecursionError):
            return {}

    def stages_of(self, system: str) -> list[RecordedStage]:
        """Those that wrote a system's test answers, or else any of its answers."""
        depths = [
            (stage, len(parts))
            for stage in self.stages.values()
            for output in stage.outputs
            if (parts := PurePosixPath(output).parts)[:2] == ("eval", system)
        ]
        return next((found for depth in (3, 4, 2) if (found := [s for s, each in depths if each == depth])), [])

    def evaluated(self) -> list[str]:
        """The folders of its systems, the first evaluated first."""
        outputs = (PurePosixPath(output).parts for stage in self.stages.values() for output in stage.outputs)
        return list(dict.fromkeys(parts[1] for parts in outputs if len(parts) > 2 and parts[0] == "eval"))

    def check_whole(self, within: Path) -> None:
        """Refuse answers, at or below `within`, that have fewer lines than the run wrote."""
        for stage in self.stages.values():
            for output, written in stage.lines.items():
                file = self.path / output
                is_read = output.startswith("eval/") and file.resolve().is_relative_to(within.resolve())
                # A stage that has not got so far has lost nothing, nor has a system whose whole folder was removed.
                is_due = file.exists() or (stage.state == "finished" and file.parent.is_dir())
                if is_read and is_due and (found := _whole_lines(file)) < written:
                    raise UserError(
                        f"{file} holds {found:,} of the {written:,} answers that it should. Restore it, or repeat "
                        f"the command that made it, such as `rlmf run {self.path}`, which keeps the samples it has."
                    )


def _whole_lines(file: Path) -> int:
    if not file.is_file():
        return 0
    with file.open("rb") as lines:
        return sum(line.rstrip().endswith(b"}") for line in lines)


def _flattened(values: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items() if isinstance(values, dict) else ():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value
