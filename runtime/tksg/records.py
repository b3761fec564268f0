"""What a run says about each study and each skipped file: one line of reports.jsonl or skipped.jsonl."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from tksg.drafts import NOTICE, Finding, Similar, Triage, View

VERSION = 1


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
    report: str | None
    impression: str | None
    triage: Triage | None
    findings: dict[str, Finding] = field(default_factory=dict)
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
        return json.dumps(fields, default=_fields, allow_nan=False)

    @classmethod
    def from_json(cls, line: str | bytes) -> Self:
        fields: dict[str, Any] = json.loads(line)
        fields["images"] = [Image(**image) for image in fields["images"]]
        fields["duplicates"] = [Skipped(**duplicate) for duplicate in fields["duplicates"]]
        fields["findings"] = {name: Finding(**finding) for name, finding in fields.get("findings", {}).items()}
        fields["similar"] = [Similar(**similar) for similar in fields["similar"]]
        fields["model"] = Model(**fields["model"])
        return cls(**fields)


def _fields(instance: Any) -> dict[str, Any]:
    """Not `vars`, which leaves a dictionary on each instance and so doubles the memory that a run's records take."""
    return {name: getattr(instance, name) for name in instance.__dataclass_fields__}
