"""Rows as CSV, in which a user's text stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any


def as_csv(columns: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> str:
    """A list becomes one cell, and text that a spreadsheet would run gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row[column]) for column in columns] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        value = " | ".join(value)
    if isinstance(value, str) and re.fullmatch(r"-[0-9]+(\.[0-9]+)?", value):
        return value
    # A spreadsheet would run such text as a formula. The apostrophe makes it text.
    if isinstance(value, str) and (value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))):
        return f"'{value}"
    return value
