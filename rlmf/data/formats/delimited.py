"""CSV and its kin, and plain text with a question on each line."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from rlmf.data.formats.rows import LINES_ABOVE_THE_HEADER, MOST_CHARACTERS_IN_A_ROW, Reading, Row, Wanted, under_header

_DELIMITERS = "\t,;|"
# In a table of one column, a comma can only be part of the text.
_NO_DELIMITER = "\0"
_EXCELS_HINT = re.compile(r'"?sep=(.)"?[^\w\n]*\n', re.IGNORECASE)
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def delimited_rows(text: str, wanted: Wanted, reading: Reading) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS_IN_A_ROW))
    hint = _EXCELS_HINT.match(text)
    head = [line[:10_000] for line in islice(_lines(text), bool(hint), LINES_ABOVE_THE_HEADER)]
    delimiters = hint[1] if hint else _DELIMITERS
    header = _find_header(head, delimiters, wanted)
    if header is None and (delimiter := _even_delimiter(head, delimiters)):
        header = next(number for number, line in enumerate(head) if delimiter in line), delimiter
    if header is None and reading.settings.format == "csv":
        header = 0, delimiters[0] if hint else ","
    if header is None:
        return plain_rows(text, reading, skip=bool(hint))
    above, delimiter = header
    reading.format = (
        "a table of one column" if delimiter == _NO_DELIMITER else f"a table with {delimiter!r} between cells"
    )
    return under_header(_records(text, bool(hint), above, delimiter, reading), above, wanted, reading)


def plain_rows(text: str, reading: Reading, skip: int = 0) -> Iterator[Row]:
    reading.format = "plain text, a question a line"
    for number, line in enumerate(islice(_lines(text), skip, None), start=1 + skip):
        question = line.strip()
        # A spreadsheet puts quotes around a line that holds a comma or a quote.
        if len(question) > 2 and question[0] == question[-1] == '"' and '"' not in question[1:-1].replace('""', ""):
            question = question[1:-1].replace('""', '"')
        if question:
            yield Row(f"line {number}", {"question": question})


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in _LINE.finditer(text))


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _find_header(head: list[str], delimiters: str, wanted: Wanted) -> tuple[int, str] | None:
    """How many lines stand above the header, and its delimiter."""
    found = [
        (rank, -number, len(cells), delimiter if len(cells) > 1 else _NO_DELIMITER)
        for number, line in enumerate(head)
        for delimiter in delimiters
        if (rank := wanted.rank(cells := _cells(line, delimiter)))
    ]
    if not found:
        return None
    _, number, _, delimiter = max(found)
    return -number, delimiter


def _even_delimiter(head: list[str], delimiters: str) -> str | None:
    """The delimiter that cuts most lines into the same number of cells, which makes them a table and not prose."""
    lines = [line for line in head if line.strip()]
    for delimiter in delimiters if lines else "":
        # Prose has a space after a comma, and a table seldom has.
        tight = (line if delimiter == "\t" else line.replace(f"{delimiter} ", "") for line in lines)
        [(cells, count)] = Counter(len(_cells(line, delimiter)) for line in tight).most_common(1)
        if cells > 1 and count > len(lines) / 2:
            return delimiter
    return None


def _records(text: str, skip: int, above: int, delimiter: str, reading: Reading) -> Iterator[tuple[str, list[str]]]:
    lines = islice(_lines(text), skip, None)
    for number, title in enumerate(islice(lines, above), start=1 + skip):
        yield f"line {number}", _cells(title, delimiter)
    # The lines of the record in hand.
    raw: list[str] = []
    number = 1 + skip + above

    def noting() -> Iterator[str]:
        for line in lines:
            raw.append(line)
            yield line

    reader = csv.reader(noting(), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        try:
            cells = next(reader, None)
        except csv.Error as error:
            if len(raw) > 1 or "expected after" not in str(error):
                advice = "Check that each quote is closed, and doubled inside a quoted cell."
                raise reading.error(f"{error}. {advice}", f"line {number}") from error
            cells = _typed_by_hand(raw[0], delimiter)
        if cells is None:
            return
        yield f"line {number}", cells
        number += len(raw)
        raw.clear()


def _typed_by_hand(line: str, delimiter: str) -> list[str]:
    """A line where text follows a closing quote, as in: "Hamlet" is by whom? Such quotes are part of the text."""
    mark = re.escape(delimiter)
    cells = re.findall(rf'(?:^|{mark})(?: *"((?:[^"]|"")*)" *(?={mark}|$)|([^{mark}]*))', line.rstrip("\n"))
    return [quoted.replace('""', '"') or bare for quoted, bare in cells]
