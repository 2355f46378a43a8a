"""What a source names, and its rows: a file, a folder, a Hub id or a benchmark."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from rlmf.data import columns
from rlmf.data.benchmarks import BENCHMARKS, Benchmark
from rlmf.data.cells import column_key
from rlmf.data.formats.arrow import dataset_rows
from rlmf.data.formats.rows import Reading, Row
from rlmf.data.settings import BUNDLED
from rlmf.data.splits import SPLIT_NAMES
from rlmf.data.table import read_table
from rlmf.support.errors import UserError, suggest

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_ENDINGS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xlsx", ".xls", ".parquet")


def is_a_file(source: str) -> bool:
    """As opposed to a benchmark or dataset that is only named."""
    location = parts_of(source)[1]
    return location not in ("", *BUNDLED) and Path(location).expanduser().exists() and not Path(location).is_dir()


def names_of(sources: list[str]) -> dict[str, tuple[str, str | None]]:
    """Each source's dataset, and its split if it is one of several files named like train.csv and test.csv."""
    names: dict[str, tuple[str, str | None]] = {}
    for source in sources:
        benchmark, location = parts_of(source)
        path = Path(location or source)
        split = SPLIT_NAMES.get(column_key(path.stem)) if len(sources) > 1 else None
        name = benchmark or (path.absolute().parent.name if split else path.stem) or "questions"
        # Names that differ only in case would share an answers file on macOS.
        taken = {other.casefold() for other, _ in names.values()}
        if not (split or benchmark) and name.casefold() in taken:
            name = f"{name}-{len(names) + 1}"
        names[source] = name, split
    return names


def parts_of(source: str) -> tuple[str | None, str]:
    """The benchmark that a source names, if any, and its path or Hub id, if any."""
    name, _, location = source.partition(":")
    name = name.lower().replace("-", "_")
    return (name, location) if name in BENCHMARKS and not Path(source).is_file() else (None, source)


def rows_of(location: str, benchmark: Benchmark | None, reading: Reading) -> Iterator[Row]:
    """The rows at a file, folder, Hub id or bundled name. With no `location`, the benchmark's on the Hub.

    Of a dataset that the `datasets` library loads, only CSV, TSV and local Parquet files have their size limited.
    """
    table = reading.settings.table
    read_file = partial(read_table, wanted=columns.wanted_for(reading.settings), reading=reading)
    if benchmark and not location:
        if benchmark.hub is None:
            raise reading.error(f"it is not on the Hub. Download it, and name it as {reading.source}:PATH.")
        configs = [table] if table else benchmark.configs
        return chain.from_iterable(
            dataset_rows(benchmark.hub, each, benchmark.splits, reading, read_file) for each in configs
        )
    path = Path(__file__).with_name(f"{location}.jsonl") if location in BUNDLED else Path(location).expanduser()
    is_a_hub_id = not path.exists() and _HUB_ID.fullmatch(location) and path.suffix.lower() not in _FILE_ENDINGS
    if path.is_dir() or is_a_hub_id:
        return map(
            reading.check_row,
            dataset_rows(str(path), table, benchmark.splits if benchmark else None, reading, read_file),
        )
    if not path.exists() and re.fullmatch(r"[\w-]+(:.+)?", location):
        name = location.partition(":")[0]
        raise UserError(f"'{name}' is neither a file nor a benchmark. {suggest(name, [*BUNDLED, *BENCHMARKS])}")
    return read_file(path)
