"""What a run says about each study and each skipped file: one line of reports.jsonl or skipped.jsonl."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

VERSION = 2
View = Literal["frontal", "lateral"]
Text = Literal["checked", "raw"]
Triage = Literal["likely normal", "review", "abnormal"]
State = Literal["present", "possible", "indeterminate", "absent", "not assessed"]
Projection = Literal["AP", "PA"]
Side = Literal["left", "right", "bilateral"]  # the patient's
Zone = Literal["upper", "middle", "lower"]
Box = list[float]  # left, top, right and bottom, as fractions of the frontal image as stored

NOTICE = "Unverified machine draft. For research and evaluation only; not a medical device."

_FIELDS_OF_VERSION_1 = (
    *("study", "study_uid", "patient_id", "patient_issuer", "accession", "study_datetime", "status", "reason"),
    *("images", "duplicates", "report", "impression", "triage", "findings", "not_assessed", "keywords", "similar"),
    *("chain", "flags", "model", "backend", "notice", "fingerprint", "version"),
)


@dataclass(frozen=True, slots=True)
class Finding:
    probability: float
    state: State
    side: Side | None = None
    zone: Zone | None = None
    boxes: tuple[Box, ...] = ()  # the strongest first
    absent_below: float | None = None  # the thresholds that the probability was held against, where there are any
    possible_from: float | None = None
    present_from: float | None = None

    @property
    def present(self) -> bool | None:
        return {"present": True, "possible": True, "absent": False}.get(self.state)


@dataclass(frozen=True, slots=True)
class Measurements:
    cardiothoracic_ratio: float | None = None
    heart_line: Box | None = None  # the two widths of the ratio, each from one end to the other
    chest_line: Box | None = None


@dataclass(frozen=True, slots=True)
class Similar:
    id: str  # of an indexed study; random for each build of the index
    score: float


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


@dataclass(frozen=True)
class Unwritten:
    """A document that was asked for, and that cannot be tied to its patient or study."""

    study: str
    format: str
    reason: str


@dataclass(frozen=True)
class Image:
    path: str
    view: View | None = None
    used: bool = False
    reason: str | None = None  # why it could not be used
    projection: Projection | None = None
    uid: str | None = None  # the SOP Instance UID
    digest: str | None = None  # tells the file from any other, wherever it is moved

    @property
    def damaged(self) -> bool:
        return not self.digest and bool(self.reason)


@dataclass(frozen=True)
class Model:
    name: str
    hash: str


@dataclass(frozen=True, kw_only=True)
class Record:
    """docs/outputs.md describes each field."""

    study: str
    study_uid: str | None
    patient_id: str | None
    patient_issuer: str | None
    accession: str | None
    study_datetime: str | None
    sex: str | None = None
    age: int | None = None  # in years, on the day of the study
    name_check: str | None = None  # three hex digits of a digest: they tell two patients apart, and name neither
    status: Literal["reported", "refused", "failed"]
    reason: str | None
    images: list[Image]
    duplicates: list[Skipped]
    indication: str | None = None
    draft: str | None = None
    report: str | None
    impression: str | None
    triage: Triage | None
    findings: dict[str, Finding] = field(default_factory=dict)
    priority: float | None = None
    measurements: Measurements = Measurements()
    not_shown: list[str] = field(default_factory=list)
    not_assessed: list[str]
    keywords: list[str]
    similar: list[Similar]
    chain: dict[str, str] | None = None
    flags: list[str]
    model: Model
    backend: str
    notice: str = NOTICE
    fingerprint: str  # of the files, the model and the options
    version: int = VERSION
    migrated_from: int | None = None  # the version in which it was first written, if that was an earlier one

    @property
    def present(self) -> list[str]:
        return [name for name, finding in self.findings.items() if finding.present]

    @property
    def damaged(self) -> bool:
        """Whether any of its files is. Version 1 did not tell those from the files that were refused."""
        return not self.migrated_from and any(image.damaged for image in self.images)

    @property
    def revision(self) -> str:
        """Names this very draft, in its documents and in the service's ledger.

        Migration does not change it, and nor does it depend on where the films lie or when they were copied.
        """
        if self.migrated_from == 1:
            line = _as_version_1(self)
        else:
            images = [replace(image, path="", digest=None if image.uid else image.digest) for image in self.images]
            line = replace(self, images=images, duplicates=[], fingerprint="").to_json()
        return hashlib.sha256(line.encode()).hexdigest()[:16]

    def to_json(self) -> str:
        fields = {name: value for name, value in _fields(self).items() if name != "findings" or value}
        if self.findings:
            fields["findings"] = {name: _fields(f) | {"present": f.present} for name, f in self.findings.items()}
        return json.dumps(fields, default=_fields, allow_nan=False)

    @classmethod
    def from_json(cls, line: str | bytes) -> Self:
        """Of this version or an earlier one. Raises ValueError, TypeError or KeyError for anything else."""
        fields: dict[str, Any] = json.loads(line)
        if fields["version"] == 1:
            fields = _from_version_1(fields)
        elif fields["version"] != VERSION:
            raise ValueError(f"The record has version {fields['version']}, and this tksg reads up to {VERSION}.")
        fields["images"] = [Image(**image) for image in fields["images"]]
        fields["duplicates"] = [Skipped(**duplicate) for duplicate in fields["duplicates"]]
        fields["findings"] = {name: _finding(**finding) for name, finding in fields.get("findings", {}).items()}
        fields["measurements"] = Measurements(**fields.get("measurements", {}))
        fields["similar"] = [Similar(**similar) for similar in fields["similar"]]
        fields["model"] = Model(**fields["model"])
        return cls(**fields)


def _finding(present: bool | None, boxes: Sequence[Box] = (), **fields: Any) -> Finding:
    """`present` follows from the state."""
    return Finding(boxes=tuple(boxes), **fields)


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had no `state`, and none of the fields that have a default."""
    for name, finding in fields.get("findings", {}).items():
        undecided = "not assessed" if name in fields["not_assessed"] else "indeterminate"
        finding["state"] = {True: "present", False: "absent", None: undecided}[finding["present"]]
    return fields | {"version": VERSION, "migrated_from": 1}


def _as_version_1(record: Record) -> str:
    """The line as version 1 wrote it, byte for byte."""
    fields = {name: getattr(record, name) for name in _FIELDS_OF_VERSION_1} | {
        "images": [{"path": i.path, "view": i.view, "used": i.used, "reason": i.reason} for i in record.images],
        "findings": {name: {"probability": f.probability, "present": f.present} for name, f in record.findings.items()},
        "version": 1,
    }
    if not record.findings:
        del fields["findings"]
    return json.dumps(fields, default=_fields)


def _fields(instance: Any) -> dict[str, Any]:
    """Not `vars`, which leaves a dictionary on each instance and so doubles the memory that a run's records take."""
    return {name: getattr(instance, name) for name in instance.__dataclass_fields__}
