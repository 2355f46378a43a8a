"""Excel workbooks, with each cell as the sheet shows it."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing
from decimal import ROUND_HALF_UP, Decimal, localcontext
from itertools import islice
from pathlib import Path
from typing import Any

from openpyxl import load_workbook
from openpyxl.worksheet.cell_range import CellRange

from rlmf.core.errors import UserError, first_line
from rlmf.data.cells import as_text
from rlmf.data.formats.rows import LINES_ABOVE_THE_HEADER, Reading, Row, Wanted, under_header

_MERGED = re.compile(rb'mergeCell ref="([A-Z0-9:]+)"')
_DIGITS = re.compile(r"(0+)(?:\.(0+))?(%?)")


def workbook_rows(path: Path, wanted: Wanted, reading: Reading) -> Iterator[Row]:
    try:
        with zipfile.ZipFile(path) as archive:
            reading.check_bytes(sum(part.file_size for part in archive.infolist()), " when unpacked")
        # Given a path, openpyxl would go by the extension.
        with path.open("rb") as file, closing(_open(file)) as book:
            sheet, above = _choose(book, wanted, reading)
            reading.format = f"the sheet '{sheet.title}' of a workbook"
            if above is None:
                yield from (Row(place, {"question": "".join(cells)}) for place, cells in _lines(sheet) if any(cells))
            else:
                # A note may stand to the right of the table, where a column has no name.
                width = len(next(islice(_lines(sheet), above, None))[1])
                merged = {cell: last for cell, last in _merged_downwards(sheet).items() if cell[0] > above + 1}
                yield from under_header(
                    ((at, cells[:width]) for at, cells in _lines(sheet, merged)), above, wanted, reading
                )
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, SyntaxError, OSError) as error:
        raise reading.error(f"it is not a whole .xlsx workbook ({first_line(error)}). Save it again as one.") from error


def _open(file: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return load_workbook(file, read_only=True, data_only=True)


def _choose(book: Any, wanted: Wanted, reading: Reading) -> tuple[Any, int | None]:
    """The sheet, and the number of rows above its header. None is for a bare column of questions."""
    named = reading.settings.table
    sheets = [s for s in book.worksheets if (s.title == named if named else s.sheet_state == "visible")]
    if not sheets:
        raise reading.error(f"it has no sheet '{named}'. Its sheets are {book.sheetnames}.")
    heads = {sheet: [cells for _, cells in islice(_lines(sheet), LINES_ABOVE_THE_HEADER)] for sheet in sheets}
    headers = {sheet: wanted.find_in(head) for sheet, head in heads.items()}
    likely = [s for s in sheets if headers[s]] or [s for s in sheets if any(map(any, heads[s]))] or sheets[:1]
    if len(likely) > 1:
        titles = [sheet.title for sheet in likely]
        raise reading.error(
            f"any of the sheets {titles} may hold the questions. Choose one with --set data.table=NAME."
        )
    [sheet] = likely
    wide = [number for number, cells in enumerate(heads[sheet]) if sum(map(bool, cells)) > 1]
    # A lone word over a table of several columns is its title.
    if (header := headers[sheet]) and (header[0][1] > 1 or len(wide) <= sum(map(any, heads[sheet])) / 2):
        return sheet, -header[1]
    return sheet, next(iter(wide), None)


def _lines(sheet: Any, merged: Mapping[tuple[int, int], int] = {}) -> Iterator[tuple[str, list[str]]]:
    # Some programs record a wrong size, and rows past it would be lost.
    sheet.reset_dimensions()
    reaching: dict[int, tuple[str, int]] = {}
    for number, row in enumerate(sheet.iter_rows(), start=1):
        cells = list(map(_shown, row))
        reaching = {column: each for column, each in reaching.items() if each[1] >= number}
        for column, (text, _) in reaching.items() if any(cells) else ():
            cells += [""] * (column + 1 - len(cells))
            cells[column] = text
        reaching |= {c: (text, merged[number, c]) for c, text in enumerate(cells) if (number, c) in merged}
        yield f"row {number}", cells


def _merged_downwards(sheet: Any) -> dict[tuple[int, int], int]:
    """From the row and column of a merged cell to the last row that it covers. A read-only sheet does not list them."""
    found, tail = {}, b""
    with sheet._get_source() as source:
        while chunk := source.read(2**20):
            for cells in _MERGED.findall(tail + chunk):
                area = CellRange(cells.decode())
                found[area.min_row, area.min_col - 1] = area.max_row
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
