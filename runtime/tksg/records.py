"""What a run says about each study and each skipped file: one line of reports.jsonl or skipped.jsonl."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, Literal, Self

VERSION = 1
View = Literal["frontal", "lateral"]
Text = Literal["checked", "raw"]
Triage = Literal["likely normal", "review", "abnormal"]
State = Literal["present", "possible", "indeterminate", "absent", "not assessed"]
Projection = Literal["AP", "PA"]
Side = Literal["left", "right", "bilateral"]  # the patient's
Zone = Literal["upper", "middle", "lower"]
Box = list[float]  # left, top, right and bottom, as fractions of the frontal image as stored

NOTICE = "Unverified machine draft. For research and evaluation only; not a medical device."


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
    id: str  # Bundle.opaque_id of an indexed study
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

    @property
    def present(self) -> list[str]:
        return [name for name, finding in self.findings.items() if finding.present]

    @property
    def revision(self) -> str:
        """Names this very draft, in its documents."""
        return hashlib.sha256(self.to_json().encode()).hexdigest()[:16]

    def to_json(self) -> str:
        fields = {name: value for name, value in _fields(self).items() if name != "findings" or value}
        if self.findings:
            fields["findings"] = {name: _fields(f) | {"present": f.present} for name, f in self.findings.items()}
        return json.dumps(fields, default=_fields, allow_nan=False)

    @classmethod
    def from_json(cls, line: str | bytes) -> Self:
        fields: dict[str, Any] = json.loads(line)
        fields["images"] = [Image(**image) for image in fields["images"]]
        fields["duplicates"] = [Skipped(**duplicate) for duplicate in fields["duplicates"]]
        fields["findings"] = {
            name: _finding(finding, name not in fields["not_assessed"])
            for name, finding in fields.get("findings", {}).items()
        }
        fields["measurements"] = Measurements(**fields.get("measurements", {}))
        fields["similar"] = [Similar(**similar) for similar in fields["similar"]]
        fields["model"] = Model(**fields["model"])
        return cls(**fields)


def _finding(fields: dict[str, Any], assessed: bool) -> Finding:
    """A record of version 1 has `present` alone."""
    states = {True: "present", False: "absent", None: "indeterminate" if assessed else "not assessed"}
    fields.setdefault("state", states[fields.pop("present")])
    fields["boxes"] = tuple(fields.get("boxes", ()))
    return Finding(**fields)


def _fields(instance: Any) -> dict[str, Any]:
    """Not `vars`, which leaves a dictionary on each instance and so doubles the memory that a run's records take."""
    return {name: getattr(instance, name) for name in instance.__dataclass_fields__}
