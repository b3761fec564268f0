"""An output folder's records on disk. Whenever a run is killed, each draft is in reports.jsonl or in the history.

A new study's line is appended to reports.jsonl. A record that replaces others is appended to a file of pending
changes, and `commit` then moves the replaced ones into the history and writes reports.jsonl anew.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

from tksg.atomic_files import PRIVATE_FOLDER, append_lines, replacing, sync_folder, whole_lines
from tksg.errors import TksgError
from tksg.outputs.layout import HISTORY, REPORTS, STATE
from tksg.records import VERSION, Record

PENDING = PurePath(STATE, "pending.jsonl")
VERSION_FILE = PurePath(STATE, "version")


@dataclass(frozen=True)
class Change:
    record: Record
    replaces: Sequence[Record] = ()

    @property
    def lost(self) -> list[Record]:
        """What the history must keep. A failure holds no draft, and nor is one lost when only its files have moved."""
        return [old for old in self.replaces if old.status != "failed" and old.revision != self.record.revision]


def folder_version(folder: Path) -> int:
    """A folder with no version yet counts as the first, whose migration does no harm."""
    try:
        version = (folder / VERSION_FILE).read_bytes().strip()
    except FileNotFoundError:
        return 1
    if not (version.isdigit() and 1 <= int(version) <= VERSION):
        raise TksgError(f"{folder} was written by another version of tksg. Use that one, or choose another folder.")
    return int(version)


def read_records(folder: Path) -> dict[str, Record]:
    """The current record of each study. It takes no lock and writes nothing, so a run may be under way."""
    if not (folder / STATE).is_dir() and not (folder / REPORTS).is_file():
        raise TksgError(f"{folder} is not an output folder: it has no {REPORTS}. Make one with `tksg report`.")
    return Journal(folder).records


class Journal:
    def __init__(self, folder: Path) -> None:
        folder_version(folder)
        self.folder = folder
        pending = [json.loads(line) for line in whole_lines(folder / PENDING)]  # first, as a commit removes it last
        self.records = {record.study: record for record in _records(folder / REPORTS)}
        self._replaced: list[Record] = []
        for entry in pending:
            record = Record.from_json(entry["record"])
            held = (self.records.get(study) for study in entry["replaces"])
            self.apply(Change(record, [old for old in held if old and old.revision == entry["replaces"][old.study]]))

    def apply(self, change: Change) -> None:
        """In memory. `save` makes it last."""
        for old in change.replaces:
            del self.records[old.study]
        self._replaced += change.lost
        self.records[change.record.study] = change.record

    def save(self, changes: Sequence[Change]) -> None:
        """Once a change is pending, all later ones are too, so that they are replayed in their order."""
        if any(change.replaces for change in changes) or (self.folder / PENDING).exists():
            entries = (
                {"record": change.record.to_json(), "replaces": {old.study: old.revision for old in change.replaces}}
                for change in changes
            )
            append_lines(self.folder / PENDING, list(map(json.dumps, entries)))
        else:
            append_lines(self.folder / REPORTS, [change.record.to_json() for change in changes])

    def repair(self) -> None:
        """Before a run appends. The last line may be torn, or be whole and lack only its line break."""
        torn = False
        with suppress(FileNotFoundError), (self.folder / REPORTS).open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
            torn = file.read() not in (b"", b"\n")
        if torn:
            self.commit()

    def commit(self) -> None:
        if self._replaced:
            (history := self.folder / HISTORY).mkdir(PRIVATE_FOLDER, exist_ok=True)
            held = {line.rstrip().decode() for line in whole_lines(history / REPORTS)}
            lines = dict.fromkeys(record.to_json() for record in self._replaced)
            append_lines(history / REPORTS, [line for line in lines if line not in held])
            sync_folder(history)
        with replacing(self.folder / REPORTS) as file:
            file.writelines(f"{self.records[study].to_json()}\n".encode() for study in sorted(self.records))
        sync_folder(self.folder)
        (self.folder / PENDING).unlink(missing_ok=True)
        self._replaced.clear()


def _records(path: Path) -> Iterator[Record]:
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                yield Record.from_json(line)
            except (ValueError, TypeError, KeyError, AttributeError) as error:
                if line.endswith(b"\n") and line.strip(b"\0 \r\n"):  # a torn last line is a study that is not done
                    raise TksgError(
                        f"{path}, line {number} is not a record. Delete the line, and its study is drafted again."
                    ) from error
