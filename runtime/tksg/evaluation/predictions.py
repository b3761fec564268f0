"""A system's reports for the studies of a split: from a file, or drafted by a bundle."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import AliasChoices, BaseModel, Field, ValidationError

from tksg.arrays import Doubles
from tksg.atomic_files import replacing
from tksg.bundle.manifest import file_hash
from tksg.datasets.examples import Example, plain_id
from tksg.datasets.labels import check_ids
from tksg.errors import TksgError, listing
from tksg.findings import CHEXPERT, FINDINGS
from tksg.language.labeler.forms import FIELD
from tksg.outputs.layout import REPORTS
from tksg.records import VERSION, Side, State, Triage
from tksg.tables import read_named

_LABEL_ALONE = re.compile(r"[^.:]*:")


def claims(report: str) -> str:
    """Without the fields that are left to the reader, or a region's label that has nothing else. They earn nothing."""
    lines = ((line, FIELD.sub("", line).strip()) for line in report.splitlines())
    return "\n".join(rest for line, rest in lines if not (FIELD.search(line) and _LABEL_ALONE.fullmatch(rest))).strip()


class Probability(BaseModel):
    probability: Annotated[float, Field(ge=0, le=1)]
    state: State | None = None
    side: Side | None = None
    present: bool | None = None  # all that a spreadsheet tells of the state


class Film(BaseModel):
    path: str


class Prediction(BaseModel, coerce_numbers_to_str=True):
    """The part of a line of reports.jsonl that is scored, and what ties it to a study."""

    study: Annotated[str, Field(validation_alias=AliasChoices("study", "id"))]
    status: Literal["reported", "refused", "failed"] = "reported"
    reason: str | None = None
    report: str | None
    impression: str | None = None  # shown, and not scored: it repeats the findings
    findings: dict[str, Probability] | None = None
    not_assessed: list[str] = []
    triage: Triage | None = None
    version: Annotated[int, Field(le=VERSION)] = VERSION
    accession: Annotated[str | None, Field(exclude=True)] = None
    patient_id: Annotated[str | None, Field(exclude=True)] = None
    images: Annotated[list[Film], Field(exclude=True)] = []

    @property
    def text(self) -> str:
        return (self.report or "").strip() if self.status == "reported" else ""


@dataclass(frozen=True)
class System:
    name: str
    predictions: Sequence[Prediction]  # in the order of the studies
    source: dict[str, str] = field(default_factory=dict)  # hashes and settings that say what was scored
    neighbours: Sequence[Example] | None = None  # for each study, the one that the system's own retriever put first
    wording: Sequence[str] | None = None  # other reports, for the scores of word overlap alone
    notes: Sequence[str] = ()

    def probabilities(self) -> Doubles:
        """(studies, 14), NaN where the system gives none."""
        given = [(prediction.status == "reported" and prediction.findings) or {} for prediction in self.predictions]
        return np.array([[row[name].probability if name in row else np.nan for name in CHEXPERT] for row in given])


def check_same_studies(path: Path, ids: Iterable[str], wanted: Sequence[str], extra_allowed: bool = False) -> None:
    have, want = dict.fromkeys(ids), dict.fromkeys(wanted)
    faults = {"missing": [study for study in want if study not in have]}
    if not extra_allowed:
        faults["extra"] = [study for study in have if study not in want]
    if found := [f"{len(ids)} {fault} ({listing(ids)})" for fault, ids in faults.items() if ids]:
        raise TksgError(
            f"The ids in {path} are not those of the split: {'; '.join(found)}. "
            "Give one row for each of its studies, or choose another --split."
        )


def _problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return ": ".join([*map(str, problem["loc"]), problem["msg"]])


def _read_lines(path: Path) -> list[Prediction]:
    predictions = []
    for number, line in enumerate(path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        if not line.strip():
            continue
        try:
            predictions.append(Prediction.model_validate_json(line))
        except ValidationError as error:
            raise TksgError(
                f"{path}, line {number}: {_problem(error)}. "
                "Each line must be a JSON object in UTF-8 with 'study' and 'report', as `tksg report` writes them."
            ) from error
        # A finding with a state is a bundle's own. Any other may be a misspelling.
        findings = predictions[-1].findings or {}
        if unknown := [name for name, found in findings.items() if name not in FINDINGS and not found.state]:
            raise TksgError(f"{path}, line {number}: '{unknown[0]}' is not one of: {', '.join(FINDINGS)}.")
    return predictions


def _read_rows(path: Path) -> list[Prediction]:
    predictions = []
    for row in read_named(path, ["id", "report"]).rows:
        fields: dict[str, object] = {"study": row["id"], "report": row["report"]}
        if "notice" in row:  # the spreadsheet of `tksg report`
            texts = "status", "reason", "impression", "triage", "accession", "patient_id"
            fields |= {name: row[name] for name in texts if row.get(name)}
            cells = {name: row.get(name.lower(), "").replace(",", ".") for name in FINDINGS}
            present = dict.fromkeys(row.get("present", "").split(" | "), True)
            fields["findings"] = {n: {"probability": p, "present": present.get(n)} for n, p in cells.items() if p}
            fields["not_assessed"] = [name for name, cell in cells.items() if not cell]
            fields["images"] = [{"path": image} for image in row.get("images", "").split(" | ")]
        try:
            predictions.append(Prediction.model_validate(fields))
        except ValidationError as error:
            raise TksgError(f"{path}, the row of {fields['study']}: {_problem(error)}.") from error
    return predictions


def _records_of(path: Path, records: Sequence[Prediction], studies: Sequence[Example]) -> dict[str, Prediction]:
    """tksg names a study by its UID or file, and a data set in any way. The accession number or a film joins them."""
    known: dict[tuple[str, str], list[Prediction]] = defaultdict(list)
    for record in records:
        films = (("film", os.path.realpath(image.path)) for image in record.images)
        for key in {("id", record.study), ("accession", plain_id(record.accession or "")), *films}:
            known[key].append(record)
    found = {}
    for study in studies:
        keys = [("id", study.id), *(("film", os.path.realpath(image)) for image in study.images)]
        keys.append(("accession", plain_id(study.accession or study.id)))
        matches = ([record for record in known.get(key, ()) if _may_be_of(record, study)] for key in keys)
        first, *others = next(filter(None, matches), [None])
        if others:
            raise TksgError(f"{path} has {len(others) + 1} drafts that could be of the study {study.id}. Keep one.")
        if first:
            found[study.id] = first.model_copy(update={"study": study.id})
    return found


def _may_be_of(record: Prediction, study: Example) -> bool:
    patient = study.patient if study.patient != study.id else ""
    pairs = (record.patient_id, patient), (record.accession, study.accession)
    return all(plain_id(ours) == plain_id(theirs) for ours, theirs in pairs if ours and theirs)


def read_predictions(path: Path, wanted: Sequence[Example | str]) -> System:
    """A table with the columns id and report, or JSON lines, of exactly these studies or ids.

    An output folder of `tksg report`, its reports.jsonl or its spreadsheet may hold others too.
    """
    studies = [Example(study, (), "", "", study) if isinstance(study, str) else study for study in wanted]
    file = path / REPORTS if path.is_dir() else path
    predictions = _read_lines(file) if file.suffix.lower() in (".jsonl", ".ndjson", ".json") else _read_rows(file)
    if predictions and all(prediction.images for prediction in predictions):
        by_study = _records_of(file, predictions, studies)
    else:
        check_ids(file, [prediction.study for prediction in predictions])
        by_study = {prediction.study: prediction for prediction in predictions}
    check_same_studies(file, by_study, [study.id for study in studies])
    name = path.resolve().name if path.is_dir() else path.name
    return System(name, [by_study[study.id] for study in studies], {"predictions_sha256": file_hash(file)})


def write_predictions(path: Path, system: System) -> None:
    with replacing(path) as file:
        file.writelines(prediction.model_dump_json().encode() + b"\n" for prediction in system.predictions)
