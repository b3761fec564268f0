"""The output folder, while a run writes to it."""

import json
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from tksg.atomic_files import PRIVATE_FOLDER, replacing
from tksg.bundle.manifest import MANIFEST
from tksg.drafting.merging import merged
from tksg.errors import TksgError
from tksg.inputs.sources import Source
from tksg.outputs import previews
from tksg.outputs.document_files import note_existing, write_documents
from tksg.outputs.journal import VERSION_FILE, Change, Journal, folder_version
from tksg.outputs.layout import (
    DOCUMENTS,
    OUTPUTS,
    REPORTS,
    SKIPPED,
    STATE,
    STUDY_FILE,
    SUMMARIES,
    UNWRITTEN,
    Format,
    check_installed,
)
from tksg.outputs.previews import Preview, preview_path, read_previews, write_previews
from tksg.outputs.succession import Kept, Run, Succession, preview_of
from tksg.records import VERSION, Image, Record, Skipped, Unwritten
from tksg.workers import Workers

Merge = Callable[[Record, Record], Record]


@contextmanager
def open_folder(path: Path, formats: Collection[Format] = ()) -> Iterator["OutputFolder"]:
    """The folder, for this run alone. The system releases the lock however the process ends."""
    state = path / STATE
    with _explained(path):
        _require_no_bundle(path)
        if not state.is_dir():
            _require_free(path, [REPORTS, SKIPPED, UNWRITTEN, *_files_of(formats)])
        path.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
        state.mkdir(PRIVATE_FOLDER, exist_ok=True)
        lock = FileLock(state / "lock", mode=0o600)
        try:
            lock.acquire(blocking=False)
        except Timeout as error:
            raise TksgError(f"Another run is writing to {path}. Wait for it, or choose another folder.") from error
    try:
        with _explained(path):
            folder = OutputFolder(path, formats)
        yield folder
    finally:
        lock.release()


class OutputFolder:
    def __init__(self, path: Path, formats: Collection[Format]) -> None:
        self.path, self._journal = path, Journal(path)
        self.records = self._journal.records  # by study
        if folder_version(path) < VERSION:
            self._migrate()
        self.formats = self._take(formats)
        self._journal.repair()
        (path / previews.FOLDER).mkdir(PRIVATE_FOLDER, exist_ok=True)
        self._succession = Succession(self.records)
        self.with_uid = self._succession.with_uid
        self.run = Run()
        self.merge: Merge = merged
        self.kept: dict[str, Kept] = {}  # by the fingerprint of the record that added nothing
        self.replaced: list[Record] = []  # the drafts that this run has moved into the history

    def _migrate(self) -> None:
        """From version 1. The records migrate as they are read, and the next commit writes them so."""
        names = (name for name in OUTPUTS if name != "reports.xlsx" and self._holds(name))
        self._write_lines(Path(STATE, "formats"), sorted({OUTPUTS[name].format for name in names}))
        note_existing(self.path, self.records.values())
        self._write_lines(VERSION_FILE, [str(VERSION)])

    def _holds(self, name: str) -> bool:
        """A folder of that name with only the user's own files in it does not count."""
        files = [file.name for file in (self.path / name).glob("*")]
        ours = not files or any(map(STUDY_FILE.fullmatch, files))
        return ours and (self.path / name).exists() and (self.path / REPORTS).exists()

    def _take(self, asked: Collection[Format]) -> set[str]:
        """The formats that were asked for, and those of earlier runs that are still there, so that none is stale."""
        listed = Path(STATE, "formats")
        earlier = set((self.path / listed).read_text().split())
        _require_free(self.path, _files_of(set(asked) - earlier))
        held = {output.format for name, output in OUTPUTS.items() if (self.path / name).exists()}
        formats = earlier & held | set(asked)
        check_installed(formats)
        if formats != earlier:
            self._write_lines(listed, sorted(formats))
        return formats

    def done(self) -> dict[str, Record]:
        """By fingerprint, the records that the same files need not be read again for."""
        return {
            record.fingerprint: record
            for record in self.records.values()
            if record.status != "failed" and not record.damaged and preview_path(self.path, record).exists()
        }

    def add(self, results: Sequence[tuple[Record, Sequence[Preview]]]) -> None:
        changes = []
        with _explained(self.path):
            for new, pictures in results:
                shown = partial(self._previews, new, pictures)
                outcome = self._succession.settle(new, self.run, shown, self.merge)
                if isinstance(outcome, Kept):
                    self.kept[new.fingerprint] = outcome
                    continue
                self.kept.pop(new.fingerprint, None)
                write_previews(self.path, outcome.record, _previews_for(outcome, new, shown))
                self._journal.apply(outcome)
                self.replaced += outcome.lost
                changes.append(outcome)
            self._journal.save(changes)

    def _previews(self, new: Record, pictures: Sequence[Preview], record: Record) -> Sequence[Preview]:
        return pictures if record is new else read_previews(self.path, record)

    def unsettled(self) -> set[str]:
        """The fingerprints of the studies that gave way to a record which has been replaced since."""
        return {
            fingerprint
            for fingerprint, kept in self.kept.items()
            if any(self.records.get(record.study) is not record for record in kept.earlier)
        }

    def commit(self) -> None:
        with _explained(self.path):
            self._journal.commit()

    def write_documents(
        self, sources: Mapping[str, Sequence[Source]], workers: Workers, progress: Callable[[int, int], None]
    ) -> list[Unwritten]:
        """The formats that name the patient. They are made from the studies' files, since no record holds a name."""
        kinds = [kind for kind, output in DOCUMENTS.items() if output.format in self.formats]
        if not kinds:
            return []
        with _explained(self.path):
            unwritten = write_documents(self.path, kinds, self.records.values(), sources, workers, progress)
            self._write_lines(UNWRITTEN, [json.dumps(vars(entry)) for entry in unwritten])
        return unwritten

    def write_summaries(self, skipped: Sequence[Skipped]) -> None:
        records = [self.records[study] for study in sorted(self.records)]
        with _explained(self.path):
            skipped = self._with_earlier(skipped)
            self._write_lines(SKIPPED, [json.dumps(vars(entry)) for entry in skipped])
            fingerprints = {record.fingerprint for record in records}
            for path in (self.path / previews.FOLDER).iterdir():
                if path.stem not in fingerprints:
                    path.unlink()
            for name, output in SUMMARIES.items():
                if output.format in self.formats:
                    output.write(self.path / name, records, skipped, partial(read_previews, self.path))

    def _with_earlier(self, skipped: Sequence[Skipped]) -> list[Skipped]:
        """Files that only an earlier run saw stay accounted for, as long as they exist."""
        earlier: list[Skipped] = []
        with suppress(FileNotFoundError, ValueError, TypeError), (self.path / SKIPPED).open("rb") as file:
            earlier = [Skipped(**json.loads(line)) for line in file]
        images = {image.path for record in self.records.values() for image in record.images}
        entries = {entry.path: entry for entry in earlier if entry.path not in images and os.path.lexists(entry.path)}
        entries |= {entry.path: entry for entry in skipped}
        return [entries[path] for path in sorted(entries)]

    def _write_lines(self, name: str | os.PathLike[str], lines: Sequence[str]) -> None:
        with replacing(self.path / name) as file:
            file.writelines(f"{line}\n".encode() for line in lines)


def _previews_for(change: Change, new: Record, shown: Callable[[Record], Sequence[Preview]]) -> Sequence[Preview]:
    """A merged record has images of the records that it replaces too."""

    def preview(image: Image) -> Preview:
        parts = (
            preview_of(other, part, shown)
            for part in (new, *change.replaces)
            for other in part.images
            if (other.digest or other.path) == (image.digest or image.path)
        )
        return replace(next(parts), path=image.path)

    return shown(new) if change.record.images is new.images else list(map(preview, change.record.images))


def _files_of(formats: Collection[str]) -> list[str]:
    """In the folders of the other formats, tksg touches only the files that it has named."""
    return [name for name, output in OUTPUTS.items() if output.format in formats and not output.suffix]


def _require_free(folder: Path, names: Sequence[str]) -> None:
    if taken := [name for name in names if (folder / name).exists()]:
        raise TksgError(
            f"{folder / taken[0]} was not written by tksg and would be lost. Move it, or choose another folder."
        )


def _require_no_bundle(path: Path) -> None:
    """A bundle is made to be handed on, and records are not."""
    for folder in (resolved := path.resolve(), *resolved.parents):
        if (folder / MANIFEST).is_file() and any(folder.glob("*.safetensors")):
            raise TksgError(
                f"{folder} is a model's bundle, and patients' records must not go into it. "
                "Name a bundle with --model, and choose another folder for --out."
            )


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        name = str(error.filename2 or error.filename or path)
        in_use = isinstance(error, PermissionError) and name.endswith((".csv", ".xlsx"))
        raise TksgError(
            f"Cannot write {name}: {error.strerror}. Nothing that was reported is lost: "
            f"{'if it is open in Excel, close it' if in_use else 'put this right'}, and the same command resumes."
        ) from error
