"""The received studies on disk. Every step is a rename, so a kill at any moment loses nothing.

incoming/KEY/INSTANCE-CONTENT.dcm   a study's images, until its SR is delivered
ledger/KEY.json                     which images its draft covers, and its SRs while they are not delivered
"""

import hashlib
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from tksg.atomic_files import replacing, sync_folder
from tksg.errors import TksgError


def digest(content: object) -> str:
    return hashlib.sha256(content if isinstance(content, bytes) else ascii(content).encode()).hexdigest()[:24]


class Entry(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    version: Literal[1] = 1
    files: set[str] = set()  # every image that has been answered for
    whole: bool = False  # the draft rests on all of them
    records: list[str] = []  # as in reports.jsonl
    revisions: list[str] = []  # of every SR that the PACS may hold
    unsent: list[bytes] = []


class Spool:
    def __init__(self, folder: Path, room: int, keep_images: bool) -> None:
        self.incoming, self.ledger, self.kept = (folder / name for name in ("incoming", "ledger", "kept"))
        self.room, self.keep_images, self._lock = room, keep_images, threading.Lock()
        for path in self.incoming, self.ledger:
            path.mkdir(0o700, exist_ok=True)
        keys = [path.name for path in self.incoming.iterdir()]
        self.used = sum(file.stat().st_size for key in keys for file in self.files(key))
        # When each study last grew. A sender that was cut off by the last stop gets its time to finish.
        self._changed = dict.fromkeys(keys, time.monotonic())
        self._senders = Counter[str]()  # the open associations that have sent each study an image
        self.unsent: dict[str, float] = {}  # study -> when to try next

    def __len__(self) -> int:
        """The studies that are not yet delivered."""
        with self._lock:
            return len(self._changed.keys() | self.unsent.keys())

    def files(self, key: str) -> list[Path]:
        return sorted((self.incoming / key).glob("*.dcm"))

    def add(self, key: str, name: str, file: Path, first: bool) -> bool:
        """Move a whole file in, unless there is no room. `first` is its association's first of this study."""
        folder, size = self.incoming / key, file.stat().st_size
        with self._lock:
            if not (folder / name).exists():
                if self.used + size > self.room:
                    return False
                folder.mkdir(0o700, exist_ok=True)
                file.replace(folder / name)
                self.used += size
            sync_folder(folder)
            sync_folder(self.incoming)
            self._changed[key] = time.monotonic()
            self._senders[key] += first
        return True

    def leave(self, keys: set[str]) -> None:
        with self._lock:
            self._senders -= Counter(keys)

    def still(self, seconds: float, patience: float) -> dict[str, float]:
        """The studies to draft, with when each last grew. An open association holds its studies for `patience`."""
        with self._lock:
            now, free = time.monotonic(), (item for item in self._changed.items() if item[0] not in self.unsent)
            return {key: at for key, at in free if now - at >= seconds + patience * (self._senders[key] > 0)}

    def entry(self, key: str) -> Entry:
        try:
            return Entry.model_validate_json((self.ledger / f"{key}.json").read_bytes())
        except FileNotFoundError:
            return Entry()
        except ValidationError:
            raise TksgError(f"{self.ledger / key}.json is damaged, or of a newer tksg. Move it away.") from None

    def drafted(self, key: str, entry: Entry, changed: float) -> None:
        self._write(key, entry)
        with self._lock:
            if self._changed[key] == changed:
                del self._changed[key]
            self.unsent[key] = 0

    def postpone(self, key: str, seconds: float) -> None:
        with self._lock:
            self._changed[key] = time.monotonic() + seconds

    def due(self) -> list[str]:
        with self._lock:
            return [key for key, at in self.unsent.items() if at <= time.monotonic()]

    def delivered(self, key: str, entry: Entry) -> None:
        """The images stay while the study is growing, since its next draft needs them."""
        if entry.unsent:
            self._write(key, entry.model_copy(update={"unsent": []}))
        with self._lock:
            if key not in self._changed:
                for file in self.files(key):
                    size = file.stat().st_size
                    if self.keep_images:
                        self.kept.mkdir(0o700, exist_ok=True)
                        file.replace(self.kept / f"{key}-{file.name}")
                    file.unlink(missing_ok=True)
                    self.used -= size
                with suppress(OSError):
                    (self.incoming / key).rmdir()
            del self.unsent[key]

    def _write(self, key: str, entry: Entry) -> None:
        with replacing(self.ledger / f"{key}.json") as file:
            file.write(entry.model_dump_json().encode())
        sync_folder(self.ledger)
