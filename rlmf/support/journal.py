"""Results that were paid for, each kept on disk as it arrives, so that an interrupted command does not pay again."""

import hashlib
import json
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlmf.support.files import check_format, writing

JOURNAL_FORMAT = 2
"""Version 1 filed a sample under its row's id, and such keys are still searched."""


def key_for(*parts: Any) -> str:
    """`parts` are all that a result depends on, as JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


class Journal:
    """JSON values by key, as the lines of a file. With no path it keeps nothing."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._lock = path, threading.Lock()
        self._values: dict[str, Any] = {}
        self._torn = False
        if path and path.exists():
            with path.open("rb") as file:
                for line in file:
                    self._read(line)

    def get(self, key: str) -> Any:
        """The value last put under the key, by this command or an earlier one, or None."""
        return self._values.get(key)

    def put(self, key: str, value: Any) -> None:
        """Append the value to the file at once. Threads may call it together."""
        if self._path is None:
            return
        line = json.dumps({"format": JOURNAL_FORMAT, "key": key, "value": value})
        with self._lock, writing(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            start, self._torn = "\n" * self._torn, True
            with self._path.open("a", encoding="ascii") as file:
                file.write(start + line + "\n")
            self._values[key], self._torn = value, False

    def _read(self, line: bytes) -> None:
        self._torn = not line.endswith(b"\n")
        entry = None
        # A kill or a full disk may cut a line short. Its result is then made again.
        with suppress(ValueError, RecursionError):
            entry = json.loads(line)
        if isinstance(entry, dict):
            check_format(entry, JOURNAL_FORMAT, str(self._path))
            self._values[str(entry.get("key"))] = entry.get("value")
