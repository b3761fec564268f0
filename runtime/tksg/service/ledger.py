"""What the service knows of each study that it has received. It needs none of the `serve` extra's packages."""

import base64
import json
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel
from pydicom import dcmread

from tksg.errors import TksgError
from tksg.inputs.identity import Instance
from tksg.records import Record
from tksg.service.layout import AUDIT_LOG, LEDGER, PICTURES, write_synced
from tksg.service.outbox import Kind, Result, new_result


class FileName(NamedTuple):
    """The digests that name a received image."""

    instance: str  # of its SOP Instance UID
    pixels: str  # empty in the names of version 1
    content: str

    def __str__(self) -> str:
        return f"{'-'.join(filter(None, self))}.dcm"


def parse_name(name: str) -> FileName:
    instance, *pixels, content = name.removesuffix(".dcm").split("-")
    return FileName(instance, "".join(pixels), content)


def frontal_film(record: Record) -> Path | None:
    """The one that its boxes lie on."""
    used = [image for image in record.images if image.used]
    return next((Path(image.path) for image in used if image.view != "lateral"), None)


class Part(BaseModel):
    """The images that were read together."""

    files: set[str]
    images: list[Instance] = []
    record: str  # their own, as in reports.jsonl
    options: str = ""  # a digest of the model and the settings. With others, the same images are drafted again

    @property
    def status(self) -> str:
        return str(json.loads(self.record)["status"])

    def within(self, files: set[str]) -> bool:
        """Whether all its images are among these. Senders reuse UIDs, so a draft's pixels must agree too."""
        return _among(self.files, files, pixels=self.status == "reported")

    def passes_over(self, earlier: "Part") -> bool:
        """Whether its draft rests on another frontal film than the earlier one does."""
        own, other = (frontal_film(Record.from_json(part.record)) for part in (self, earlier))
        return bool(own and other and not _among({other.name}, {own.name}, pixels=True))

    def holds(self, files: set[str]) -> bool:
        """Whether its draft has seen all these images."""
        return self.status == "reported" and _among(files, self.files, pixels=True)


def _among(files: set[str], others: set[str], *, pixels: bool) -> bool:
    def same(a: FileName, b: FileName) -> bool:
        return a.instance == b.instance and (not pixels or a.pixels == b.pixels or a.content == b.content)

    return all(any(same(parse_name(name), parse_name(other)) for other in others) for name in files)


class Patient(BaseModel):
    """One patient's drafts. An entry has several where its images disagree on the issuer, birth date or sex."""

    identity: dict[str, str] = {}  # digests of the attributes that the images had
    parts: list[Part] = []
    record: str = ""  # the current draft
    basis: str = ""  # the revision that the parts give it
    sent: list[Kind] = []  # its results that were made
    revisions: list[str] = []  # of every draft that a receiver may hold

    def agrees(self, identity: dict[str, str]) -> bool:
        return all(self.identity.get(name, value) == value for name, value in identity.items())


class Entry(BaseModel):
    version: Literal[2] = 2
    patients: list[Patient] = []
    rejected: set[str] = set()  # the instances that the PACS has withdrawn
    unsent: list[Result] = []  # until they are in the outbox, so that no result is sent that the ledger lacks


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder, self.pictures = folder / LEDGER, folder / PICTURES

    def __iter__(self) -> Iterator[tuple[str, Entry]]:
        return ((path.stem, self.read(path.stem)) for path in sorted(self.folder.glob("*.json")))

    def read(self, key: str) -> Entry:
        path = self.folder / f"{key}.json"
        try:
            content = path.read_bytes()
            fields = json.loads(content)
            return _migrated(key, fields) if fields["version"] == 1 else Entry.model_validate_json(content)
        except FileNotFoundError:
            return Entry()
        except (ValueError, KeyError, TypeError):
            raise TksgError(f"{path} is damaged, or of a newer tksg. Move it away.") from None

    def write(self, key: str, entry: Entry) -> None:
        write_synced(self.folder / f"{key}.json", entry.model_dump_json().encode())

    def picture(self, key: str, patient: int) -> Path:
        return self.pictures / f"{key}-{patient}.jpg"


def _migrated(key: str, fields: dict[str, Any]) -> Entry:
    """Version 1 has one list of files and of revisions for all its records, and SRs as its only results."""
    records: list[str] = fields["records"]
    patients = [
        Patient(
            parts=[Part(files=fields["files"], record=record)],
            record=record,
            basis=Record.from_json(record).revision,
            sent=["sr"],
            revisions=fields["revisions"] if len(records) == 1 else [Record.from_json(record).revision],
        )
        for record in records
    ]
    reports = list(map(base64.urlsafe_b64decode, fields["unsent"]))
    revisions = [""] * len(reports) + fields["revisions"]
    unsent = [
        new_result("sr", str(dcmread(BytesIO(report)).StudyInstanceUID), revisions[at], report, (key, 0))
        for at, report in enumerate(reports, -len(reports))
    ]
    return Entry(patients=patients, unsent=unsent)


def is_service_folder(folder: Path) -> bool:
    return (folder / AUDIT_LOG).is_file() and (folder / LEDGER).is_dir()


def stored_drafts(folder: Path) -> list[tuple[Record, Path | None]]:
    """Each received study's current record, and the JPEG file of its frontal film where the silent mode kept one."""
    ledger = Ledger(folder)
    return [
        (Record.from_json(patient.record), picture if (picture := ledger.picture(key, number)).exists() else None)
        for key, entry in ledger
        for number, patient in enumerate(entry.patients)
    ]
