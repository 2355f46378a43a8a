"""What people typed into a review sheet, read back. It stays with its response, whatever happens to the sheet."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from rlmf.core.records import Answer
from rlmf.data.cells import as_text, column_key
from rlmf.data.formats.rows import HeaderKeys, Reading, Row
from rlmf.data.labels import is_right, label_word
from rlmf.data.table import read_table
from rlmf.evaluation.scoring import plain_answer
from rlmf.support.errors import UserError
from rlmf.support.files import read_versioned, write_json
from rlmf.support.journal import key_for

logger = logging.getLogger(__name__)

SHEET, KEPT = "review.csv", "review-kept"
LABELS_FORMAT = 1

_LABELS = Path(KEPT, "labels.json")
_LABEL, _KEY, _SENTENCE, _GRADE = "label", "key", "weakestsentence", "correct"
_UNDER_THE_GRADE = "typed under correct"
_MARKS = {True: "r", False: "w", None: ""}
_HEADER = HeaderKeys({_KEY, _SENTENCE}, {_LABEL, "id"})

Typed = dict[str, dict[str, str]]
"""The filled cells of each response, by its key and their column."""


class _Kept(BaseModel):
    format: int = LABELS_FORMAT
    typed: Typed = {}
    copies: dict[str, Typed] = {}
    """What each copy of the sheet held when it was last read. We never write these, so only a change in one is news."""


def review_key(answer: Answer) -> str:
    """It names a response and all that was asked. It begins with a letter, so no spreadsheet takes it for a number."""
    texts = [
        answer.question,
        plain_answer(answer),
        *sorted(map(_squeezed, answer.context or [])),
        *(answer.choices or []),
    ]
    texts += [turn.get("content", "") for turn in answer.messages or [] if turn.get("role") != "system"]
    return f"k{key_for([_squeezed(text) for text in texts])[:14]}"


def marked_key(answer: Answer, grade: bool | None) -> str:
    """It ends in what we wrote under `correct`, so that any copy of the sheet shows what was typed there since."""
    return review_key(answer) + _MARKS[grade]


@dataclass(frozen=True)
class TypedLabels:
    """The labels and notes that were typed for one report's folder, filed by `review_key`."""

    folder: Path
    kept: _Kept

    @property
    def columns(self) -> list[str]:
        """Those that the user added to the sheet."""
        return list(dict.fromkeys(name for cells in self.kept.typed.values() for name in cells if name != _LABEL))

    def cells(self, answer: Answer) -> dict[str, str]:
        """To be written into its row again: its label and the user's own columns, as they were typed."""
        return dict.fromkeys([_LABEL, *self.columns], "") | self._of(answer)

    def apply(self, answers: Iterable[Answer]) -> list[Answer]:
        """A typed label comes before a grade, and before a label of the log."""
        return [_labelled(answer, self._of(answer).get(_LABEL)) for answer in answers]

    def save(self) -> None:
        """Call it just before the sheet is replaced."""
        if self.kept.typed:
            write_json(self.folder / _LABELS, self.kept.model_dump())

    def _of(self, answer: Answer) -> dict[str, str]:
        return self.kept.typed.get(review_key(answer), {}) if self.kept.typed else {}


def read_labels(folder: Path, answers: Sequence[Answer], our_columns: Collection[str]) -> TypedLabels:
    """From the sheet, from copies such as review.xlsx, and from what was kept of earlier sheets. Nothing is written.

    An empty cell takes nothing back, since it may come from an older copy of the sheet.
    """
    path = folder / _LABELS
    kept = read_versioned(path, _Kept, LABELS_FORMAT) if path.is_file() else _Kept()
    ours = {*map(column_key, our_columns), _KEY, _SENTENCE, "id"} - {_LABEL}
    before = {key: dict(cells) for key, cells in kept.typed.items()}
    for sheet in _sheets(folder):
        earlier = before if sheet.name == SHEET else kept.copies.get(sheet.name, {})
        changed, held = _read(sheet, answers, ours, earlier)
        for key, cells in changed.items():
            kept.typed.setdefault(key, {}).update(cells)
        if held and sheet.name != SHEET:
            kept.copies[sheet.name] = held
    return TypedLabels(folder, kept)


def is_a_sheet(path: Path) -> bool:
    """However it has been saved since. One that cannot be read raises an error, as it may hold labels."""
    with path.open("rb") as file:
        if b"weakest_sentence" in file.readline(1000):
            return True
    return _has_our_columns(next(_rows(path), Row("", {})).cells)


def _labelled(answer: Answer, typed: str | None) -> Answer:
    if typed and (label := is_right(label_word(typed))) is not None:
        return answer.model_copy(update={"correct": label, "label_from": "review"})
    if typed and (answer.model_extra or {}).get("label_from") == "review":
        # The answers were stored with a label that has been withdrawn since.
        return answer.model_copy(update={"correct": answer.graded_as, "label_from": None})
    return answer


def _sheets(folder: Path) -> list[Path]:
    """The one that was saved last comes last, and so has the last word."""
    named = (path for path in folder.glob("[Rr]eview*") if path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".txt"))
    found = []
    for path in filter(Path.is_file, named):
        try:
            found += [path] if is_a_sheet(path) else []
        except UserError as error:
            if path.name == SHEET:
                raise
            logger.warning("%s No labels were read from it.", error)
    return sorted(found, key=lambda path: (path.stat().st_mtime_ns, path.name))


def _rows(path: Path) -> Iterator[Row]:
    return read_table(path, _HEADER, Reading(str(path), takes_settings=False))


def _has_our_columns(cells: Mapping[str, object]) -> bool:
    names = set(map(column_key, cells))
    return _SENTENCE in names or names >= {_KEY, _LABEL}


def _read(sheet: Path, answers: Sequence[Answer], ours: Collection[str], earlier: Typed) -> tuple[Typed, Typed]:
    """The cells that differ from the earlier ones, and all the filled ones."""
    changed: Typed = defaultdict(dict)
    held: Typed = defaultdict(dict)
    places: dict[str, str] = {}
    unread: list[str] = []
    by_id: dict[str, list[Answer]] = defaultdict(list)
    for answer in answers:
        by_id[answer.id or ""].append(answer)
    for place, row in _rows(sheet):
        texts = {name: _as_typed(cell) for name, cell in row.items()}
        named = {column_key(name): text for name, text in texts.items()}
        own = {name: text for name, text in texts.items() if name and text and column_key(name) not in {*ours, _LABEL}}
        if not (own := own | _verdict_in(named)):
            continue
        label = own.get(_LABEL, "")
        key = named.get(_KEY, "").lower().rstrip("".join(_MARKS.values()))
        key = key or _key_by_id(named, by_id, f"{sheet}, {place}")
        held[key] |= own
        news = {name: text for name, text in own.items() if text != earlier.get(key, {}).get(name)}
        if _LABEL in news:
            rival = changed[key].get(_LABEL, label)
            if {is_right(label_word(each)) for each in (label, rival)} == {True, False}:
                raise UserError(
                    f"{sheet}: {places[key]} and {place} hold the same response to the same question, labelled "
                    f"{rival!r:.40} and {label!r:.40}. Give them one label."
                )
            places[key] = place
        if label_word(label) and is_right(label_word(label)) is None:
            unread.append(f"{label!r:.40} at {place}")
        changed[key] |= news
    if unread:
        logger.warning(
            "%s: %d labels say neither right nor wrong, the first %s. They stay in the sheet, and do not count.",
            *(sheet, len(unread), unread[0]),
        )
    return {key: cells for key, cells in changed.items() if cells}, {k: held[k] | changed[k] for k in held}


def _verdict_in(named: Mapping[str, str]) -> dict[str, str]:
    """People type under `correct` too: a label, or the right answer."""
    # Saved in a code page, an emoji becomes question marks.
    cells = {_LABEL: label} if (label := named.get(_LABEL, "")).strip("?") else {}
    if not ((text := named.get(_GRADE)) and (key := named.get(_KEY, "").lower())):
        return cells
    if (grade := is_right(label_word(text))) is not None and key.endswith(_MARKS[grade]):
        return cells
    return cells | {_UNDER_THE_GRADE if cells or grade is None else _LABEL: text}


def _key_by_id(named: Mapping[str, str], by_id: Mapping[str, Sequence[Answer]], where: str) -> str:
    """For a row that has lost its key. An id may since have gone to another response, so the sentence must fit too."""
    sentence = _squeezed(named.get(_SENTENCE, ""))
    alike = by_id.get(named.get("id", ""), [])
    keys = {review_key(each) for each in alike if sentence and sentence in _squeezed(plain_answer(each))}
    if len(keys) != 1:
        raise UserError(
            f"{where}: the row has no `key`, and its id and weakest sentence fit no single answer. "
            "Put its key back, or delete the row. The sheet is as you left it."
        )
    return keys.pop()


def _as_typed(cell: object) -> str:
    """Without the apostrophe that kept a spreadsheet from running it as a formula."""
    text = as_text(cell)
    return text[1:] if text.startswith(("'=", "'+", "'-", "'@")) else text


def _squeezed(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())
