"""The one table reader. The content decides the format, and not the extension."""

from collections.abc import Iterator
from pathlib import Path

from rlmf.data.formats.delimited import delimited_rows, plain_rows
from rlmf.data.formats.json_rows import LOOKS_LIKE_JSON, json_rows
from rlmf.data.formats.parquet import parquet_rows
from rlmf.data.formats.rows import Allowance, HeaderKeys, Reading, Row
from rlmf.data.formats.text import read_text
from rlmf.support.errors import UserError

_NOT_TAKEN = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file. Save it as .xlsx or CSV, with no password.",
    b"\x1f\x8b": "compressed with gzip. Unpack it first.",
    b"%PDF": "a PDF. Save the questions as a spreadsheet or as text.",
}


def read_table(path: Path, wanted: HeaderKeys, reading: Reading) -> Iterator[Row]:
    """The rows of a workbook, Parquet, JSON, CSV or text file, within the limits of `formats/rows.py`.

    `wanted` has the column names by which the header, the sheet or the list of rows is found.
    """
    try:
        reading.check_bytes(size := path.stat().st_size)
        # A pipe can be read only once, so it is taken for text.
        start = b""
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(4)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if start == b"PK\x03\x04":
        from rlmf.data.formats.workbook import workbook_rows

        return Allowance(reading, size).rows(workbook_rows(path, wanted, reading))
    if start == b"PAR1":
        return Allowance(reading, size).rows(parquet_rows(path, reading))
    for mark, what in _NOT_TAKEN.items():
        if start.startswith(mark):
            raise reading.error(f"it is {what}")

    text = read_text(path, reading.settings if reading.takes_settings else None)
    return Allowance(reading, max(size, len(text))).rows(_rows_of_text(text, wanted, reading))


def _rows_of_text(text: str, wanted: HeaderKeys, reading: Reading) -> Iterator[Row]:
    told = reading.settings.format
    if told == "text":
        return plain_rows(text, reading)
    if told == "json" or (told is None and LOOKS_LIKE_JSON.match(text)):
        return json_rows(text, wanted, reading)
    return delimited_rows(text, wanted, reading)
