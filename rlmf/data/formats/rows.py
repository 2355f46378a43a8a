"""What every format shares: the rows it yields, its limits, and its account of what it left out."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rlmf.data.cells import MOST_NESTING, column_key
from rlmf.data.settings import DataSettings
from rlmf.support.errors import UserError

MOST_BYTES = 1_000_000_000
MOST_CHARACTERS_IN_A_ROW = 2_000_000
LINES_ABOVE_THE_HEADER = 50
# A small file may say "this cell again" any number of times, so what it expands to has a limit of its own.
MOST_EXPANSION = 100
ALWAYS_ALLOWED = 50_000_000
MOST_EXPANDED = 2_000_000_000
# What each counts for, beside its text.
BYTES_A_ROW = 100
BYTES_A_VALUE = 8


class Row(NamedTuple):
    """A row's cells by column, and where it stands in words, such as "line 7", for errors."""

    place: str
    cells: dict[str, Any]


class HeaderKeys(NamedTuple):
    """How to know a header by its column keys: one is required, and the more are known the better."""

    required: Collection[str]
    known: Collection[str] = ()

    def rank(self, cells: Sequence[str]) -> tuple[int, int] | None:
        """None for a line that is no header. A lone "Questions" may be a title, so a fuller line ranks higher."""
        keys = {column_key(cell) for cell in cells if cell.strip()}
        if not any(key in self.required for key in keys):
            return None
        return sum(key in self.known or key in self.required for key in keys), len(keys)

    def find_in(self, head: Sequence[Sequence[str]]) -> tuple[tuple[int, int], int] | None:
        """The header's rank, and minus its number, so that the likeliest is the greatest."""
        found, widest, asked = [], 0, False
        for number, cells in enumerate(head):
            filled = [cell.strip() for cell in cells if cell.strip()]
            # One known word is too little once rows have begun: a question may hold the word "query".
            has_begun = asked or (widest > 1 and widest >= len(filled))
            if (rank := self.rank(cells)) and (rank[0] > 1 or not has_begun):
                found.append((rank, -number))
            widest, asked = max(widest, len(filled)), asked or any(cell.endswith("?") for cell in filled)
        return max(found, default=None)


@dataclass
class Reading:
    """One source as it is being read, and afterwards what was understood of it."""

    source: str
    settings: DataSettings = field(default_factory=DataSettings)
    takes_settings: bool = True
    """False for a file that no setting of the user's applies to, so that none is advised."""
    format: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    """The column that each field came from."""
    logged: dict[str, str] = field(default_factory=dict)
    """Where a log has its responses, labels and samples. Only `rlmf score` uses these."""
    unused: list[str] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    first_left_out: dict[str, str] = field(default_factory=dict)

    def leave_out(self, reason: str, place: str) -> None:
        """Count a row that is skipped, for the warning that names each reason and its first place."""
        self.left_out[reason] += 1
        self.first_left_out.setdefault(reason, place)

    def error(self, message: str, place: str = "") -> UserError:
        """An error to raise, headed by the source and the place in it."""
        return UserError(f"{self.source}{f', {place}' if place else ''}: {message}")

    def check_bytes(self, size: int, when: str = "") -> None:
        """Refuse a file over `MOST_BYTES`. `when` says which size this is, such as " when unpacked"."""
        if size > MOST_BYTES:
            raise self.error(f"it takes {size:,} bytes{when}, and the limit is {MOST_BYTES:,}. Use a part of it.")

    def size_of(self, row: Row) -> int:
        """What the row counts for. One past the limits on a row is refused."""
        # Most rows hold only text.
        try:
            if (size := sum(map(str.__len__, row.cells.values()))) <= MOST_CHARACTERS_IN_A_ROW:
                return BYTES_A_ROW + BYTES_A_VALUE * len(row.cells) + size
        except TypeError:
            pass
        level, size, values = list(row.cells.values()), 0, 0
        for _ in range(MOST_NESTING):
            size += sum(len(value) if isinstance(value, str) else 1 for value in level)
            values += len(level)
            if size > MOST_CHARACTERS_IN_A_ROW:
                raise self.error(f"the row is over the limit of {MOST_CHARACTERS_IN_A_ROW:,} characters.", row.place)
            nested = [value for value in level if isinstance(value, list | dict)]
            if not nested:
                return BYTES_A_ROW + BYTES_A_VALUE * values + size
            level = [item for each in nested for item in (each.values() if isinstance(each, dict) else each)]
        raise self.too_deep(row.place)

    def check_row(self, row: Row) -> Row:
        """The row itself, unless it is too long or too deeply nested."""
        self.size_of(row)
        return row

    def too_deep(self, place: str) -> UserError:
        """The error to raise for a row that is nested past `MOST_NESTING`."""
        return self.error(f"the row is nested deeper than the limit of {MOST_NESTING}.", place)


@dataclass
class Allowance:
    """How much a file of `size` bytes may expand to, and how much of that is spent.

    A text counts each time that it occurs, with `BYTES_A_ROW` for each row and `BYTES_A_VALUE` for each value.
    """

    reading: Reading
    size: int
    spent: int = 0

    def __post_init__(self) -> None:
        self.most = min(max(ALWAYS_ALLOWED, MOST_EXPANSION * self.size), MOST_EXPANDED)

    def spend(self, amount: int) -> None:
        """Count so many more bytes, and refuse the file once they pass its limit."""
        self.spent += amount
        if self.spent > self.most:
            raise self.reading.error(
                f"it expands to over {self.most:,} bytes, which is the limit for a file of {self.size:,}. "
                "Use a part of it, or save the rows and columns that you need as CSV or JSON Lines."
            )

    def rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The same rows, each counted as it passes."""
        for row in rows:
            self.spend(self.reading.size_of(row))
            yield row


def under_header(
    lines: Iterable[tuple[str, list[str]]], above: int, wanted: HeaderKeys, reading: Reading
) -> Iterator[Row]:
    """The rows of a grid whose header comes after `above` other lines."""
    header: list[str] = []
    blanks: list[str] = []
    width = 0
    for number, (place, cells) in enumerate(lines):
        if number == above:
            header = [name.strip() for name in cells]
            while header and not header[-1]:
                header.pop()
            width = len(cells)
            blanks = [""] * len(header)
            keys = Counter(map(column_key, header))
            known = {*wanted.required, *wanted.known}
            if twice := [name for name in header if keys[key := column_key(name)] > 1 and key in known]:
                raise reading.error(f"several columns share a name: {twice!r:.200}. Rename all but one.", place)
        elif not "".join(cells).strip():
            continue
        elif number < above:
            reading.leave_out("above the header", place)
        elif "".join(cells[width:]).strip():
            raise reading.error(
                f"{len(cells)} cells stand under a header of {width}. Put quotes around text that holds the "
                "delimiter. If each line is one question, pass --set data.format=text.",
                place,
            )
        elif cells[0].strip() == header[0] and [cell.strip() for cell in cells[: len(header)]] == header:
            reading.leave_out("the header again", place)
        else:
            yield Row(place, dict(zip(header, cells + blanks, strict=False)))
