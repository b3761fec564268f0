"""The received images, until their study is drafted."""

import threading
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tksg.atomic_files import PRIVATE_FOLDER, sync_folder
from tksg.service.layout import INCOMING, KEPT, REASON, RETRY, SET_ASIDE, write_synced


class Spool:
    def __init__(self, folder: Path, room: int, keep_images: bool) -> None:
        self.folder, self.incoming = folder, folder / INCOMING
        self.room, self.keep_images, self._lock = room, keep_images, threading.Lock()
        keys = [path.name for path in self.incoming.iterdir() if path.is_dir()]
        self.used = sum(file.stat().st_size for key in keys for file in self.files(key))
        self.full = False  # from a refusal until there is room again
        # When each study last grew. A sender that was cut off by the last stop gets its time to finish.
        self._changed = dict.fromkeys(keys, time.monotonic())
        self._senders = Counter[str]()  # the open associations that have sent each study an image

    def __len__(self) -> int:
        return len(self._changed)

    def files(self, key: str) -> list[Path]:
        return sorted((self.incoming / key).glob("*.dcm"))

    def add(self, key: str, name: str, file: Path, first: bool) -> bool:
        """Move a whole file in, unless there is no room. `first` is its association's first of this study."""
        with self._lock:
            if not (self.incoming / key / name).exists() and self.used + file.stat().st_size > self.room:
                self.full = bool(self.used)
                return False
            self._move_in(key, name, file)
            self._senders[key] += first
        return True

    def keep(self, name: str, file: Path) -> None:
        """Move a file that is no longer needed to the kept ones, or delete it."""
        if self.keep_images:
            file.replace(self.folder / KEPT / name)
        file.unlink(missing_ok=True)

    def leave(self, keys: set[str]) -> None:
        with self._lock:
            self._senders -= Counter(keys)

    def still(self, seconds: float, patience: float) -> dict[str, float]:
        """The studies to draft, with when each last grew. An open association holds its studies for `patience`."""
        with self._lock:
            now, waiting = time.monotonic(), self._changed.items()
            return {key: at for key, at in waiting if now - at >= seconds + patience * (self._senders[key] > 0)}

    def postpone(self, key: str, seconds: float) -> None:
        with self._lock:
            self._changed[key] = time.monotonic() + seconds

    def release(self, key: str, changed: float) -> None:
        """Once it is drafted. The images stay if the study has grown meanwhile, since its next draft needs them."""
        with self._lock:
            if self._changed[key] == changed:
                for file in self._leaving(key):
                    self.keep(f"{key}-{file.name}", file)

    def set_aside(self, key: str, reason: str) -> None:
        with self._lock:
            (folder := self.folder / SET_ASIDE / key).mkdir(PRIVATE_FOLDER, exist_ok=True)
            write_synced(folder / REASON, reason.encode())
            for file in self._leaving(key):
                file.replace(folder / file.name)

    def take_back(self) -> None:
        """The studies that an operator wants tried again."""
        for folder in (self.folder / RETRY).iterdir():
            with self._lock:
                for file in folder.glob("*.dcm"):
                    self._move_in(folder.name, file.name, file)
            (folder / REASON).unlink(missing_ok=True)
            folder.rmdir()

    def _move_in(self, key: str, name: str, file: Path) -> None:
        (folder := self.incoming / key).mkdir(PRIVATE_FOLDER, exist_ok=True)
        size = 0 if (folder / name).exists() else file.stat().st_size
        self._changed[key] = time.monotonic()
        file.replace(folder / name)
        self.used += size
        sync_folder(folder)
        sync_folder(self.incoming)

    def _leaving(self, key: str) -> Iterable[Path]:
        """The study's files, for the caller to take away. Then the study is forgotten."""
        for file in self.files(key):
            size = file.stat().st_size
            yield file
            self.used, self.full = self.used - size, False
        with suppress(OSError):
            (self.incoming / key).rmdir()
        del self._changed[key]
