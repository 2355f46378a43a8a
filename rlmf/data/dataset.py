"""Questions as a `datasets.Dataset`, for the trainer."""

import os
from collections.abc import Sequence
from typing import Any

from datasets import Dataset

from rlmf.core.records import Question
from rlmf.data.questions import read_questions
from rlmf.data.settings import DataSettings
from rlmf.data.splits import SPLITS, split_questions
from rlmf.support.errors import UserError, suggest
from rlmf.support.files import validated

Source = str | os.PathLike[str]


def load_questions(
    source: Source | Sequence[Source], split: str | None = None, *, seed: int = 0, **options: Any
) -> Dataset:
    """Read questions as `rlmf run --data` does, into a dataset that `RLMFTrainer` takes.

    Args:
        source: A file, a dataset's folder, a Hub id or a benchmark's name, or a list of them.
        split: `train`, `validation` or `test`. The source's own splits are kept, and the others are cut. By default,
            all the questions, in the source's order.
        seed: Decides the cut.
        **options: Keys of a config's `data` section, such as `answer_column="Expected"` or `test=0.3`.

    Returns:
        A row for each question, with the fields of `Question`: `question`, `gold`, `context`, `messages` and so on.
    """
    if split is not None and split not in SPLITS:
        raise UserError(f"Unknown split '{split}'. {suggest(split, SPLITS)}")
    sources = [source] if isinstance(source, str | os.PathLike) else source
    settings = validated(DataSettings, options | {"source": [os.fspath(each) for each in sources]})
    questions = read_questions(settings)
    return as_dataset(questions if split is None else split_questions(questions, settings, seed)[split])


def as_dataset(questions: Sequence[Question]) -> Dataset:
    """A row for each question, with a column for each of its fields."""
    return Dataset.from_list([question.model_dump() for question in questions])
