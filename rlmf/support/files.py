"""Reading and writing our own files. A file or folder appears only once it is whole."""

import errno
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from rlmf.support.errors import DamagedError, RLMFError, UserError

Record = TypeVar("Record", bound=BaseModel)

# Torch and safetensors report it in errors of their own.
_DISK_IS_FULL = re.compile(
    "|".join([*map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)), "file write failed", "unexpected pos"])
)
# We write every key of an answer, the null ones too, which nobody does by hand.
_IN_EVERY_ANSWER = {"format", "text", "sentences", "expressed_by", "signal_tokens", "hedge_map"}


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Say where the disk is full, which the system does not."""
    try:
        yield
    except RLMFError:
        raise
    except Exception as error:
        if not any(_DISK_IS_FULL.search(str(each)) for each in (error, error.__context__)):
            raise
        raise RLMFError(
            f"The disk is full, so nothing more could be saved in {path}. What was saved before is whole. "
            "Free some space, and run the same command to resume."
        ) from error


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at, which then takes the place of `path`."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        remove(partial)
        try:
            yield partial
            if partial.is_dir():
                remove(path)
            partial.replace(path)
        finally:
            remove(partial)


def link_or_copy(source: str, destination: str) -> None:
    """For `copytree`, where no file is ever changed in place."""
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)


def remove(path: Path) -> None:
    """Delete a file or a whole folder. One that is not there is no error."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """As UTF-8. Missing folders are made, and a failure leaves the old file as it was."""
    with whole(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    """Indented, for people to read. NaN and infinity are refused, since they are not JSON."""
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_versioned(path: Path, record: type[Record], newest: int) -> Record:
    """Read a JSON file that carries a `format`."""
    try:
        stored = json.loads(path.read_bytes())
        if isinstance(stored, dict):
            check_format(stored, newest, str(path))
        return record.model_validate(stored)
    except UserError:
        raise
    except (ValueError, RecursionError) as error:
        detail = explain(error) if isinstance(error, ValidationError) else error
        raise DamagedError(f"{path} is damaged ({detail}). Restore it, or use another folder.") from error


def write_records(path: Path, records: Iterable[BaseModel]) -> None:
    """As JSON Lines. The file appears only once the last record is written."""
    with whole(path) as partial, partial.open("w", encoding="utf-8") as file:
        for record in records:
            file.write(record.model_dump_json() + "\n")


def read_records(path: Path, record: type[Record]) -> Iterator[Record]:
    """The lines of a JSON Lines file, as they are read. The error for a bad one names its line."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(file, start=1):
            if line.strip():
                try:
                    yield record.model_validate_json(line)
                except ValidationError as error:
                    raise UserError(f"{path}, line {number}: {explain(error)}") from error


def validated(record: type[Record], values: Any, where: str = "") -> Record:
    """The user's values as a record. `where` begins the message if they do not make one."""
    try:
        return record.model_validate(values)
    except ValidationError as error:
        raise UserError(where + explain(error)) from error


def explain(error: ValidationError) -> str:
    """The first fault that Pydantic found, with its place."""
    fault = error.errors()[0]
    place = ".".join(map(str, fault["loc"]))
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] not in ("value_error", "missing", "json_invalid", "string_unicode"):
        message += f", not {fault['input']!r:.80}."
    return f"{place}: {message}" if place else message


def check_format(stored: dict[str, Any], newest: int, what: str) -> None:
    """Refuse stored data from a later release. A missing version is 1."""
    version = stored.get("format", 1)
    if not isinstance(version, int):
        raise UserError(f"{what} has the format {version!r:.40}, which is not a whole number. Correct or remove it.")
    if version > newest:
        raise UserError(f"{what} has format {version!r}, and this release reads up to {newest}. Upgrade rlmf.")


def check_replaceable(path: Path, is_ours: Callable[[Path], bool], *, overwrite: bool = False) -> None:
    """Call it before the work. `is_ours` tells an earlier result of the same command from a user's file."""
    if not overwrite and path.is_file() and path.stat().st_size and not is_ours(path):
        raise UserError(
            f"{path} exists, and is not an earlier result of this command. "
            "Name another with --out, or pass --overwrite to replace it."
        )


def holds_our_answers(path: Path) -> bool:
    """Whether `rlmf` wrote every line of it, so that replacing it loses nothing of the user's."""
    with path.open("rb") as file:
        try:
            return all(json.loads(line).keys() >= _IN_EVERY_ANSWER for line in file if line.strip())
        except (ValueError, AttributeError, RecursionError):
            return False
