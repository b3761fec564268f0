"""Manifests: tables with one row per image that say which images form a study."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from tksg.errors import TksgError
from tksg.tables import read_table

ROUNDED_BY_SPREADSHEET = re.compile(r"\d([.,]\d+)?E\+\d\d")


@dataclass(frozen=True)
class Entry:
    """One study of a manifest. What the table leaves out is empty."""

    study: str
    images: tuple[Path, ...]  # absolute, in the table's order; they need not exist
    report: str
    split: str
    patient: str
    accession: str
    study_datetime: str


def read_manifest(path: Path, folders: Sequence[Path] = ()) -> list[Entry]:
    """Images are looked for beside the manifest and in `folders`."""
    studies = defaultdict(list)
    for row in read_table(path, ["study", "image"]):
        if not (row["study"] and row["image"]):
            raise TksgError(
                f"{path}: the row that begins with {next(filter(None, row.values()), '')[:60]!r} has no "
                f"{'image' if row['study'] else 'study'}. Fill it in, or delete the row."
            )
        row["patient"] = row.get("patient") or row.get("patient_id", "")
        row["split"] = row.get("split", "").lower()
        for column in ("study", "patient", "accession"):
            if ROUNDED_BY_SPREADSHEET.fullmatch(row.get(column, "")):
                raise TksgError(
                    f"{path}: a spreadsheet has rounded the {column} {row[column]}, which may merge different ones. "
                    "Format the column as text and fill it in again."
                )
        studies[row["study"]].append(row)
    if not studies:
        raise TksgError(f"{path} lists no image.")

    places = _Places(path, folders)
    entries, owners = [], dict[Path, str]()
    for study, rows in studies.items():
        images = tuple(dict.fromkeys(places.find(row["image"]) for row in rows))
        for image in images:
            if owners.setdefault(image, study) != study:
                raise TksgError(f"{path} lists {image} in two studies, {owners[image]} and {study}. Keep one.")
        columns = ("report", "split", "patient", "accession", "study_datetime")
        entries.append(Entry(study, images, *(_agreed(path, rows, column) for column in columns)))
    return entries


def _agreed(path: Path, rows: list[dict[str, str]], column: str) -> str:
    """A study's value, which may stand in any or all of its rows."""
    values = {row.get(column, "") for row in rows} - {""}
    if len(values) > 1:
        raise TksgError(
            f"{path}: the rows of study {rows[0]['study']} differ in the column {column}. "
            "Give them the same value, or different study ids."
        )
    return next(iter(values), "")


class _Places:
    """Finds the file that a cell names."""

    def __init__(self, manifest: Path, folders: Sequence[Path]) -> None:
        self.manifest = manifest
        self.folders = [manifest.parent.resolve(), *(folder.resolve() for folder in folders)]
        self.moved_from: tuple[str, ...] | None = None

    def find(self, cell: str) -> Path:
        name = cell.replace("\\", "/")
        if found := self._existing(name):
            return found
        written = PureWindowsPath(name)
        if written.anchor:  # a full path on another machine: every row must lose the same leading folders
            for cut in range(1, len(written.parts)):
                if self.moved_from in (None, written.parts[:cut]) and (
                    found := self._existing("/".join(written.parts[cut:]))
                ):
                    self.moved_from = written.parts[:cut]
                    return found
        return Path(os.path.normpath(self.folders[0] / name))

    def _existing(self, name: str) -> Path | None:
        candidates = {Path(os.path.normpath(folder / name)) for folder in self.folders}
        found = sorted(path for path in candidates if os.path.isfile(path))  # noqa: PTH113 (Path raises on long names)
        if len(found) > 1:
            raise TksgError(f"{self.manifest}: {name} could be {found[0]} or {found[1]}. Give its full path.")
        return found[0] if found else None
