"""Which of a user's columns holds what."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from rlmf.data.cells import as_list, column_key, decoded
from rlmf.data.chats import has_a_user, is_a_chat
from rlmf.data.envelopes import is_an_envelope, opened, own_name
from rlmf.data.fields import answers_of, passages_of
from rlmf.data.formats.rows import HeaderKeys, Reading
from rlmf.data.names import (
    RARELY_THE_QUESTION,
    USUAL_NAMES,
    NameMatch,
    Rank,
    as_gold,
    as_passages,
    as_response,
    is_anyones_answer,
    rates_an_answer,
)
from rlmf.data.settings import DataSettings
from rlmf.support.errors import UserError

logger = logging.getLogger(__name__)

Cells = Mapping[str, Any]

ROWS_LOOKED_AT = 200
_CLAIMS: dict[str, Callable[[str], NameMatch | None]] = {"answer": as_gold, "context": as_passages}
_OLD_RAGAS = {"question", "answer", "contexts"}
# DeepEval's CSV has a bar between two passages. The bars of a Markdown table have spaces beside them.
_BETWEEN_PASSAGES = re.compile(r"(?<=[^\s|:-])\|(?=[^\s|:-])")
_ONE_CHOICE = re.compile(r"(?:option|choice)([a-z]|\d)|([a-j])")
_CITATION = re.compile(r"\(\d{4}\)\.|\bet al\b|\bpp?\. ?\d|https?://")
_SENTENCE_END = re.compile(r"[.!?][\"')\]]?(?:\s|$)")
# In promptfoo's `__expected`, a check's name may stand before its value. Only some checks name an answer.
_A_CHECK = re.compile(
    r"(?P<of_an_answer>i?contains|equals|starts-with|similar|factuality)(?:\([\d.]+\))?:"
    r"|(?:[a-z]+(?:-[a-z]+)+|javascript|python|fn|eval|grade|regex|file|latency|cost)(?:\([\d.]+\))?:|is-[a-z]+$"
)


def wanted_for(settings: DataSettings) -> HeaderKeys:
    """The names by which a header is known: one of a question's or a chat's, and any of the other fields'."""
    names = {field: _names(field, settings) for field in USUAL_NAMES}
    return HeaderKeys({*names["question"], *names["messages"]}, {name for each in names.values() for name in each})


@dataclass(frozen=True)
class _Layout:
    """What is settled by the names of a row's columns alone."""

    single: dict[str, str]
    several: dict[str, dict[str, NameMatch]]
    """For the gold and the passages, the columns among which each row's filled ones decide, best first."""
    lettered: list[str]
    input_column: str | None
    """The `input` that Alpaca's `instruction` is about."""


class Columns:
    """Takes each field from a source's rows, and leaves in the reading which columns it took.

    `answer` is a model's own, and the gold in no row, beside a column that is called right, beside a score of ragas, or
    in an old ragas file (`question`, `answer`, `contexts`). Where the best column for the gold is empty in a row, the
    next best serves. All columns of passages are read, and a repeated passage counts once. A name such as `document`
    counts only if the first rows hold sentences there, and not titles or links.
    """

    def __init__(self, reading: Reading, first_rows: Iterable[Cells]) -> None:
        self._reading, self._settings = reading, reading.settings
        self._asking = wanted_for(self._settings).required
        self._seen: dict[str, None] = {}
        self._taken: dict[str, dict[str, None]] = defaultdict(dict)
        self._replies: dict[str, str] = {}
        """The columns of a model's own answers, each with the column that shows it: the gold, or one of ragas."""
        self._passed_over: dict[str, None] = {}
        self._is_fit: dict[str, bool] = {}
        self._asked_in = lru_cache(256)(self._columns_that_ask)
        self._layout = lru_cache(256)(self._layout_of)
        opened_rows = [self._opened(cells) for cells in first_rows]
        self.first_rows = [cells for cells, _ in opened_rows]
        for cells, chats in opened_rows:
            self._layout(tuple(cells), chats)

    @property
    def used(self) -> set[str]:
        """The columns that have been taken for some field, in the rows so far."""
        return {column for columns in self._taken.values() for column in columns}

    @property
    def models_answers(self) -> list[str]:
        """The columns that would be the gold, but for one beside them."""
        return list(self._replies)

    def cells_of(self, row: Cells) -> Cells:
        """With the values of an object that holds the question as columns."""
        return self._opened(row)[0]

    def take(self, row: Cells) -> dict[str, Any]:
        """The row's values by field."""
        cells, chats = self._opened(row)
        layout = self._layout(tuple(cells), chats)
        taken = {field: cells[column] for field, column in layout.single.items()}
        if layout.input_column:
            taken["question"] = "\n\n".join(as_list([taken["question"], cells[layout.input_column]]))
        if layout.lettered and len(as_list(choices := [cells[column] for column in layout.lettered])) > 1:
            taken["choices"] = choices
        if "answer" in layout.several:
            taken["answer"] = self._gold(cells, layout.several["answer"])
        if "context" in layout.several:
            taken["context"] = self._passages(cells, layout.several["context"])
        if "messages" in taken and column_key(own_name(layout.single["messages"])) == "history":
            taken["is_history"] = True
        # One word under "system" names a model, and is no prompt.
        is_bare = "system" in taken and layout.single["system"].casefold() == "system"
        if is_bare and re.fullmatch(r"[\w./:-]*", str(taken["system"]), re.ASCII):
            del taken["system"]
        return taken

    def finish(self) -> None:
        """After the last row: note the columns in the reading, refuse a missing one, and warn of doubtful guesses."""
        reading = self._reading
        reading.columns = {field: ", ".join(self._taken[field]) for field in USUAL_NAMES if self._taken[field]}
        used = self.used
        reading.unused = [name for name in self._seen if name and name not in used]
        if self._seen:
            self._check_found()
        if self._passed_over:
            winners = [column for column in self._taken["context"] if column not in self._passed_over]
            logger.warning(
                "%s: the passages in %s are left out, for those in %s. To have them all, pass "
                "--set data.context_column=[NAME,NAME].",
                *(reading.source, list(self._passed_over), winners),
            )
        for reply, gold in self._replies.items() if "answer" not in reading.columns else ():
            shows = "is a score" if rates_an_answer(own_name(gold)) else "is empty"
            logger.warning(
                "%s: no question has a gold answer: %r %s, and %r beside it is taken for a model's answer. "
                "If that is the gold, name it with --set data.answer_column=NAME.",
                *(reading.source, gold, "is as in a ragas file" if gold == "contexts" else shows, reply),
            )

    def _opened(self, cells: Cells) -> tuple[Cells, tuple[str, ...]]:
        """The row with its question in a column, and the columns that hold a chat, if no name points to one."""
        asked = self._asked_in(tuple(cells))
        if asked and not is_an_envelope(cells[asked[0]], self._asking):
            return cells, ()
        inside = opened(cells, self._asking)
        if self._asked_in(tuple(inside)):
            return inside, ()
        chats = tuple(column for column, value in inside.items() if is_a_chat(value) and has_a_user(value))
        return (inside, chats) if chats or not asked else (cells, ())

    def _columns_that_ask(self, columns: tuple[str, ...]) -> list[str]:
        return [*self._matches("question", columns), *self._matches("messages", columns)]

    def _matches(self, field: str, columns: Sequence[str]) -> list[str]:
        """The columns that have one of a field's names. Of these, one with its own name stands alone."""
        names, told = _names(field, self._settings), _named(field, self._settings)
        keys = {c: column_key(own_name(c)) for c in (columns if told else self._unclaimed(columns))}
        matches = [c for c, key in keys.items() if key in names or (told and column_key(c) in names)]
        if len(told or ()) > 1:
            return matches
        usual = [c for c in matches if keys[c] not in RARELY_THE_QUESTION]
        return [c for c in matches if [c] == told] or [c for c in matches if keys[c] == names[0]] or usual or matches

    def _unclaimed(self, columns: Sequence[str]) -> list[str]:
        fields = (*USUAL_NAMES, "response", "label")
        claimed = {column_key(name) for field in fields for name in _named(field, self._settings) or ()}
        return [column for column in columns if not claimed & {column_key(column), column_key(own_name(column))}]

    def _layout_of(self, columns: tuple[str, ...], chats: tuple[str, ...]) -> _Layout:
        self._seen |= dict.fromkeys(columns)
        single, several, input_column = {}, {}, None
        for field in USUAL_NAMES:
            if field in _CLAIMS and _named(field, self._settings) is None:
                if claims := self._claims(field, columns):
                    several[field] = claims
                continue
            matches = self._matches(field, columns)
            if field == "context" and len(_named(field, self._settings) or ()) > 1:
                several[field] = {column: NameMatch(Rank.OWN, column) for column in matches}
                self._taken[field] |= dict.fromkeys(matches)
                continue
            by_key = {column_key(own_name(column)): column for column in matches}
            if field == "question" and len(matches) == 2 and by_key.keys() == {"instruction", "input"}:
                matches, input_column = [by_key["instruction"]], by_key["input"]
            if len(matches) > 1 and field in ("question", "answer", "context", "choices"):
                raise self._ambiguous(field, matches)
            if matches:
                single[field] = matches[0]
        if chats and self._settings.messages_column is None:
            single["messages"] = chats[0]
        keys = {column_key(column): column for column in columns}
        if self._settings.answer_column is None and keys.keys() & {"q", "a", "b"} == {"q", "a"}:
            several.setdefault("answer", {keys["a"]: NameMatch(Rank.USUAL, "a")})
        lettered = [] if "choices" in single or self._settings.choices_column == "" else _choice_columns(columns)
        for field, column in [*single.items(), *(("choices", each) for each in lettered)]:
            self._taken[field][column] = None
        if input_column:
            self._taken["question"][input_column] = None
        return _Layout(single, several, lettered, input_column)

    def _claims(self, field: str, columns: Sequence[str]) -> dict[str, NameMatch]:
        claims = {column: claim for column in self._unclaimed(columns) if (claim := _CLAIMS[field](own_name(column)))}
        claims = dict(sorted(claims.items(), key=lambda each: each[1].rank))
        gold = next((column for column, claim in claims.items() if claim.rank <= Rank.LIKELY), None)
        gold = gold or next((column for column in columns if rates_an_answer(own_name(column))), None)
        if not gold and set(columns) >= _OLD_RAGAS and not any(map(self._is_a_response, columns)):
            gold = "contexts"
        if field == "answer" and gold:
            for reply in (column for column in claims if is_anyones_answer(own_name(column))):
                if reply in self._taken["answer"]:
                    raise self._ambiguous(field, [reply, gold])
                self._replies.setdefault(reply, gold)
        return claims

    def _is_a_response(self, column: str) -> bool:
        return column == self._settings.response_column or as_response(column) not in (None, Rank.LAST)

    def _gold(self, cells: Cells, claims: Mapping[str, NameMatch]) -> Any:
        filled = [c for c in claims if c not in self._replies and self._holds("answer", c, claims[c], cells[c])]
        if len(filled) > 1:
            best = claims[filled[0]]
            rivals = [c for c in filled if claims[c].rank == best.rank and claims[c].family != best.family]
            if rivals := [column for column in rivals if cells[column] != cells[filled[0]]]:
                raise self._ambiguous("answer", [filled[0], *rivals])
            filled = [column for column in filled if claims[column].family == best.family]
        values = []
        for column in filled:
            self._taken["answer"][column] = None
            values.append(_without_its_check(cells[column]) if column.startswith("__") else cells[column])
        if len(values) == 1:
            return values[0]
        return [text for value in values for text in answers_of(value, self._settings.answer_separator)]

    def _passages(self, cells: Cells, claims: Mapping[str, NameMatch]) -> Any:
        filled = [column for column, claim in claims.items() if self._holds("context", column, claim, cells[column])]
        # The passages that should have been found stand in only for a row that has no others.
        taken = [column for column in filled if claims[column].rank < Rank.LAST] or filled
        self._taken["context"] |= dict.fromkeys(taken)
        self._passed_over |= {c: None for c in filled if c not in taken and cells[c] != cells[taken[0]]}
        values = [cells[column] for column in taken]
        if "actual_output" in cells and "retrieval_context" in cells:
            values = [_BETWEEN_PASSAGES.split(v) if isinstance(decoded(v), str) else v for v in values]
        if len(values) == 1:
            return values[0]
        return list(dict.fromkeys(text for value in values for text in passages_of(value)))

    def _holds(self, field: str, column: str, claim: NameMatch, value: Any) -> bool:
        """Whether the cell is filled, in a column that is what its name suggests. An unusual name has to show that."""
        if is_blank(value):
            return False
        if column not in self._is_fit:
            values = [cells[column] for cells in self.first_rows if not is_blank(cells.get(column))] or [value]
            is_usual = claim.rank <= Rank.USUAL or column_key(own_name(column)) in USUAL_NAMES[field]
            self._is_fit[column] = is_usual or 2 * sum(_fits(field, claim, each) for each in values) >= len(values)
        return self._is_fit[column]

    def _ambiguous(self, field: str, columns: Sequence[str]) -> UserError:
        return self._reading.error(
            f"any of the columns {columns} may hold the {field}. Choose one with --set data.{field}_column=NAME."
        )

    def _check_found(self) -> None:
        """Refuse a source that has no question column, or lacks one that the user named."""
        for field in USUAL_NAMES:
            found = {column_key(name) for column in self._taken[field] for name in (column, own_name(column))}
            told = next((name for name in _named(field, self._settings) or () if column_key(name) not in found), None)
            if told or (field == "question" and not (found or self._taken["messages"])):
                or_text = "" if told else " If each line is one question, pass --set data.format=text."
                raise self._reading.error(
                    f"it has no '{told or field}' column. Its columns are {list(self._seen)!r:.300}.\n"
                    f"Name the right one with --set data.{field}_column=NAME, or add a header.{or_text}"
                )


def is_blank(value: Any) -> bool:
    """Whether a cell holds nothing, in any format's way: spaces, null, NaN, `{}`, or a list of such."""
    if isinstance(value, str):
        return not value.strip() or (len(value) < 20 and isinstance(items := decoded(value), list) and is_blank(items))
    if isinstance(value, list):
        return all(map(is_blank, value))
    return value is None or value == {} or (isinstance(value, float) and math.isnan(value))


def _fits(field: str, claim: NameMatch, value: Any) -> bool:
    try:
        texts = answers_of(value, None) if field == "answer" else passages_of(value)
    except ValueError:
        # A column that says it is the gold must not be passed over for its shape.
        return field == "answer" and claim.rank == Rank.LIKELY
    if all(re.fullmatch(r"https?://\S+", text) for text in texts):
        return field == "answer" and claim.rank == Rank.LIKELY
    if field == "answer":
        return True
    if claim.needs_prose:
        return any(map(_is_prose, texts))
    return any(re.search(r"[^\W\d_]", text) and text.casefold() not in ("yes", "no", "true", "false") for text in texts)


def _is_prose(text: str) -> bool:
    if len(text) < 300 and _CITATION.search(text):
        return False
    words = len(text.split(maxsplit=12))
    return words > 12 or (words > 3 and bool(_SENTENCE_END.search(text))) or "。" in text


def _without_its_check(value: Any) -> Any:
    if not (isinstance(value, str) and (check := _A_CHECK.match(value))):
        return value
    return value[check.end() :] if check["of_an_answer"] else None


def _choice_columns(columns: Sequence[str]) -> list[str]:
    """Columns such as A to D, or option_1 to option_4, in order."""
    marked = sorted((m[1] or m[2], column) for column in columns if (m := _ONE_CHOICE.fullmatch(column_key(column))))
    marks = "".join(mark for mark, _ in marked)
    in_a_run = any(run.startswith(marks) for run in ("abcdefghij", "123456789", "0123456789"))
    return [column for _, column in marked] if len(marks) > 1 and in_a_run else []


def _named(field: str, settings: DataSettings) -> list[str] | None:
    """The columns that the user named for it. With none, it is switched off."""
    told = getattr(settings, f"{field}_column", None)
    return None if told is None else list(filter(None, [told] if isinstance(told, str) else told))


def _names(field: str, settings: DataSettings) -> list[str]:
    told = _named(field, settings)
    return USUAL_NAMES[field] if told is None else list(map(column_key, told)) or ["\0"]
