"""CSV and its kin, and plain text with a question on each line."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from rlmf.data.formats.rows import (
    LINES_ABOVE_THE_HEADER,
    MOST_CHARACTERS_IN_A_ROW,
    HeaderKeys,
    Reading,
    Row,
    under_header,
)

PLAIN_TEXT = "plain text, a question a line"
_DELIMITERS = "\t,;|"
# In a table of one column, a comma can only be part of the text.
_NO_DELIMITER = "\0"
_EXCELS_HINT = re.compile(r'"?sep=(.)"?[^\w\n]*\n', re.IGNORECASE)
_MEND_QUOTES = "Check that each quote is closed, and doubled inside a quoted cell."
_SENTENCE_ENDS = tuple("?.!\N{FULLWIDTH QUESTION MARK}。؟")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def delimited_rows(text: str, wanted: HeaderKeys, reading: Reading) -> Iterator[Row]:
    """The rows of a table with commas, semicolons, tabs or bars, or else of plain text.

    It takes Excel's `sep=` line, titles above the header, empty rows and columns, and line breaks in quotes. A comma or
    a semicolon within a sentence does not make the text a table.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS_IN_A_ROW))
    hint = _EXCELS_HINT.match(text)
    head = [line[:10_000] for line in islice(_lines(text), bool(hint), LINES_ABOVE_THE_HEADER)]
    delimiters = hint[1] if hint else _DELIMITERS
    header = _find_header(head, delimiters, wanted)
    if header is None and (delimiter := _even_delimiter(head, delimiters)):
        header = next((n for n, line in enumerate(head) if sum(map(bool, _cells(line, delimiter))) > 1), 0), delimiter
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
    """A question for each line that is not blank, after the first `skip` lines."""
    reading.format = PLAIN_TEXT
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


def _find_header(head: list[str], delimiters: str, wanted: HeaderKeys) -> tuple[int, str] | None:
    """How many lines stand above the header, and its delimiter."""
    found = [
        (header, len(grid[-header[1]]), delimiter)
        for delimiter in delimiters
        if (header := wanted.find_in(grid := [_names(line, delimiter, wanted) for line in head]))
    ]
    if not found:
        return None
    ((_, filled), number), cells, delimiter = max(found)
    if filled == 1 and _even_delimiter(head[1 - number :], delimiters if cells == 1 else delimiter, at_least=2):
        # A lone word over a table of several columns is its title.
        return None
    return -number, delimiter if cells > 1 else _NO_DELIMITER


def _names(line: str, delimiter: str, wanted: HeaderKeys) -> list[str]:
    """The cells of a line that may be a header. "What are a table, query, and view?" names no column."""
    cells = _cells(line, delimiter)
    is_spaced = line.count(delimiter) == line.count(f"{delimiter} ")
    if is_spaced and _is_one_sentence(line, delimiter) and (wanted.rank(cells) or (0, 0))[0] < 2:
        return [line]
    return cells


def _is_one_sentence(line: str, delimiter: str) -> bool:
    """Whether a line reads on across the delimiter to its end, so that the delimiter is punctuation."""
    sentence = _THOUSANDS.sub("", line.strip())
    *before, last = sentence.split(delimiter)
    if delimiter == "\t" or not last.rstrip("\"')\N{RIGHT DOUBLE QUOTATION MARK}").endswith(_SENTENCE_ENDS):
        return False
    if any(part.rstrip('" ').endswith(("?", "\N{FULLWIDTH QUESTION MARK}")) for part in before):
        return False
    # A table's first cell is often one word, such as an id, and a quoted cell starts right at the delimiter.
    after_a_word = re.match(rf"[^\s{re.escape(delimiter)}]+{re.escape(delimiter)}\S", sentence)
    return not after_a_word and f'{delimiter}"' not in line


def _even_delimiter(head: list[str], delimiters: str, at_least: int = 1) -> str | None:
    """The delimiter that cuts most records into the same number of cells, which makes them a table and not prose."""
    for delimiter in delimiters:
        lines = [line for line in head if line.strip()]
        # A header is no sentence, and below one a row may look like anything.
        first = next((line for line in lines if delimiter in line), "")
        if _is_one_sentence(first, delimiter):
            lines = ["text" if _is_one_sentence(line, delimiter) else line for line in lines]
        if delimiter == ",":
            # Prose has a space after a comma, and a table seldom has.
            has_no_header = "," not in _THOUSANDS.sub("", first).replace(", ", "")
            lines = [(_THOUSANDS.sub("", line) if has_no_header else line).replace(", ", "") for line in lines]
        widths = [sum(map(bool, cells)) for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
        for cells, count in Counter(widths).most_common(1):
            is_even = cells > 1 and count > len(widths) / 2 and count >= at_least
            if is_even or (delimiter == "\t" and widths[0] > 1):
                return delimiter
    return None


def _records(text: str, skip: int, above: int, delimiter: str, reading: Reading) -> Iterator[tuple[str, list[str]]]:
    lines = islice(_lines(text), skip, None)
    for number, title in enumerate(islice(lines, above), start=1 + skip):
        yield f"line {number}", _cells(title, delimiter)
    # The lines of the record in hand.
    raw: list[str] = []
    number, width = 1 + skip + above, 0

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
                raise reading.error(f"{error}. {_MEND_QUOTES}", f"line {number}") from error
            cells = _typed_by_hand(raw[0], delimiter)
        if cells is None:
            return
        width = width or len(cells)
        if len(raw) > 1 and len(cells) < width and any(delimiter in cell for cell in cells):
            raise reading.error(f"a quote joins {len(raw)} rows into one. {_MEND_QUOTES}", f"line {number}")
        yield f"line {number}", cells
        number += len(raw)
        raw.clear()


def _typed_by_hand(line: str, delimiter: str) -> list[str]:
    """A line where text follows a closing quote, as in: "Hamlet" is by whom? Such quotes are part of the text."""
    mark = re.escape(delimiter)
    cells = re.findall(rf'(?:^|{mark})(?: *"((?:[^"]|"")*)" *(?={mark}|$)|([^{mark}]*))', line.rstrip("\n"))
    return [quoted.replace('""', '"') or bare for quoted, bare in cells]
