"""The output folder. reports.jsonl is also its journal: a study is done once its line is there, whole."""

import json
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tksg.atomic_files import owner_only, replacing
from tksg.errors import TksgError
from tksg.inputs.grouping import Study
from tksg.outputs.layout import DOCUMENTS, FORMATS, OWN_NAMES, REPORTS, SKIPPED, STATE, UNWRITTEN, Format
from tksg.outputs.previews import preview
from tksg.pipeline import Result
from tksg.records import VERSION, Record, Skipped, Unwritten
from tksg.workers import Workers


@contextmanager
def open_folder(path: Path) -> Iterator["OutputFolder"]:
    """The folder, for this run alone. The system releases the lock however the process ends."""
    state = path / STATE
    with _explained(path):
        if not state.is_dir() and (taken := sorted(name for name in OWN_NAMES if (path / name).exists())):
            raise TksgError(f"{path / taken[0]} was not written by tksg and would be lost. Choose another folder.")
        path.mkdir(0o700, parents=True, exist_ok=True)
        state.mkdir(0o700, exist_ok=True)
        lock = FileLock(state / "lock", mode=0o600)
        try:
            lock.acquire(blocking=False)
        except Timeout as error:
            raise TksgError(f"Another run is writing to {path}. Wait for it, or choose another folder.") from error
    try:
        with _explained(path):
            folder = OutputFolder(path)
        yield folder
    finally:
        lock.release()


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.previews = path / STATE / "previews"
        self.records: dict[str, Record] = {}  # by study
        version = path / STATE / "version"
        if not version.exists():
            with replacing(version) as file:
                file.write(b"%d\n" % VERSION)
        elif version.read_bytes().strip() not in (b"1", b"%d" % VERSION):
            raise TksgError(f"{path} was written by another version of tksg. Use that one, or choose another folder.")
        self.previews.mkdir(0o700, exist_ok=True)
        if (path / REPORTS).exists():
            with (path / REPORTS).open("rb") as file:
                for number, line in enumerate(file, 1):
                    self._load(number, line)

    def _load(self, number: int, line: bytes) -> None:
        try:
            record = Record.from_json(line)
            self.records[record.study] = record
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            if line.endswith(b"\n") and line.strip(b"\0 \r\n"):  # a torn last line is a study that is not done
                raise TksgError(
                    f"{self.path / REPORTS}, line {number} is not a record. Delete the line, and its study is redone."
                ) from error

    def resume(self, studies: Sequence[Study], fingerprint: Callable[[Study], str]) -> list[Study]:
        """Drop the records that this run replaces, and return the studies that are still to do.

        The records of files that are in none of the studies stay, so a later run on other files loses nothing.
        """
        current = {study.id: study for study in studies}
        inputs = {source.path for study in studies for source in study.sources}
        for name, record in list(self.records.items()):
            if name in current and fingerprint(current[name]) == record.fingerprint:
                keep = record.status != "failed" and self._preview(record).exists()
            elif any(image.path in inputs for image in record.images):
                keep = False
            else:
                keep = name not in current
                if not keep and not _moved(record, current[name]):
                    raise TksgError(
                        f"{self.path} already holds another study named {name}, from {record.images[0].path}. "
                        "Choose another folder, or give both inputs in one command."
                    )
            if not keep:
                del self.records[name]
        with _explained(self.path):
            self._write_records()
        return [study for study in studies if study.id not in self.records]

    def add(self, results: Sequence[Result]) -> None:
        lines = b"".join(_line(result.record) for result in results)
        with _explained(self.path):
            for result in results:
                with replacing(self._preview(result.record), sync=False) as file:
                    file.write(preview(result.films))
            with open(self.path / REPORTS, "ab", buffering=0, opener=owner_only) as journal:
                end = journal.tell()
                try:
                    while lines:
                        lines = lines[journal.write(lines) :]
                except BaseException:  # a full disk must not leave half a line
                    journal.truncate(end)
                    raise
                os.fsync(journal.fileno())
        self.records.update((result.record.study, result.record) for result in results)

    def formats(self, asked: Collection[Format]) -> set[Format]:
        """The formats that were asked for, and those of earlier runs, so that none is stale."""
        return {*asked, *(format for format, name in FORMATS.items() if (self.path / name).exists())}

    def finish(self, skipped: Sequence[Skipped], formats: Collection[Format]) -> None:
        wanted = self.formats(formats)
        with _explained(self.path):
            records = self._write_records()
            skipped = self._with_earlier(skipped)
            with replacing(self.path / SKIPPED) as file:
                file.writelines(json.dumps(vars(entry)).encode() + b"\n" for entry in skipped)
            if "csv" in wanted:
                from tksg.outputs.spreadsheet import write_spreadsheet

                write_spreadsheet(self.path / FORMATS["csv"], records)
            if "txt" in wanted:
                from tksg.outputs.text import write_texts

                write_texts(self.path / FORMATS["txt"], records)
            if "html" in wanted:
                from tksg.outputs.worklist import write_worklist

                write_worklist(self.path / FORMATS["html"], records, skipped, self._read_preview)
            fingerprints = {record.fingerprint for record in records}
            for path in self.previews.iterdir():
                if path.stem not in fingerprints:
                    path.unlink()

    def write_documents(
        self,
        studies: Sequence[Study],
        formats: Collection[Format],
        workers: Workers,
        progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> list[Unwritten]:
        """The formats that name the patient. They are made from the studies' files, since no record holds a name."""
        kinds = [kind for format in sorted(self.formats(formats)) for kind in DOCUMENTS.get(format, ())]
        if not kinds:
            return []
        from tksg.outputs.document_files import write_documents

        with _explained(self.path):
            unwritten = write_documents(self.path, kinds, self.records.values(), studies, workers, progress)
            with replacing(self.path / UNWRITTEN) as file:
                file.writelines(json.dumps(vars(entry)).encode() + b"\n" for entry in unwritten)
        return unwritten

    def _with_earlier(self, skipped: Sequence[Skipped]) -> list[Skipped]:
        """Files that only an earlier run saw stay accounted for, as long as they exist."""
        earlier: list[Skipped] = []
        with suppress(FileNotFoundError, ValueError, TypeError), (self.path / SKIPPED).open("rb") as file:
            earlier = [Skipped(**json.loads(line)) for line in file]
        entries = {entry.path: entry for entry in earlier if os.path.lexists(entry.path)}
        entries |= {entry.path: entry for entry in skipped}
        images = {image.path for record in self.records.values() for image in record.images}
        return [entries[path] for path in sorted(entries) if path not in images]

    def _write_records(self) -> list[Record]:
        records = [self.records[study] for study in sorted(self.records)]
        with replacing(self.path / REPORTS) as file:
            file.writelines(map(_line, records))
        return records

    def _preview(self, record: Record) -> Path:
        return self.previews / f"{record.fingerprint}.json"

    def _read_preview(self, record: Record) -> object:
        try:
            return json.loads(self._preview(record).read_bytes())
        except (FileNotFoundError, ValueError):  # lost in a power cut; the record stands without it
            return []


def _line(record: Record) -> bytes:
    return record.to_json().encode() + b"\n"


def _moved(record: Record, study: Study) -> bool:
    """Whether a record of the same name, but of other files, is of this study."""
    if record.patient_id != study.patient_id:
        return False
    return bool(study.uid) or not any(Path(image.path).exists() for image in record.images)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TksgError(
            f"Cannot write {error.filename2 or error.filename or path}: {error.strerror}. Nothing that was reported "
            "is lost: put this right, and the same command carries on."
        ) from error
