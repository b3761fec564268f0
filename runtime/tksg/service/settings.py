"""The service's one TOML file. docs/service.md describes each field."""

import ssl
import tomllib
from dataclasses import fields
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    IPvAnyAddress,
    IPvAnyNetwork,
    SecretStr,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydicom.datadict import tag_for_keyword

from tksg.errors import TksgError
from tksg.inputs.conventions import Conventions, Polarity
from tksg.inputs.eligibility import Rule
from tksg.inputs.grouping import Group
from tksg.outputs.document import Routing
from tksg.outputs.layout import DEFAULT_FORMATS, DOCUMENTS, Format
from tksg.service.outbox import Kind, Object

COLLECTED = {name: output.format for name, output in DOCUMENTS.items() if output.collected}  # by other systems


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return (Path(info.context or "") / path.expanduser()).resolve()


def _known_keyword(keyword: str) -> str:
    if tag_for_keyword(keyword) is None:
        raise ValueError("this is no DICOM keyword; write it as in StudyDescription")
    return keyword


Keyword = Annotated[str, AfterValidator(_known_keyword)]
Name = Annotated[str, Field(pattern=r"^[ -~]{0,20}$")]  # HL7's HD-1
Place = Annotated[Path, AfterValidator(_beside_the_file)]
Port = Annotated[int, Field(ge=1, le=65535)]
Title = Annotated[str, Field(pattern=r"^[!-\[\]-~][ -\[\]-~]{0,15}$")]  # PS3.5 6.2, AE
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True)


class Tls(Section):
    certificate: Place | None = None  # ours, in PEM
    key: Place | None = None
    trusted: Place | None = None  # the authorities that sign the other side's

    def context(self, listening: bool) -> ssl.SSLContext:
        """A listener with `trusted` demands a certificate of its callers."""
        if listening and not self.certificate:
            raise TksgError("To listen with TLS, the settings need tls.certificate and tls.key.")
        try:
            purpose = ssl.Purpose.CLIENT_AUTH if listening else ssl.Purpose.SERVER_AUTH
            context = ssl.create_default_context(purpose, cafile=self.trusted)
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key)
        except OSError as error:
            files = ", ".join(str(file) for file in (self.certificate, self.key, self.trusted) if file)
            raise TksgError(f"The TLS files cannot be used ({files}): {error.strerror}. Each must be PEM.") from error
        if self.trusted:
            context.verify_mode = ssl.CERT_REQUIRED
        return context


class Listener(Section):
    host: IPvAnyAddress = IPv4Address("127.0.0.1")
    allow: list[IPvAnyNetwork] = []
    tls: Tls | None = None

    def admits(self, address: str) -> bool:
        caller = ip_address(address)
        caller = (isinstance(caller, IPv6Address) and caller.ipv4_mapped) or caller
        return not self.allow or any(caller in network for network in self.allow)

    @property
    def unguarded(self) -> bool:
        return not self.host.is_loopback and not (self.allow and all(network.prefixlen for network in self.allow))


class Http(Listener):
    port: Port = 8420
    token: Annotated[SecretStr, Field(min_length=16)] | None = None
    max_requests: int = Field(default=64, gt=0)  # at once
    max_upload_mib: Positive = 256

    @model_validator(mode="after")
    def _guarded(self) -> Self:
        if self.unguarded and not self.token:
            raise ValueError(f"to listen on {self.host}, give a token, or the callers' addresses in allow")
        return self


class Dicom(Listener):
    port: Port = 11112
    ae_title: Title = "TKSG"
    callers: list[Title] = []  # their AE titles
    still_seconds: Positive = 30
    keep_images: bool = False
    max_associations: int = Field(default=8, gt=0)
    max_image_mib: Positive = 256
    max_waiting_mib: Positive = 20_480

    @model_validator(mode="after")
    def _guarded(self) -> Self:
        if self.unguarded:
            raise ValueError(f"to listen on {self.host}, give the callers' addresses in allow")
        return self


class Remote(Section):
    host: str = Field(min_length=1)
    port: Port
    tls: Tls | None = None
    retry_seconds: Positive = 30


class Pacs(Remote):
    ae_title: Title
    objects: list[Object] = Field(default=["sr"], min_length=1)


class Hl7(Remote):
    sending_application: Name = Routing.sending_application
    sending_facility: Name = ""
    receiving_application: Name = ""
    receiving_facility: Name = ""


class Filter(Section):
    only: dict[Keyword, list[str]] = {}
    skip: dict[Keyword, list[str]] = {}


class Retention(Section):
    ledger_days: Positive | None = None
    images_days: Positive | None = None


class Watch(Section):
    folder: Place
    out: Place
    formats: tuple[Format, ...] = DEFAULT_FORMATS
    group: Group = "file"
    still_seconds: Positive = 10


class Settings(Section):
    folder: Place  # the audit log, and all that waits
    model: Place | None = None
    backend: str = "auto"
    ignore_tags: list[Rule] = []
    polarity: Polarity = "either"
    charset: str = ""
    style: Place | None = None
    silent: bool = False
    filter: Filter | None = None
    retention: Retention | None = None
    http: Http | None = None
    dicom: Dicom | None = None
    pacs: Pacs | None = None
    hl7: Hl7 | None = None
    watch: Watch | None = None

    @property
    def conventions(self) -> Conventions:
        return Conventions(self.polarity, self.charset)

    @property
    def kinds(self) -> list[Kind]:
        """The results that a received study gets."""
        kinds: list[Kind] = [*dict.fromkeys(self.pacs.objects)] if self.pacs else []
        if self.hl7:
            kinds.append("hl7")
        return [] if self.silent else kinds

    @property
    def watched_formats(self) -> list[Format]:
        formats = self.watch.formats if self.watch else ()
        return [format for format in formats if not (self.silent and format in COLLECTED.values())]

    @property
    def routing(self) -> Routing:
        return Routing(**self.hl7.model_dump(include={f.name for f in fields(Routing)})) if self.hl7 else Routing()

    @model_validator(mode="after")
    def _complete(self) -> Self:
        Conventions(self.polarity, self.charset)  # which checks them
        if not (self.http or self.dicom or self.watch):
            raise ValueError("add one of the tables [http], [dicom] and [watch]")
        if self.dicom and not (self.pacs or self.hl7 or self.silent):
            raise ValueError("[dicom] needs [pacs] or [hl7] to send its results to, or silent = true")
        if (self.pacs or self.hl7) and not self.dicom:
            raise ValueError("[pacs] and [hl7] get the results of received studies, so they need [dicom]")
        if self.silent and not (self.dicom or self.watch):
            raise ValueError("silent = true needs [dicom] or [watch], to have studies to draft")
        if self.watch and (self.folder.is_relative_to(self.watch.folder) or self.watch.out == self.watch.folder):
            raise ValueError("folder may not lie inside watch.folder, and watch.out must be another folder")
        return self


def read_settings(path: Path) -> Settings:
    try:
        return Settings.model_validate(tomllib.loads(path.read_text("utf-8-sig")), context=path.parent)
    except ValidationError as error:  # its own text would show the token
        problems = ((".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")) for e in error.errors())
        listed = "; ".join(": ".join(filter(None, problem)) for problem in problems)
        raise TksgError(f"The settings in {path} are not valid. {listed}.") from None
    except ValueError as error:
        raise TksgError(f"{path} is not a TOML file in UTF-8: {error}. Put a Windows path in single quotes.") from error
