"""Corrections as a manifest with labels, for `tksg calibrate` and `tksg train`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tksg.errors import TksgError
from tksg.findings import FINDINGS, NO_FINDING, TABLE
from tksg.inputs.digests import file_digest
from tksg.language.labeler import Labeler
from tksg.language.labeler.sections import sections
from tksg.outputs.layout import OWN_FILES
from tksg.records import Record
from tksg.review.corrections import Basis, Correction, Corrections
from tksg.tables import write_table

COLUMNS = ("study", "image", "patient", "accession", "study_datetime", "projection", "report")
FIELD = re.compile(r"\[[^\[\]]*\]")
UNKNOWN = -1


@dataclass(frozen=True)
class Exported:
    path: Path
    studies: int
    reports: int
    left_out: list[str]  # a sentence for each

    def __str__(self) -> str:
        summary = f"Wrote {self.path}. Studies with labels: {self.studies}. With a report too: {self.reports}."
        return "\n".join([summary, *(f"Left out: {line}" for line in self.left_out)])


def export_labels(records: Iterable[Record], corrections: Corrections, path: Path) -> Exported:
    """Only what a reader has decided is a label. The machine's own findings would teach it its own errors."""
    if path.resolve() in {(corrections.folder.parent / name).resolve() for name in OWN_FILES}:
        raise TksgError(f"{path} is one of the output folder's own files. Choose another name.")
    rows: list[list[object]] = []
    studies, reports, left_out, labeler = 0, 0, [], Labeler()
    files = corrections.paths()
    for record in records:
        if (file := corrections.path(record.study)) not in files:
            continue
        files.remove(file)
        if not (correction := corrections.read(record.study)) or correction.empty:
            continue
        if objection := _objection(record, correction):
            left_out.append(f"{correction.study}: {objection}")
            continue
        labels = _labels(correction)
        report = _report(correction, labels, labeler)
        films = sorted((image for image in record.images if image.used), key=lambda image: image.view != "frontal")
        identity = record.patient_id, record.accession, record.study_datetime, films[0].projection
        rows += [[record.study, film.path, *identity, report, *labels.values()] for film in films]
        studies, reports = studies + 1, reports + bool(report)
    left_out += [f"{file.name}: its study is no longer in the folder." for file in sorted(files)]
    if not rows:
        raise TksgError("\n".join(["There is nothing to export. Accept or reject some findings first.", *left_out]))
    write_table(path, [*COLUMNS, *FINDINGS], rows)
    return Exported(path, studies, reports, left_out)


def _objection(record: Record, correction: Correction) -> str | None:
    """A new draft of the same films leaves the reader's decisions true."""
    if record.status != "reported":
        return "the model did not read it."
    if not correction.findings:
        return "no finding was accepted or rejected."
    films = {file_digest(image.path) for image in record.images if image.used}
    if None in films:
        return "a film has moved. Run `tksg report` on its new place."
    if not films <= set(correction.films) or correction.basis.patient_id != Basis.of(record).patient_id:
        return "its films or its patient have changed since it was corrected."
    return None


def _labels(correction: Correction) -> dict[str, int]:
    decided = {name: int(decision == "present") for name, decision in correction.findings.items()}
    if any(label and TABLE[name].disease for name, label in decided.items() if name in TABLE):
        decided[NO_FINDING] = 0
    return {name: decided.get(name, UNKNOWN) for name in FINDINGS}


def _report(correction: Correction, labels: Mapping[str, int], labeler: Labeler) -> str:
    """A study with a report takes its labels from the words. So they must be finished, and say what was decided."""
    text = correction.basis.draft if correction.text is None else correction.text
    assessed = {name for name, state in correction.basis.states.items() if state != "not assessed"} - {NO_FINDING}
    if FIELD.search(text) or not assessed <= correction.findings.keys():
        return ""
    (found,) = labeler.label_all([sections(text).whole])
    said = {"positive": 1, "negative": 0}
    agreed = all(label in (UNKNOWN, said.get(found.get(name, "negative"))) for name, label in labels.items())
    return text if agreed else ""
