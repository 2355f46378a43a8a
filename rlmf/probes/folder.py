"""Where a probe's results go, so that they replace only those of the same command."""

import hashlib
import json
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from rlmf.support.files import write_json

ANSWERS, HEAD = "answers.jsonl", "head"
_OWNER, _OWNER_FORMAT = ".probe.json", 1


def claim(out: Path, probe: str, command: str) -> Path:
    """`out`, or where that holds something else, a numbered folder in it. `command` is a digest of all the inputs."""
    folders = chain([out], (out / f"{probe}-{number}" for number in count(2)))
    return next(folder for folder in folders if _is_of(folder, probe, command) or _take(folder, probe, command))


def seal(folder: Path, probe: str, command: str) -> None:
    """Note what was written, so that a file which someone then edits counts as theirs."""
    write_json(folder / _OWNER, _owner(command, _digests(folder, probe)))


def _owner(command: str, files: dict[str, str]) -> dict[str, object]:
    return {"format": _OWNER_FORMAT, "command": command, "files": files}


def _digests(folder: Path, probe: str) -> dict[str, str]:
    paths = (folder / ANSWERS, folder / f"{probe}.json")
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths if path.is_file()}


def _is_of(folder: Path, probe: str, command: str) -> bool:
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        owner = json.loads((folder / _OWNER).read_bytes())
        return bool(owner["command"] == command and _digests(folder, probe).items() <= owner["files"].items())
    return False


def _take(folder: Path, probe: str, command: str) -> bool:
    if any((folder / name).exists() for name in (ANSWERS, HEAD, f"{probe}.json")):
        return False
    # Of two commands that start together, only one can create the file.
    with suppress(FileExistsError):
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / _OWNER).open("x", encoding="ascii") as file:
            json.dump(_owner(command, {}), file)
        return True
    return False
