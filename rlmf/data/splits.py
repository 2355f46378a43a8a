"""Train, validation and test, made by the text of a question or conversation, so that no question is on two sides."""

import hashlib
import logging
import math
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from itertools import chain, zip_longest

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


def split_questions(
    questions: Sequence[Question],
    settings: DataSettings,
    seed: int,
    was_trained_on: Callable[[Question], bool] | None = None,
) -> dict[str, list[Question]]:
    """Set each question's split, keeping the user's own. The first N of a split are a fair sample of each dataset.

    What the model was trained on is not cut out for validation or test, and nor is the rest of its conversation.

    A question that the user put on two sides stays only on the later one, unless its passages or choices differ. A
    conversation counts once in the shares. Labelled questions go to test and validation first.
    """
    seed = seed if settings.seed is None else settings.seed
    by_dataset: dict[str | None, list[tuple[bytes, Question]]] = defaultdict(list)
    side: dict[bytes, str] = {}
    trained: set[bytes] = set()
    for question in questions:
        lot = _lot(seed, _group(question))
        by_dataset[question.dataset].append((lot, question))
        if was_trained_on and was_trained_on(question):
            trained.add(lot)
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
        _cut(drawn, side, settings, trained)
        drawn.sort(key=lambda each: _lot(seed, question_key(each[1])) if each[1].conversation_id else each[0])
        for lot, question in drawn:
            question.split = side[lot]
        for name, part in parts.items():
            part.append([question for _, question in drawn if question.split == name])
            if name != "train":
                part[-1].sort(key=lambda question: not question.is_labelled)
    return {name: [q for each in zip_longest(*part) for q in each if q is not None] for name, part in parts.items()}


def split_as_before(
    questions: Sequence[Question],
    earlier: Mapping[str, Sequence[Question]],
    settings: DataSettings,
    seed: int,
    was_trained_on: Callable[[Question], bool] | None = None,
) -> tuple[dict[str, list[Question]], dict[str, list[Question]]] | None:
    """The `earlier` questions in their splits and their order, and the splits of the new ones.

    A new row takes the side of the question that it repeats, or else of the conversation that it goes on with. None
    if an earlier row is gone, has changed, or is given another split.
    """
    before = [(split, each) for split in reversed(SPLITS) for each in earlier[split]]
    if (matched := _matched(questions, before)) is None:
        return None
    again, new = matched
    kept: dict[str, list[Question]] = {name: [] for name in SPLITS}
    side: dict[str, tuple[int, str]] = {}
    asked_in: dict[tuple[str, ...], str] = {}
    for (name, _), now in zip(before, again, strict=True):
        # Its latest turn speaks for a conversation, since an opening may have been shared with another.
        placed = len(now.messages or []), name
        side[_group(now)] = max(placed, side.get(_group(now), placed))
        asked_in |= dict.fromkeys([(question_key(now),), (question_key(now), *_about(now))], name)
        kept[name].append(now.model_copy(update={"split": name}))

    usual = split_questions([each.model_copy() for each in questions], settings, seed, was_trained_on)
    by_id = {(each.dataset, each.id): each for each in new}
    added: dict[str, list[Question]] = {name: [] for name in SPLITS}
    for name, question in ((split, each) for split in SPLITS for each in usual[split]):
        if given := by_id.get((question.dataset, question.id)):
            key = question_key(given)
            repeated = asked_in.get((key, *_about(given))) or (None if given.split else asked_in.get((key,)))
            question.split = repeated or side.get(_group(given), (0, name))[1]
            if given.split in (None, question.split, "train"):
                added[question.split].append(question)
            else:
                logger.warning("%s: left out the row %s, which the run has in another split.", given.dataset, given.id)
    return kept, added


def _matched(
    questions: Sequence[Question], before: Sequence[tuple[str, Question]]
) -> tuple[list[Question], list[Question]] | None:
    """Each question of `before` as it is read now, and the questions that are left."""
    unmatched: dict[str, dict[str, Question]] = defaultdict(dict)
    contents: dict[str, list[str]] = defaultdict(list)
    for question in questions:
        own = question.model_copy(update={"split": question.split and _own_split(question)})
        unmatched[content := _content(own)][f"{own.dataset}/{own.id}"] = own
        contents[question_key(own)].append(content)
    again: dict[int, Question] = {}
    for place, (name, question) in sorted(enumerate(before), key=lambda each: _is_an_earlier_turn(each[1][1])):
        # Chats share their openings, so one may now come with the system prompt or the passages of a longer chat.
        alike = contents[question_key(question)] if _is_an_earlier_turn(question) else []
        fitting = (
            (same, key)
            for same in (unmatched[each] for each in chain([_content(question)], alike))
            for key in chain([f"{question.dataset}/{question.id}"], same)
            # Validation and test may have been cut out of the user's own training rows.
            if key in same and same[key].split in (None, name, "train")
        )
        if (found := next(fitting, None)) is None:
            return None
        again[place] = found[0].pop(found[1])
    return [again[place] for place in sorted(again)], [each for same in unmatched.values() for each in same.values()]


def _is_an_earlier_turn(question: Question) -> bool:
    """One that was taken from a chat's history, and is no row of its own."""
    return bool(question.conversation_id and regex.search(r":\d+$", question.id or ""))


def conversation_key(question: Question) -> str:
    """Questions with one key stay together, in a split and in a fold."""
    return question.conversation_id or question_key(question)


def question_key(question: Question) -> str:
    """Two questions with one key are the same question, and may not stand on two sides.

    A last turn such as "Thanks!" means nothing without the turns before it. A system prompt is no part of the question.
    """
    history = [turn.get("content", "") for turn in question.messages or [] if turn.get("role") != "system"]
    return "\n".join(map(normalised, [*history, question.question]))


# The turns of a chat come again in the history of each of the next few.
@lru_cache(256)
def normalised(text: str) -> str:
    """The text's words and signs of arithmetic, without case or punctuation, so that repeats compare equal."""
    return " ".join(_TOKEN.findall(unicodedata.normalize("NFKC", text).casefold())) or text


def _group(question: Question) -> str:
    # Within the user's own splits, the same words about another passage are no leak.
    is_apart = question.split and not question.conversation_id
    return "\n".join([conversation_key(question), *(_about(question) if is_apart else [])])


def _about(question: Question) -> list[str]:
    return [*(question.context or []), *(question.choices or [])]


def _lot(seed: int, key: str) -> bytes:
    return hashlib.sha256(f"{seed}\n{key}".encode()).digest()[:12]


def _content(question: Question) -> str:
    """A row is the same under another number, or in a file of another name."""
    return question.model_dump_json(exclude={"id", "dataset", "split", "conversation_id"}, exclude_none=True)


def _cut(
    drawn: Sequence[tuple[bytes, Question]], side: dict[bytes, str], settings: DataSettings, trained: Collection[bytes]
) -> None:
    """Give a side to each of one dataset's questions. A held-out split that the user did not give is cut out."""
    given = {question.split for _, question in drawn}
    if None in given:
        free = list(dict.fromkeys(lot for lot, _ in drawn if lot not in side))
    else:
        free = list(dict.fromkeys(lot for lot, _ in drawn if side[lot] == "train"))
    test = 0 if "test" in given else max(1, round(len(free) * settings.test))
    validation = 0 if "validation" in given else round(len(free) * settings.validation)
    side |= {lot: "train" for lot in free if lot in trained}
    free = [lot for lot in free if lot not in trained]
    if trained and test + validation > len(free):
        test = math.ceil(len(free) * test / (test + validation))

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
