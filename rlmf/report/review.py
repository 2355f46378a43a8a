"""The review sheet: answers for a person to label, the least sure first."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlmf.analysis.answer_sets import AnswerSet, SeededAnswer
from rlmf.analysis.typed_labels import SHEET, TypedLabels, is_a_sheet, read_labels, review_key
from rlmf.core.records import Answer
from rlmf.evaluation.scoring import plain_answer
from rlmf.readouts.best_signal import CONFIDENCE, P_CORRECT, short_name
from rlmf.report.printer import shortened
from rlmf.report.sheets import as_csv
from rlmf.support.errors import UserError
from rlmf.support.files import check_replaceable, whole
from rlmf.support.terminal import printable

# `rank` is first, so that the byte order mark that Excel needs clings to no name that a program looks for.
_ALWAYS = ("rank", "id", "question", "response", "weakest_sentence", "value", "signal", "label")
_WHERE_THERE_ARE_ANY = ("correct", "below_threshold", "category", "passages")
_WHERE_THEY_DIFFER = ("system", "dataset")
# Excel's cell holds 32,767 units of UTF-16, and a character may take two.
_MOST_CHARACTERS = 16_000
_FIRST, _LAST = -1.0, 2.0


def write_review(answers: Sequence[Answer], path: Path) -> None:
    """What was typed into the folder's review.csv is kept. No other file is replaced."""
    check_replaceable(path, lambda found: found.name == SHEET and is_a_sheet(found))
    by_system = defaultdict(list)
    for answer in answers:
        by_system[answer.system or ""].append(SeededAnswer(answer, ""))
    sets = [AnswerSet.of(system, "", rows) for system, rows in by_system.items()]
    write_sheet(sets, labels_in(path.parent, answers), path)


def labels_in(folder: Path, answers: Sequence[Answer]) -> TypedLabels:
    return read_labels(folder, answers, [*_ALWAYS, *_WHERE_THERE_ARE_ANY, *_WHERE_THEY_DIFFER])


def write_sheet(sets: Sequence[AnswerSet], typed: TypedLabels, path: Path) -> None:
    placed = sorted((each for of in sets for each in _rows(of, typed)), key=lambda each: each[0])
    if not (rows := [row | {"rank": rank} for rank, (_, row) in enumerate(placed, start=1)]):
        return
    columns = [*_ALWAYS, *typed.columns, *(name for name in _WHERE_THERE_ARE_ANY if any(row[name] for row in rows))]
    columns += [name for name in _WHERE_THEY_DIFFER if len({row[name] for row in rows}) > 1]
    typed.save()
    with whole(path) as partial:
        partial.write_text(as_csv([*columns, "key"], rows), encoding="utf-8-sig", newline="")


def remove_review(folder: Path) -> None:
    """Unless anything was typed into it, or may have been."""
    with suppress(UserError):
        if (path := folder / SHEET).is_file() and is_a_sheet(path) and not labels_in(folder, []).kept.typed:
            path.unlink()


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
        rest = {"value": None if value is None else round(value, 3), "key": review_key(answer)}
        yield (_FIRST if is_unreadable else _LAST) if value is None else value, row | rest | typed.cells(answer)
