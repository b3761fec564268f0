"""The results that wait for their receiver, a file each, and those that it has refused."""

import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from tksg.errors import TksgError
from tksg.service.layout import OUTBOX, SET_ASIDE, digest, write_synced

Object = Literal["sr", "overlay", "pdf"]  # what a PACS can be sent
Kind = Literal[Object, "hl7"]


class Result(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    version: Literal[1] = 1
    kind: Kind
    study: str
    draft: str  # the revision
    content: bytes
    series: str  # shared by the results that replace each other
    made: int  # nanoseconds since 1970, which order the results
    reason: str = ""  # why it was set aside

    @property
    def name(self) -> str:
        return f"{self.made:020}-{self.series}.{self.kind}.json"


def new_result(kind: Kind, study: str, draft: str, content: bytes, lineage: object) -> Result:
    series = digest((lineage, kind))
    return Result(kind=kind, study=study, draft=draft, content=content, series=series, made=time.time_ns())


def read_result(path: Path) -> Result:
    try:
        return Result.model_validate_json(path.read_bytes())
    except ValidationError:
        raise TksgError(f"{path} is damaged, or of a newer tksg.") from None


def series_of(path: Path) -> str:
    return path.name.partition("-")[2]


class Outbox:
    """It holds nothing in memory, so an operator's command can move its files while the service runs."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.refused = folder / OUTBOX, folder / SET_ASIDE

    def add(self, results: Iterable[Result]) -> None:
        for result in results:
            write_synced(self.folder / result.name, result.model_dump_json().encode())

    def waiting(self, kinds: Collection[str] | None = None) -> list[Path]:
        """The oldest first."""
        paths = sorted(self.folder.glob("[0-9]*.json"))
        return [path for path in paths if kinds is None or path.suffixes[0][1:] in kinds]

    def set_aside(self, path: Path, reason: str) -> None:
        """It is a rename, which works on a full disk. The reason is added if there is room."""
        path = path.replace(self.refused / path.name)
        with suppress(OSError, TksgError):
            write_synced(path, read_result(path).model_copy(update={"reason": reason}).model_dump_json().encode())

    def delivered(self, path: Path) -> None:
        """What it replaces is dropped from the refused results: a retry would put the older draft in its place."""
        for older in self.refused.glob(f"[0-9]*-{series_of(path)}"):
            if older.name < path.name:
                older.unlink(missing_ok=True)
        path.unlink()
