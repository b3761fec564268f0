"""The one reader of the tables that users hand in."""

import csv
from collections.abc import Sequence
from pathlib import Path

from tksg.errors import TksgError


def read_table(path: Path, required: Sequence[str]) -> list[dict[str, str]]:
    """The rows of a CSV file as text, keyed by lower-case column name."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [{name.lower(): value for name, value in row.items()} for row in csv.DictReader(file)]
    if rows and (missing := [name for name in required if name not in rows[0]]):
        raise TksgError(f"{path} has no column {', '.join(missing)}.")
    return rows
