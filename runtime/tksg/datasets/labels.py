"""Tables of labels: a column for each finding, Open-i's MeSH codes, or ChestX-ray14's labels."""

import json
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np

from tksg.arrays import Floats
from tksg.atomic_files import replacing
from tksg.datasets.openi import read_citations
from tksg.errors import TksgError, listing
from tksg.findings import CHEXPERT, FINDINGS, KINDS, NO_FINDING, TABLE
from tksg.language.labeler import Labels, Sentence
from tksg.tables import ID_COLUMNS, columns, read_table, write_table

CELLS = {
    "1": 1.0,
    "yes": 1.0,
    "y": 1.0,
    "true": 1.0,
    "0": 0.0,
    "no": 0.0,
    "n": 0.0,
    "false": 0.0,
    "": 0.0,
    "-1": np.nan,
}
NUMBERS = {"positive": 1, "negative": 0, "uncertain": -1, None: None}
ABNORMAL = "abnormal"  # a column that is the opposite of No Finding
IMAGE_COLUMNS = ("image index", "image id")  # a file's name, whose stem is the study's id


def read_labels(path: Path) -> dict[str, Floats]:
    """Study id -> (findings,) of 1 (present) and 0 (absent or not mentioned), with NaN where uncertain or unknown.

    A finding that has no column is unknown.
    """
    names = set() if path.is_dir() else _columns(path)
    if "finding labels" in names:
        return {study: _nih(codes) for study, codes in read_codes(path).items()}
    if path.is_dir() or ("problems" in names and names.isdisjoint(map(str.lower, FINDINGS))):
        return {study: _mesh(codes) for study, codes in read_codes(path).items()}
    rows = _rows(path, names)
    sources = {finding: _sources(finding, rows[0]) for finding in FINDINGS}
    if not any(sources.values()):
        raise TksgError(f"{path} needs MeSH codes in a column Problems, or columns named among: {', '.join(FINDINGS)}.")
    labels = np.array([[_label(path, row, sources[name]) for name in FINDINGS] for row in rows], np.float32)
    for parent, kinds in KINDS.items():  # ChestX-ray14's columns for a wider finding do not cover all its kinds
        if sources[parent] != [parent]:
            column, present = labels[:, FINDINGS.index(parent)], labels[:, list(map(FINDINGS.index, kinds))] == 1
            column[(column == 0) & present.any(1)] = np.nan
    return dict(zip((row["id"] for row in rows), labels, strict=True))


def read_codes(path: Path) -> dict[str, frozenset[str]]:
    """Study id -> every MeSH code or NIH label that it has, among the findings or not."""
    if path.is_dir():
        return {citation.id: _codes(";".join(citation.codes)) for citation in read_citations(path)}
    names = _columns(path)
    if "finding labels" in names:
        return {Path(r["image index"]).stem: _codes(r["finding labels"]) for r in read_table(path, ["image index"])}
    return {row["id"]: _codes(row["problems"]) for row in _rows(path, names)} if "problems" in names else {}


def _columns(path: Path) -> set[str]:
    with suppress(TksgError):
        return columns(path) or set(next(iter(read_table(path, ["image id"])), ()))
    return set()


def _sources(finding: str, names: Collection[str]) -> list[str]:
    """The finding's own column, or else those that ChestX-ray14 has for it, if the table has them all."""
    if finding.lower() in names:
        return [finding]
    if finding == NO_FINDING:
        return [ABNORMAL] if ABNORMAL in names else []
    theirs = [name if name in names else name.replace("_", " ") for name in TABLE[finding].nih]
    return theirs if all(name in names for name in theirs) else []


def _label(path: Path, row: Mapping[str, str], sources: Sequence[str]) -> float:
    cells = [_cell(path, row, name) for name in sources] or [np.nan]
    if sources == [ABNORMAL]:
        return 1 - cells[0] if row[ABNORMAL] else np.nan
    return 1 if 1 in cells else sum(cells)


def _rows(path: Path, names: set[str]) -> list[dict[str, str]]:
    """One for each study, with its `id`. In a manifest, a study's labels may stand in any or all of its rows."""
    keys = ("study",) if {"study", "image"} <= names else (*ID_COLUMNS, *IMAGE_COLUMNS)
    key = next((key for key in keys if key in names), "id")
    rows = [row | {"id": Path(row[key]).stem if key in IMAGE_COLUMNS else row[key]} for row in read_table(path, [key])]
    if key == "study":
        studies: dict[str, dict[str, str]] = {}
        for row in rows:
            labels = studies.setdefault(row["id"], row)
            for name in (name for name in FINDINGS if row.get(name.lower())):
                labels[name.lower()] = labels[name.lower()] or row[name.lower()]
                if str(_cell(path, labels, name)) != str(_cell(path, row, name)):  # as text, since one may be NaN
                    raise TksgError(f"{path}: the rows of study {row['id']} differ under {name}. Give them one value.")
        rows = list(studies.values())
    check_ids(path, [row["id"] for row in rows])
    return rows


def write_labels(path: Path, labels: Mapping[str, Labels]) -> None:
    rows = ([study, *(NUMBERS[found.get(name)] for name in CHEXPERT)] for study, found in labels.items())
    write_table(path, ["id", *CHEXPERT], rows)


def write_sentences(path: Path, reports: Mapping[str, Sequence[Sentence]]) -> None:
    with replacing(path) as file:
        for study, sentences in reports.items():
            line = {"version": 1, "id": study, "sentences": [asdict(sentence) for sentence in sentences]}
            file.write(json.dumps(line).encode() + b"\n")


def check_ids(path: Path, ids: Sequence[str]) -> None:
    """Every row of a file must stand for one study of its own."""
    if not ids:
        raise TksgError(f"{path} holds no study. Add one row for each.")
    if "" in ids:
        raise TksgError(f"{path}: row {ids.index('') + 1} below the header has no id. Give it one, or remove it.")
    if repeated := [study for study, count in Counter(ids).items() if count > 1]:
        raise TksgError(f"{path} has repeated ids: {listing(repeated)}. Keep one row for each study.")


def _cell(path: Path, row: Mapping[str, str], finding: str) -> float:
    cell = row[finding.lower()]
    try:
        return CELLS[re.sub(r"(?<=\d)[.,]0+$", "", cell.lower())]
    except KeyError:
        raise TksgError(
            f"{path}: study {row['id']} has '{cell}' under {finding}. "
            "Write 1 or yes, 0 or no, -1 (uncertain) or nothing."
        ) from None


def _codes(cell: str) -> frozenset[str]:
    return frozenset(code.strip().lower() for code in re.split("[;|]", cell)) - {"", "no indexing"}


def _nih(names: frozenset[str]) -> Floats:
    known = {finding: not names.isdisjoint(row.nih) for finding, row in TABLE.items() if row.nih}
    if not (known["Lung Opacity"] or known["No Finding"]):
        del known["Lung Opacity"]
    return np.array([known.get(finding, np.nan) for finding in FINDINGS], np.float32)


def _mesh(codes: frozenset[str]) -> Floats:
    if not codes:
        return np.full(len(FINDINGS), np.nan, np.float32)
    return np.array([not codes.isdisjoint(row.mesh) if row.mesh else np.nan for row in TABLE.values()], np.float32)
