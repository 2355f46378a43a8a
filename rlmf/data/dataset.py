"""Questions as a `datasets.Dataset`, for the trainer."""

import os
from collections.abc import Sequence

from datasets import Dataset

from rlmf.core.errors import UserError, suggest
from rlmf.core.records import Question
from rlmf.data.questions import read_questions
from rlmf.data.settings import DataSettings
from rlmf.data.splits import SPLITS, split_questions


def load_questions(source: str | os.PathLike[str], split: str | None = None, *, seed: int = 0) -> Dataset:
    """The questions of a CSV or JSON Lines file, or of the bundled `facts`: all of them, or one split."""
    if split is not None and split not in SPLITS:
        raise UserError(f"Unknown split '{split}'. {suggest(split, SPLITS)}")
    settings = DataSettings(source=os.fspath(source))
    questions = read_questions(settings)
    return as_dataset(questions if split is None else split_questions(questions, settings, seed)[split])


def as_dataset(questions: Sequence[Question]) -> Dataset:
    return Dataset.from_list([question.model_dump() for question in questions])
