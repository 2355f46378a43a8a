"""Verdicts on disk, shared by every run and process. The cache only saves time, so no fault of its stops a run."""

import hashlib
import logging
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from rlmf.judge.verdicts import Verdict

logger = logging.getLogger(__name__)

# The format's version is in the name, so releases that differ never read each other's file.
_FILE = "verdicts-1.sqlite"
_BYTES_PER_ROW = 80
_KEYS_PER_QUERY = 500
_SECONDS_TO_WAIT_FOR_A_LOCK = 20


def key_of(judge: str, prompt: str) -> bytes:
    """A hash, so that the cache holds nobody's text."""
    return hashlib.sha256(f"{judge}\0{prompt}".encode(errors="replace")).digest()[:16]


class Cache:
    """An SQLite file of about `megabytes` at most, where 0 turns it off. When it is full, the oldest verdicts go."""

    def __init__(self, megabytes: float) -> None:
        self._path = Path(os.environ.get("RLMF_CACHE") or user_cache_path("rlmf")).expanduser() / _FILE
        self._most_rows = int(megabytes * 1e6 / _BYTES_PER_ROW)

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Verdict]:
        """The verdicts that it holds for these keys. None at all once the file has proved faulty."""
        found = {}
        if keys and self._most_rows:
            with self._forgiving(), closing(self._connect()) as database:
                for start in range(0, len(keys), _KEYS_PER_QUERY):
                    some = keys[start : start + _KEYS_PER_QUERY]
                    query = f"SELECT key, yes, probability FROM verdicts WHERE key IN ({','.join('?' * len(some))})"
                    for key, yes, probability in database.execute(query, some):
                        if yes not in (0, 1) or not isinstance(probability, float) or not 0 <= probability <= 1:
                            raise sqlite3.DataError("it holds a value that is no verdict")
                        found[key] = Verdict(bool(yes), probability)
        return found if self._most_rows else {}

    def put(self, verdicts: Mapping[bytes, Verdict]) -> None:
        """A key that is there already keeps its verdict."""
        if verdicts and self._most_rows:
            with self._forgiving(), closing(self._connect()) as database, database:
                rows = [(key, *verdict) for key, verdict in verdicts.items()]
                database.executemany("INSERT OR IGNORE INTO verdicts VALUES (?, ?, ?)", rows)
                database.execute(
                    "DELETE FROM verdicts WHERE rowid <= (SELECT max(rowid) FROM verdicts) - ?", [self._most_rows]
                )

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # The default journal, because write-ahead logging does not work on NFS.
        database = sqlite3.connect(self._path, timeout=_SECONDS_TO_WAIT_FOR_A_LOCK, isolation_level="IMMEDIATE")
        database.execute("CREATE TABLE IF NOT EXISTS verdicts (key BLOB UNIQUE, yes INTEGER, probability REAL)")
        return database

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self._most_rows = 0
            logger.warning(
                "Going on without the verdict cache %s: %s. Delete it, or set RLMF_CACHE to a folder on a local disk.",
                self._path,
                error,
            )
