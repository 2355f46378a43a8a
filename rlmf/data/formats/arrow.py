"""Datasets on the Hub or in a folder."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from rlmf.data.cells import column_key
from rlmf.data.formats.parquet import check_parquet
from rlmf.data.formats.rows import Reading, Row
from rlmf.data.splits import SPLIT_NAMES
from rlmf.support.errors import UserError, first_line


def dataset_rows(
    name: str,
    config: str | None,
    splits: Mapping[str, str] | None,
    reading: Reading,
    read_file: Callable[[Path], Iterator[Row]],
) -> Iterator[Row]:
    """`splits` maps the dataset's splits to ours, and leaves out the others. A dataset with just one is cut later."""
    parts = _load(name, config, reading)
    for theirs, part in parts.items():
        ours = splits.get(theirs) if splits and len(parts) > 1 else SPLIT_NAMES.get(column_key(theirs), "")
        if ours is None:
            continue
        rows = (Row(f"row {number}", cells) for number, cells in enumerate(part, start=1))
        for place, cells in chain.from_iterable(map(read_file, part)) if isinstance(part, list) else rows:
            yield Row(f"{theirs}, {place}", cells | {"split": ours} if ours and len(parts) > 1 else cells)
    reading.format = "a dataset folder" if Path(name).is_dir() else f"the Hub dataset {name}"


def _load(name: str, config: str | None, reading: Reading) -> Mapping[str, Any]:
    """Each split as a Dataset, or as a list of files."""
    import datasets

    try:
        if any(Path(name, marker).is_file() for marker in ("dataset_dict.json", "state.json")):
            saved = datasets.load_from_disk(name)
            return saved if isinstance(saved, dict) else {"all": saved}
        builder = datasets.load_dataset_builder(name, config)
        files = {str(split): list(each) for split, each in (builder.config.data_files or {}).items()}
        # The library would guess the types in a CSV file, and make 7 of 007.
        if files and all(file.endswith((".csv", ".tsv")) for each in files.values() for file in each):
            fetch = datasets.DownloadManager().download
            return {split: [Path(path) for path in fetch(each)] for split, each in files.items()}
        for file in chain.from_iterable(files.values()):
            if file.endswith(".parquet") and Path(file).is_file():
                check_parquet(Path(file), reading)
        builder.download_and_prepare()
        return builder.as_dataset()
    except UserError:
        raise
    except Exception as error:
        # The library raises a dozen kinds, among them those of its HTTP client.
        if Path(name).is_dir():
            raise reading.error(
                f"this folder does not load as a dataset ({first_line(error.__cause__ or error):.200}). "
                "Name its files one by one, or choose a config with --set data.table=NAME."
            ) from error
        raise reading.error(
            f"it is no file, and loading {name} as a dataset failed ({first_line(error):.200}). Check the name "
            "and the network. Choose a config with --set data.table=NAME, or give a benchmark's copy as NAME:PATH."
        ) from error
