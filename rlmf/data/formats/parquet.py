"""Parquet files, which are measured before they are expanded."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlmf.data.formats.rows import BYTES_A_ROW, BYTES_A_VALUE, Allowance, Reading, Row
from rlmf.support.errors import UserError, first_line

_ROWS_AT_ONCE = 1024


def parquet_rows(path: Path, reading: Reading) -> Iterator[Row]:
    """The rows, a batch at a time, once `check_parquet` has found the file within the limits."""
    from pyarrow.parquet import ParquetFile

    reading.format = "Parquet"
    check_parquet(path, reading)
    with _explained(reading), ParquetFile(path) as file:
        rows = (cells for batch in file.iter_batches(_ROWS_AT_ONCE) for cells in batch.to_pylist())
        yield from (Row(f"row {number}", cells) for number, cells in enumerate(rows, start=1))


def check_parquet(path: Path, reading: Reading) -> None:
    """A text that is stored once may fill any number of rows, which the sizes in the footer do not show."""
    from pyarrow.parquet import ParquetFile, read_metadata

    with _explained(reading):
        footer, size = read_metadata(path), path.stat().st_size
        stored, expanded = Allowance(reading, size), Allowance(reading, size)
        groups = list(map(footer.row_group, range(footer.num_row_groups)))
        reading.check_bytes(sum(group.total_byte_size for group in groups), " when unpacked")
        for number, group in enumerate(groups):
            chunks = list(map(group.column, range(group.num_columns)))
            stored.spend(sum(chunk.total_uncompressed_size for chunk in chunks))
            widths = (BYTES_A_VALUE + max(0, footer.schema.column(place).length) for place in range(len(chunks)))
            expanded.spend(BYTES_A_ROW * group.num_rows + sum(c.num_values * next(widths) for c in chunks))
            texts = [chunk for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
            # Texts that are stored by their differences can only be expanded, so few are taken at once.
            by_difference = [c for c in texts if {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"} & set(c.encodings)]
            longest = sum(chunk.total_uncompressed_size for chunk in by_difference)
            at_once = max(1, min(64 * _ROWS_AT_ONCE, expanded.most // max(1, longest)))
            kept_small = [chunk.path_in_schema for chunk in texts if chunk not in by_difference]
            with ParquetFile(path, metadata=footer, read_dictionary=kept_small) as file:
                for batch in file.iter_batches(at_once, row_groups=[number], use_threads=False):
                    expanded.spend(sum(map(_bytes_of_text, batch.columns)))


def _bytes_of_text(array: Any) -> int:
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = array.type
    if isinstance(array, pa.ExtensionArray):
        return _bytes_of_text(array.storage)
    if pa.types.is_struct(kind):
        return sum(map(_bytes_of_text, array.flatten()))
    if pa.types.is_nested(kind):
        return _bytes_of_text(array.values)
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    if not any(word in str(kind) for word in ("string", "binary")) or pa.types.is_fixed_size_binary(kind):
        return 0
    if pa.types.is_dictionary(array.type):
        return pc.sum(pc.binary_length(array.dictionary.cast(pa.large_binary())).take(array.indices)).as_py() or 0
    return pc.sum(pc.binary_length(array.cast(pa.large_binary()))).as_py() or 0


@contextmanager
def _explained(reading: Reading) -> Iterator[None]:
    from pyarrow import ArrowException

    try:
        yield
    except UserError:
        raise
    except (ArrowException, OSError, ValueError, OverflowError, RecursionError) as error:
        raise reading.error(f"it is not a whole Parquet file ({first_line(error):.200}). Copy it again.") from error
