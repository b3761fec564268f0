"""Manifests: tables with one row per image that say which images form a study."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PureWindowsPath

from tksg.errors import TksgError
from tksg.inputs import projections
from tksg.tables import read_named

ROUNDED_BY_SPREADSHEET = re.compile(r"\d([.,]\d+)?E\+\d\d")
STUDY_COLUMNS = ("report", "findings", "impression", "addendum", "split", "patient", "accession", "study_datetime")


@dataclass(frozen=True)
class Entry:
    """One study of a manifest. What the table leaves out is empty."""

    study: str
    images: tuple[Path, ...]  # absolute, in the table's order; they need not exist
    report: str = ""
    split: str = ""
    patient: str = ""
    accession: str = ""
    study_datetime: str = ""
    projection: str = ""  # AP or PA
    special_view: bool = False
    indication: str = ""
    findings: str = ""  # these three, where the report's parts have columns of their own
    impression: str = ""
    addendum: str = ""
    moved: bool = False  # the table has another machine's paths, and files were found whose paths end alike
    columns: str = ""  # says which of the table's columns were used


def read_manifest(path: Path, folders: Sequence[Path] = ()) -> list[Entry]:
    """Images are looked for beside the manifest and in `folders`."""
    studies = defaultdict(list)
    table = read_named(path, ["study", "image"], [*STUDY_COLUMNS, "projection", "indication"])
    for row in table.rows:
        if not (row["study"] and row["image"]):
            raise TksgError(
                f"{path}: the row that begins with {next(filter(None, row.values()), '')[:60]!r} has no "
                f"{'image' if row['study'] else 'study'}. Fill it in, or delete the row."
            )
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

    finder = _Places(path, folders)
    places = finder.find({row["image"] for row in table.rows})
    entries, owners, summary = [], dict[Path, str](), table.summary
    for study, rows in studies.items():
        images = tuple(dict.fromkeys(places[row["image"]] for row in rows))
        for image in images:
            if owners.setdefault(image, study) != study:
                raise TksgError(f"{path} lists {image} in two studies, {owners[image]} and {study}. Keep one.")
        views = [row.get("projection", "") for row in rows]
        entries.append(
            Entry(
                study,
                images,
                projection=projections.projection(views),
                special_view=projections.special_view(views),
                indication="; ".join(dict.fromkeys(filter(None, (row.get("indication") for row in rows)))),
                moved=any(row["image"] in finder.moved for row in rows),
                columns=summary,
                **{column: _agreed(path, rows, column) for column in STUDY_COLUMNS},
            )
        )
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
    """Finds the files that the cells name, as the Windows machine on which they were typed would."""

    def __init__(self, manifest: Path, folders: Sequence[Path]) -> None:
        self.manifest = manifest
        self.folders = [manifest.parent.resolve(), *(folder.resolve() for folder in folders)]
        self.listings: dict[Path, dict[str, list[str]]] = {}
        self.moved: dict[str, Path] = {}

    def find(self, cells: Collection[str]) -> dict[str, Path]:
        names = {cell: cell.replace("\\", "/") for cell in cells}
        found = {cell: self._existing(name) for cell, name in names.items()}
        # A path of this machine's own kind that leads nowhere is a film that is gone, or a share that is not mounted.
        foreign = {cell: PureWindowsPath(name) for cell, name in names.items() if not Path(name).is_absolute()}
        foreign = {cell: path for cell, path in foreign.items() if path.anchor}
        foreign |= {cell: PureWindowsPath(cell) for cell in cells if os.name != "nt" and cell.startswith("\\\\")}
        if not any(found[cell] for cell in foreign):
            self.moved = self._moved(foreign)
        found |= self.moved
        return {cell: found[cell] or Path(os.path.normpath(self.folders[0] / name)) for cell, name in names.items()}

    def _moved(self, full: dict[str, PureWindowsPath]) -> dict[str, Path]:
        """Full paths of another machine. Only folders that all rows share are dropped: the others tell rows apart.

        A name alone proves nothing, so the file must lie in a folder of the same name as in the table.
        """
        levels = zip(*(path.parent.parts for path in full.values()), strict=False)
        shared = list(takewhile(lambda names: len(set(map(str.casefold, names))) == 1, levels))
        for cut in range(1, len(shared) + 1):
            found = {
                cell: file
                for cell, path in full.items()
                if (file := self._existing("/".join(path.parts[cut:])))
                and _folded(file.parent.name) == _folded(path.parent.name)
            }
            if found:
                return found
        return {}

    def _existing(self, name: str) -> Path | None:
        paths = {Path(os.path.normpath(folder / name)) for folder in self.folders}
        # Path.is_file raises on a name that is too long
        found = sorted(filter(os.path.isfile, paths)) or sorted(
            filter(os.path.isfile, {spelled for path in paths for spelled in self._spellings(path)})
        )
        if len(found) > 1:
            raise TksgError(f"{self.manifest}: {name} could be {found[0]} or {found[1]}. Give its exact, full path.")
        return found[0] if found else None

    def _spellings(self, path: Path) -> list[Path]:
        """What exists under this path in any letter case."""
        if os.path.lexists(path) or path == path.parent:
            return [path]
        return [
            folder / name
            for folder in self._spellings(path.parent)
            for name in self._listing(folder).get(_folded(path.name), [])
        ]

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self.listings:
            self.listings[folder] = defaultdict(list)
            with suppress(OSError):
                for path in folder.iterdir():
                    self.listings[folder][_folded(path.name)].append(path.name)
        return self.listings[folder]


def _folded(name: str) -> str:
    """Windows ignores letter case, and macOS also whether an accent is a character of its own."""
    return unicodedata.normalize("NFC", name).casefold()
