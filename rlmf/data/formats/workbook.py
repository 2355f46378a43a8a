"""Excel workbooks, with each cell as the sheet shows it."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing
from decimal import ROUND_HALF_UP, Decimal, localcontext
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import iterparse

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet._reader import CELL_TAG, ROW_TAG, WorkSheetParser
from openpyxl.worksheet.cell_range import CellRange

from rlmf.data.cells import as_text
from rlmf.data.formats.rows import LINES_ABOVE_THE_HEADER, Allowance, HeaderKeys, Reading, Row, under_header
from rlmf.support.errors import UserError, first_line

Line = tuple[int, dict[int, str]]
"""A row's number, and the texts of its filled cells by the numbers of their columns."""

BYTES_A_TAG = 50
# openpyxl makes a checked object of each tag in the styles and the other small parts, which takes far longer.
_BYTES_A_TAG_OF_A_SMALL_PART = 200
_MOST_TAGS_IN_A_ROW = 500_000
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, SyntaxError, RuntimeError),
    *(LookupError, ValueError, TypeError, AttributeError, ArithmeticError),
)
_MERGED = re.compile(rb'mergeCell ref="([A-Z0-9:]+)"')
_DIGITS = re.compile(r"(0+)(?:\.(0+))?(%?)")


class _MeasuredArchive(zipfile.ZipFile):
    """Each part is counted before anything parses it. Parts that are never opened, such as pictures, cost nothing."""

    def __init__(self, file: IO[bytes], allowance: Allowance) -> None:
        super().__init__(file)
        self._allowance = allowance
        self._measured: set[object] = set()

    def open(self, name: Any, *args: Any, **options: Any) -> IO[bytes]:
        return self._open(name, BYTES_A_TAG)

    def read(self, name: Any, pwd: bytes | None = None) -> bytes:
        with self._open(name, _BYTES_A_TAG_OF_A_SMALL_PART) as part:
            return part.read()

    def _open(self, name: Any, bytes_a_tag: int) -> IO[bytes]:
        if name not in self._measured:
            self._measured.add(name)
            with super().open(name) as part:
                while chunk := part.read(2**20):
                    # A tag that closes another adds no element.
                    self._allowance.spend(len(chunk) + bytes_a_tag * (chunk.count(b"<") - chunk.count(b"</")))
        return super().open(name)


def workbook_rows(path: Path, wanted: HeaderKeys, reading: Reading) -> Iterator[Row]:
    """The rows of the sheet that `data.table` names, or else of the visible one with a question column.

    Cells keep their leading zeros, fixed decimals and percent signs, a date becomes 1969-07-20, and a merged cell fills
    its rows. A formula gives the value that was last saved with it. A cell that has only a format is passed over. The
    XML counts against an `Allowance` before it is parsed, with `BYTES_A_TAG` for each element.
    """
    try:
        # Given a path, openpyxl would go by the extension.
        with path.open("rb") as file, closing(_open(file, Allowance(reading, size := path.stat().st_size))) as book:
            sheet, lines, above = _choose(book, wanted, Allowance(reading, size))
            reading.format = f"the sheet '{sheet.title}' of a workbook"
            if above is None:
                yield from (Row(f"row {number}", {"question": "".join(cells.values())}) for number, cells in lines)
            else:
                yield from under_header(_table(lines, above, _merged_downwards(sheet)), above, wanted, reading)
    except UserError:
        raise
    except _DAMAGE as error:
        # While it opens a workbook, openpyxl wraps our errors in its own.
        if isinstance(error.__cause__, UserError):
            raise error.__cause__ from None
        raise reading.error(
            f"it is not a whole .xlsx workbook ({first_line(error):.200}). Save it again as one."
        ) from error


def _open(file: IO[bytes], allowance: Allowance) -> Any:
    reader = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
    reader.archive = _MeasuredArchive(file, allowance)
    allowance.reading.check_bytes(sum(part.file_size for part in reader.archive.infolist()), " when unpacked")
    with warnings.catch_warnings(action="ignore"):
        reader.read()
    return reader.wb


def _choose(book: Any, wanted: HeaderKeys, allowance: Allowance) -> tuple[Any, Iterator[Line], int | None]:
    """The sheet, its lines, and how many stand above its header. None is for a bare column of questions."""
    reading = allowance.reading
    named = reading.settings.table
    sheets = [s for s in book.worksheets if (s.title == named if named else s.sheet_state == "visible")]
    if not sheets:
        raise reading.error(f"it has no sheet '{named}'. Its sheets are {book.sheetnames}.")
    rests = {sheet: _lines(sheet, allowance) for sheet in sheets}
    firsts = {sheet: list(islice(lines, LINES_ABOVE_THE_HEADER)) for sheet, lines in rests.items()}
    heads = {sheet: [[*cells.values()] for _, cells in lines] for sheet, lines in firsts.items()}
    headers = {sheet: wanted.find_in(head) for sheet, head in heads.items()}
    likely = [s for s in sheets if headers[s]] or [s for s in sheets if heads[s]] or sheets[:1]
    if len(likely) > 1:
        titles = [sheet.title for sheet in likely]
        raise reading.error(
            f"any of the sheets {titles} may hold the questions. Choose one with --set data.table=NAME."
        )
    [sheet] = likely
    lines = chain(firsts[sheet], rests[sheet])
    wide = [number for number, cells in enumerate(heads[sheet]) if len(cells) > 1]
    # A lone word over a table of several columns is its title.
    if (header := headers[sheet]) and (header[0][1] > 1 or len(wide) <= len(heads[sheet]) / 2):
        return sheet, lines, -header[1]
    return sheet, lines, next(iter(wide), None)


def _lines(sheet: Any, allowance: Allowance) -> Iterator[Line]:
    """Only what is filled. openpyxl's own rows are padded out to the last cell and row that have a format."""
    book = sheet.parent
    with sheet._get_source() as source:
        parser: Any = WorkSheetParser(
            source, sheet._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats
        )
        tags = 0
        # Expat bounds the expansion of entities, and the sheet's tags were counted as it was opened.
        for _, element in iterparse(source):
            tags += 1
            if element.tag != ROW_TAG:
                if tags > _MOST_TAGS_IN_A_ROW and element.tag == CELL_TAG:
                    raise ValueError("a row has more cells than a sheet has columns")
                continue
            if not any(map(len, element)):
                del element[:]
            try:
                number, cells = parser.parse_row(element)
            except (ValueError, LookupError) as error:
                reason = f"a cell cannot be read ({first_line(error).partition(';')[0]:.100}). Type it again, as text."
                raise allowance.reading.error(reason, f"row {parser.row_counter}") from error
            element.clear()
            parser.row_dimensions.clear()
            tags, filled = 0, {}
            for cell in cells:
                if cell["value"] is not None and (text := _shown(ReadOnlyCell(sheet, **cell))):
                    allowance.spend(len(text))
                    filled[cell["column"]] = text
            if filled:
                yield number, filled


def _table(
    lines: Iterator[Line], above: int, merged: Mapping[int, Mapping[int, int]]
) -> Iterator[tuple[str, list[str]]]:
    """The titles, and then the header and the rows in the header's columns."""
    yield from ((f"row {number}", [*cells.values()]) for number, cells in islice(lines, above))
    head = list(islice(lines, LINES_ABOVE_THE_HEADER))
    header_row, header = head[0]
    # A note may stand to the right of the table, where a column has no name.
    last = max(header)
    columns = sorted({column for _, cells in head for column in cells if column <= last})
    reaching: dict[int, tuple[str, int]] = {}
    for number, cells in chain(head, lines):
        reaching = {column: each for column, each in reaching.items() if each[1] >= number}
        cells.update((column, text) for column, (text, _) in reaching.items())
        if number > header_row and number in merged:
            reaching |= {c: (cells[c], end) for c, end in merged[number].items() if c in cells and c in header}
        yield f"row {number}", [cells.get(column, "") for column in columns]


def _merged_downwards(sheet: Any) -> dict[int, dict[int, int]]:
    """From the row and column of a merged cell to the last row that it covers. A read-only sheet does not list them."""
    found: dict[int, dict[int, int]] = {}
    tail = b""
    with sheet._get_source() as source:
        while chunk := source.read(2**20):
            for cells in _MERGED.findall(tail + chunk):
                area = CellRange(cells.decode())
                found.setdefault(area.min_row, {})[area.min_col] = area.max_row
            tail = chunk[-100:]
    return found


def _shown(cell: Any) -> str:
    value = cell.value
    if type(value) in (int, float) and (style := _DIGITS.fullmatch(cell.number_format)):
        whole, decimals, percent = style.groups("")
        width = len(whole) + bool(decimals) + len(decimals)
        with localcontext(rounding=ROUND_HALF_UP):
            return f"{Decimal(str(value)) * (100 if percent else 1):0{width}.{len(decimals)}f}{percent}"
    return as_text(value).replace("_x000D_", "").replace("\r\n", "\n")
