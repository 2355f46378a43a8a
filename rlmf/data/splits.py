"""Train, validation and test, made by question text so that no question is on two sides."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from rlmf.core.errors import UserError
from rlmf.core.records import Question
from rlmf.data.settings import DataSettings

SPLITS = ("train", "validation", "test")
_OTHER_NAMES = {"training": "train", "val": "validation", "valid": "validation", "dev": "validation"}


def split_questions(questions: Sequence[Question], settings: DataSettings, seed: int) -> dict[str, list[Question]]:
    """The user's own splits if the rows have them. Each split is shuffled, so its first N are a fair sample."""
    by_text: dict[bytes, list[Question]] = defaultdict(list)
    for question in questions:
        by_text[hashlib.sha256(f"{seed}\n{normalised(question.question)}".encode()).digest()].append(question)
    groups = [by_text[digest] for digest in sorted(by_text)]

    if any(question.split for question in questions):
        names = [_own_split(group) for group in groups]
    else:
        names = ["test"] * max(1, round(len(groups) * settings.test))
        names += ["validation"] * round(len(groups) * settings.validation)
        names += ["train"] * (len(groups) - len(names))

    splits: dict[str, list[Question]] = {name: [] for name in SPLITS}
    for name, group in zip(names, groups, strict=False):
        splits[name] += [question.model_copy(update={"split": name}) for question in group]
    return splits


def normalised(text: str) -> str:
    return " ".join(re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold())) or text


def _own_split(group: Sequence[Question]) -> str:
    given = {(question.split or "").casefold() for question in group}
    names = sorted({_OTHER_NAMES.get(name, name) for name in given})
    if len(names) > 1 or names[0] not in SPLITS:
        raise UserError(
            f"The question {group[0].question!r:.80} has the split {' and '.join(map(repr, names))}. "
            f"Give each question one of {', '.join(SPLITS)}, or remove the split column."
        )
    return names[0]
