"""What an operator can do about the service's queues. It works on the files, whether or not the service runs."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from tksg.errors import TksgError
from tksg.records import Record
from tksg.service.layout import ATTEMPTS, OUTBOX, REASON, RESTART, RETRY, SET_ASIDE, TRIES, digest
from tksg.service.ledger import Ledger
from tksg.service.outbox import Outbox, read_result


@dataclass(frozen=True)
class Item:
    path: Path
    what: str
    study: str = ""
    reason: str = ""

    @property
    def id(self) -> str:
        return digest(self.path.name)[:8]

    @property
    def is_set_aside(self) -> bool:
        return self.path.parent.name != OUTBOX


def set_aside_paths(folder: Path) -> list[Path]:
    """Refused results, studies that could not be drafted, and the marks of films that crashed the drafter."""
    marks = [path for path in (folder / ATTEMPTS).glob("*") if _size(path) >= TRIES]
    return [*sorted((folder / SET_ASIDE).glob("[!.]*")), *marks]


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:  # its films have just been drafted
        return 0


def list_items(folder: Path) -> list[Item]:
    """What is set aside, and then what waits."""
    _check(folder)
    items = []
    for path in *set_aside_paths(folder), *Outbox(folder).waiting():
        try:
            items.append(_item(path))
        except FileNotFoundError:  # delivered meanwhile
            continue
        except TksgError as error:
            items.append(Item(path, "result", reason=str(error)))
    return items


def _item(path: Path) -> Item:
    if path.parent.name == ATTEMPTS:
        return Item(path, "films", reason="They crashed the drafter. After a retry, send their study again.")
    if path.is_dir():
        study, _, reason = (path / REASON).read_text("utf-8").partition("\n")
        return Item(path, "study", study, reason)
    result = read_result(path)
    return Item(path, result.kind, result.study, result.reason)


def retry(item: Item) -> None:
    folder, path = item.path.parent.parent, item.path
    if path.parent.name == ATTEMPTS:
        path.unlink()
    else:
        path.replace(folder / (RETRY if path.is_dir() else OUTBOX) / path.name)


def discard(item: Item) -> None:
    if item.path.is_dir():
        shutil.rmtree(item.path)
    else:
        item.path.unlink(missing_ok=True)


def restart(folder: Path, study: str) -> None:
    """The study's next images are drafted as if they were its first. Their result still replaces the earlier ones."""
    _check(folder)
    found = {
        key: record.study_uid
        for key, entry in Ledger(folder)
        for record in (Record.from_json(patient.record) for patient in entry.patients)
        if study in (record.study_uid, record.accession)
    }
    if not found:
        raise TksgError(f"The ledger in {folder} has no study with the UID or accession number {study}.")
    if len(uids := sorted(map(str, set(found.values())))) > 1:
        raise TksgError(f"Several studies have the accession number {study}. Give one's UID: {', '.join(uids)}.")
    for key in found:
        (folder / RESTART / key).touch()


def _check(folder: Path) -> None:
    if not (folder / OUTBOX).exists():
        raise TksgError(f"No service of this version has run in {folder}. Give its settings with --config.")
