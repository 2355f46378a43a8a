"""Train, validation and test, made by the text of a question or conversation, so that no question is on two sides."""

import hashlib
import logging
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest

import regex

from rlmf.core.records import Question
from rlmf.data.cells import column_key
from rlmf.data.settings import DataSettings
from rlmf.support.errors import UserError

logger = logging.getLogger(__name__)

SPLITS = ("train", "validation", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# Signs count, or "2+2" and "2-2" would be one question. This \w, unlike re's, takes the vowel signs of Hindi.
_TOKEN = regex.compile(r"\w+|[\p{Sm}#^]|[-*/](?= ?[\d(])")


def split_questions(questions: Sequence[Question], settings: DataSettings, seed: int) -> dict[str, list[Question]]:
    """Set each question's split, keeping the user's own. The first N of a split are a fair sample of each dataset."""
    seed = seed if settings.seed is None else settings.seed
    by_dataset: dict[str | None, list[tuple[bytes, Question]]] = defaultdict(list)
    side: dict[bytes, str] = {}
    for question in questions:
        # Within the user's own splits, the same words about another passage are no leak.
        about = [*(question.context or []), *(question.choices or [])] if question.split else []
        lot = hashlib.sha256("\n".join([str(seed), question_key(question), *about]).encode()).digest()[:12]
        by_dataset[question.dataset].append((lot, question))
        if question.split:
            question.split = _own_split(question)
            side[lot] = max(question.split, side.get(lot, "train"), key=SPLITS.index)

    parts: dict[str, list[list[Question]]] = {name: [] for name in SPLITS}
    for dataset, drawn in by_dataset.items():
        drawn.sort(key=lambda each: each[0])
        leaks = {id(question) for lot, question in drawn if question.split and question.split != side[lot]}
        if leaks:
            logger.warning("%s: left out %d rows whose question is also in a later split.", dataset, len(leaks))
        drawn = [each for each in drawn if id(each[1]) not in leaks]
        _cut(drawn, side, settings)
        for lot, question in drawn:
            question.split = side[lot]
        for name, part in parts.items():
            part.append([question for _, question in drawn if question.split == name])
            if name != "train":
                part[-1].sort(key=lambda question: not question.is_labelled)
    return {name: [q for each in zip_longest(*part) for q in each if q is not None] for name, part in parts.items()}


def question_key(question: Question) -> str:
    """Two questions with one key are the same question, and may not stand on two sides.

    A last turn such as "Thanks!" means nothing without the turns before it. A system prompt is no part of the question.
    """
    history = [turn.get("content", "") for turn in question.messages or [] if turn.get("role") != "system"]
    return "\n".join(map(normalised, [*history, question.question]))


def normalised(text: str) -> str:
    return " ".join(_TOKEN.findall(unicodedata.normalize("NFKC", text).casefold())) or text


def _cut(drawn: Sequence[tuple[bytes, Question]], side: dict[bytes, str], settings: DataSettings) -> None:
    """Give a side to each of one dataset's questions. A held-out split that the user did not give is cut out."""
    given = {question.split for _, question in drawn}
    if None in given:
        free = list(dict.fromkeys(lot for lot, _ in drawn if lot not in side))
    else:
        free = list(dict.fromkeys(lot for lot, _ in drawn if side[lot] == "train"))
    test = 0 if "test" in given else max(1, round(len(free) * settings.test))
    validation = 0 if "validation" in given else round(len(free) * settings.validation)

    # Training needs no labels, so they go first to test and validation, in proportion.
    labelled = {lot for lot, question in drawn if question.is_labelled}
    with_label, without = [lot for lot in free if lot in labelled], [lot for lot in free if lot not in labelled]
    for_test = min(test, round(len(with_label) * test / max(1, test + validation)))
    short = test - for_test
    ordered = with_label[:for_test] + without[:short] + with_label[for_test:] + without[short:]
    for place, lot in enumerate(ordered):
        side[lot] = "test" if place < test else "validation" if place < test + validation else "train"


def _own_split(question: Question) -> str:
    name = SPLIT_NAMES.get(column_key(question.split or ""))
    if name is None:
        raise UserError(
            f"The question {question.question!r:.80} has the split {question.split!r:.40}. Use {', '.join(SPLITS)}, "
            "or ignore the column with --set data.split_column=''."
        )
    return name
