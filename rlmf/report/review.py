"""The review sheet: answers for a person to label, the least sure first.

`value` decides an answer's hand-over, and `signal` says what it is. `weakest_sentence` is empty where the signal is of
the whole answer. `label` is the user's, `correct` is the grade or the log's own label, and `key` is what a label is
matched by. Answers whose confidence cannot be read come first, and those with no signal last.
"""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from rlmf.analysis.answer_sets import AnswerSet
from rlmf.analysis.typed_labels import KEPT, SHEET, TypedLabels, marked_key, read_labels
from rlmf.core.records import Answer
from rlmf.evaluation.scoring import plain_answer
from rlmf.readouts.best_signal import CONFIDENCE, P_CORRECT, short_name
from rlmf.report.printer import shortened
from rlmf.report.sheets import as_csv
from rlmf.support.files import remove, whole, write_text
from rlmf.support.terminal import printable

logger = logging.getLogger(__name__)

# `rank` is first, so that the byte order mark that Excel needs clings to no name that a program looks for.
_ALWAYS = ("rank", "id", "question", "response", "weakest_sentence", "value", "signal", "label")
_WHERE_THERE_ARE_ANY = ("correct", "below_threshold", "category", "passages")
_WHERE_THEY_DIFFER = ("system", "dataset")
# Excel's cell holds 32,767 units of UTF-16, and a character may take two.
_MOST_CHARACTERS = 16_000
_FIRST, _LAST = -1.0, 2.0
_AS_WRITTEN = f".{SHEET}.sha256"


def labels_in(folder: Path, answers: Sequence[Answer]) -> TypedLabels:
    """What was typed into this folder's sheets. Any column that we do not write is kept as the user's."""
    return read_labels(folder, answers, [*_ALWAYS, *_WHERE_THERE_ARE_ANY, *_WHERE_THEY_DIFFER])


def write_sheet(sets: Sequence[AnswerSet], typed: TypedLabels) -> None:
    """Write review.csv anew, with what was typed. A sheet that was edited is first copied into `review-kept`."""
    placed = sorted((each for of in sets for each in _rows(of, typed)), key=lambda each: each[0])
    if not (rows := [row | {"rank": rank} for rank, (_, row) in enumerate(placed, start=1)]):
        return
    columns = [*_ALWAYS, *typed.columns, *(name for name in _WHERE_THERE_ARE_ANY if any(row[name] for row in rows))]
    columns += [name for name in _WHERE_THEY_DIFFER if len({row[name] for row in rows}) > 1]
    typed.save()
    if _was_edited(path := typed.folder / SHEET):
        _keep_a_copy(path)
    with whole(path) as partial:
        partial.write_text(as_csv([*columns, "key"], rows), encoding="utf-8-sig", newline="")
    write_text(path.with_name(_AS_WRITTEN), _digest(path))


def remove_review(folder: Path) -> None:
    """Unless anything may have been typed into it since it was written."""
    if (path := folder / SHEET).is_file() and not _was_edited(path):
        remove(path)
        remove(folder / _AS_WRITTEN)


def _was_edited(path: Path) -> bool:
    written = path.with_name(_AS_WRITTEN)
    return path.is_file() and not (written.is_file() and written.read_bytes() == _digest(path).encode())


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _keep_a_copy(path: Path) -> None:
    """What is typed over our own cells, or under no heading, has no place in the next sheet."""
    copies = (path.parent / KEPT / f"{path.stem}-{number}{path.suffix}" for number in count(1))
    with whole(copy := next(each for each in copies if not each.exists())) as partial:
        partial.write_bytes(path.read_bytes())
    logger.info("The review sheet is written anew. As you saved it, it is kept in %s.", copy)


def _rows(of: AnswerSet, typed: TypedLabels) -> Iterator[tuple[float, dict[str, Any]]]:
    """Each with its place, which is by the value that decides its hand-over."""
    for answer, best in zip(of.answers, of.best, strict=True):
        name, value = (best.name, best.value) if best else ("", None)
        if of.has_p_correct and answer.p_correct is not None:
            name, value = P_CORRECT, answer.p_correct
        # A confidence that cannot be read calls for a look. An answer with no signal, or no claim, does not.
        is_unreadable = best is not None and (best.weakest is not None or not best.sentences)
        extra = answer.model_extra or {}
        grade = None if extra.get("label_from") == "review" else answer.correct
        texts = {
            "id": answer.id,
            "question": answer.question,
            "response": plain_answer(answer),
            "weakest_sentence": best.weakest.text if best and best.weakest else "",
            "signal": (answer.readout or name) if name == CONFIDENCE else short_name(name),
            "correct": {True: "right", False: "wrong", None: ""}[grade],
            "below_threshold": {"True": "yes", "False": "no"}.get(str(extra.get("below_threshold"))),
            "category": answer.category,
            "passages": "\n\n".join(answer.context or []),
            "system": of.system,
            "dataset": of.dataset or answer.dataset,
        }
        row = {column: printable(shortened(text or "", _MOST_CHARACTERS)) for column, text in texts.items()}
        rest = {"value": None if value is None else round(value, 3), "key": marked_key(answer, grade)}
        yield (_FIRST if is_unreadable else _LAST) if value is None else value, row | rest | typed.cells(answer)
