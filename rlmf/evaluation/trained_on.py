"""The questions that a model was trained on, kept beside its weights as hashes, so that no test holds them."""

import hashlib
import logging
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from rlmf.core.records import Question
from rlmf.data.splits import question_key
from rlmf.support.files import read_records, read_versioned, write_json

logger = logging.getLogger(__name__)

Asked = TypeVar("Asked", bound=Question)

TRAINED_ON_FILE = "trained_on.json"
TRAINED_ON_FORMAT = 1


class _Stored(BaseModel):
    format: int = TRAINED_ON_FORMAT
    hashes: list[str]


def hashes_of(questions: Iterable[Question]) -> set[str]:
    """Questions that differ only in case, spacing or punctuation share a hash."""
    return set(map(_hash, questions))


def trained_on(model: str) -> set[str]:
    """`model` is a model's folder or a Hub id. One that has no list, and lies in a run, has that run's."""
    folder = Path(model).expanduser().resolve()
    if (folder / TRAINED_ON_FILE).is_file():
        return set(read_versioned(folder / TRAINED_ON_FILE, _Stored, TRAINED_ON_FORMAT).hashes)
    for run in folder.parents[:3] if folder.is_dir() else []:
        if (run / "run.json").is_file() and (split := run / "data" / "train.jsonl").is_file():
            return hashes_of(read_records(split, Question))
    return set()


def save_trained_on(hashes: Collection[str], folder: Path) -> None:
    """Into a model's folder, so that the list goes wherever the weights do."""
    write_json(folder / TRAINED_ON_FILE, _Stored(hashes=sorted(hashes)).model_dump())


def is_among(question: Question, hashes: Collection[str]) -> bool:
    """`hashes` come from `hashes_of` or `trained_on`."""
    return _hash(question) in hashes


def unseen(questions: Sequence[Asked], hashes: Collection[str]) -> list[Asked]:
    """The questions that are fit for a test."""
    kept = [question for question in questions if not hashes or _hash(question) not in hashes]
    if seen := len(questions) - len(kept):
        logger.warning("Left out %d of %d questions, which the model was trained on.", seen, len(questions))
    return kept


def _hash(question: Question) -> str:
    return hashlib.sha256(question_key(question).encode()).hexdigest()[:16]
