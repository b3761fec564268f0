"""Signed reports for the commands that need no film: from a table, a manifest or a public data set."""

from dataclasses import dataclass
from pathlib import Path

from tksg.datasets.examples import Example
from tksg.datasets.labels import check_ids
from tksg.datasets.loading import listed_studies, read_dataset, select_split, tell_once
from tksg.datasets.public import recognise
from tksg.datasets.versions import whole_text
from tksg.errors import TksgError
from tksg.tables import columns, read_named


@dataclass(frozen=True)
class Chosen:
    studies: list[Example]
    note: str = ""  # on those that were left out


def _is_manifest(path: Path) -> bool:
    return {"study", "image"} <= columns(path)


def _rows(path: Path) -> list[dict[str, str]]:
    """Each with its whole text under `report`."""
    table = read_named(path, ["id", ("report", "findings", "impression")], ["addendum", "patient", "image"])
    check_ids(path, [row["id"] for row in table.rows])
    if " (as " in table.summary:
        tell_once(f"{path}: {table.summary}")
    return [row | {"report": whole_text(row)} for row in table.rows]


def signed_texts(path: Path) -> dict[str, str]:
    """Every study's id and report, as it stands."""
    if recognise(path):
        return {study.id: study.whole_report for study in read_dataset(path)}
    if not _is_manifest(path):
        return {row["id"]: row["report"] for row in _rows(path)}
    texts = {entry.study: entry.report for entry, _ in listed_studies(path, need_films=False)}
    if not any(texts.values()):
        raise TksgError(f"{path} holds no report. Give it a column report.")
    return texts


def read_reports(path: Path, split: str | None) -> Chosen:
    """A table's reports, or those of a data set's `split`.

    With no `split`, all but those that the data set itself sets aside as val or test.
    """
    if not (recognise(path) or _is_manifest(path)):
        studies = []
        for row in _rows(path):
            patient = row.get("patient") or row["id"]
            images = (Path(row["image"]),) if row.get("image") else ()
            studies.append(Example(row["id"], images, "", "train", patient).with_report(row["report"]))
        return Chosen(studies)
    dataset = read_dataset(path, need_films=False)
    if split is None and any(study.dealt for study in dataset):
        studies = [study for study in dataset if study.dealt or study.split == "train"]
    else:
        studies = select_split(path, dataset, split or "train")
    others = len(dataset) - len(studies)
    return Chosen(studies, f"Left out {others} reports of other splits. --split all takes them too." if others else "")
