"""An output folder as the page sees it. It takes no lock, so a run may write to the folder meanwhile."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tksg.errors import TksgError
from tksg.inputs.digests import file_digest
from tksg.inputs.files import stamp_of
from tksg.outputs.journal import read_records
from tksg.outputs.layout import REPORTS, SKIPPED
from tksg.outputs.page_data import Data, by_urgency, details, key, listing, row
from tksg.outputs.previews import preview_path, read_previews
from tksg.records import Image, Record, Skipped
from tksg.review.corrections import Basis, Corrections


@dataclass(frozen=True)
class _Snapshot:
    stamps: list[tuple[int, ...]]
    records: dict[str, Record]  # by key
    listing: Data
    correction_keys: dict[Path, str]


class Studies:
    def __init__(self, folder: Path) -> None:
        if not (folder / REPORTS).is_file():
            raise TksgError(f"{folder} holds no {REPORTS}. Give the folder that `tksg report --out` wrote.")
        self.folder, self.corrections = folder, Corrections(folder)
        self._lock, self._snapshot = threading.Lock(), _Snapshot([], {}, {}, {})
        self._current()

    def _current(self) -> _Snapshot:
        with self._lock:
            stamps = [stamp_of(path.stat()) for name in (REPORTS, SKIPPED) if (path := self.folder / name).exists()]
            if stamps != self._snapshot.stamps:
                ordered = by_urgency(read_records(self.folder).values())
                skipped: list[Skipped] = []
                with suppress(FileNotFoundError, ValueError, TypeError), (self.folder / SKIPPED).open("rb") as file:
                    skipped = [Skipped(**json.loads(line)) for line in file]
                records = {key(record.study): record for record in ordered}
                paths = {self.corrections.path(record.study): name for name, record in records.items()}
                self._snapshot = _Snapshot(stamps, records, listing(ordered, skipped), paths)
            return self._snapshot

    def records(self) -> dict[str, Record]:
        """By key, the most urgent first."""
        return self._current().records

    def listing(self) -> Data:
        snapshot = self._current()
        keys = filter(None, map(snapshot.correction_keys.get, self.corrections.paths()))
        return snapshot.listing | {"marks": {name: self._mark(snapshot.records[name]) for name in keys}}

    def _mark(self, record: Record) -> str | None:
        try:
            correction = self.corrections.read(record.study)
        except TksgError:
            return "correction damaged"
        if not correction or correction.empty:
            return None
        return "corrected" if correction.basis == Basis.of(record) else "draft changed"

    def study(self, record: Record) -> Data:
        previews = {preview.path: preview.jpeg for preview in read_previews(self.folder, record)}
        study = row(record) | details(record, [previews.get(image.path, b"") for image in record.images])
        problems = self.problems(record)
        for film in study["films"]:
            film["problem"] = problems[film["number"]]
        study |= {"revision": record.revision, "basis": Basis.of(record).model_dump()}
        try:
            correction = self.corrections.read(record.study)
        except TksgError as error:
            return study | {"damaged": str(error)}
        return study | {"correction": correction and correction.model_dump(mode="json")}

    def problems(self, record: Record) -> list[str | None]:
        """For each image, why its file is not the one that the draft was made from. It may be another patient's."""
        stamps = {preview.path: preview.stamp for preview in read_previews(self.folder, record)}
        return [self._problem(record, image, stamps.get(image.path, ())) for image in record.images]

    def _problem(self, record: Record, image: Image, stamp: tuple[int, ...]) -> str | None:
        try:
            status = Path(image.path).stat()
        except (FileNotFoundError, NotADirectoryError):
            return "The file has moved or was deleted."
        except OSError as error:
            return f"The file cannot be read: {error.strerror}."
        if stamp:  # not by its change time, which a backup or a new owner moves too
            changed = stamp_of(status)[:2] != tuple(stamp[:2])
        else:  # version 1 kept no stamp, but its preview is as old as the draft
            drafted = next(filter(Path.exists, (preview_path(self.folder, record), self.folder / REPORTS)))
            changed = max(status.st_mtime_ns, status.st_ctime_ns) > drafted.stat().st_mtime_ns
        changed = changed or image.digest not in (None, file_digest(image.path))
        return "The file has changed since the draft was made." if changed else None
