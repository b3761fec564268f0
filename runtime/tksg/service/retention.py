"""Deletes what is older than the settings allow."""

import time
from contextlib import suppress
from pathlib import Path

from tksg.service.audit import Audit
from tksg.service.layout import INCOMING, KEPT, LEDGER, PICTURES
from tksg.service.settings import Retention


def delete_old(folder: Path, retention: Retention, audit: Audit) -> bool:
    """A picture goes with its ledger entry at the latest. The entry of a study that is under way stays."""
    both = min(filter(None, [retention.ledger_days, retention.images_days]), default=None)
    for name, days in (LEDGER, retention.ledger_days), (KEPT, retention.images_days), (PICTURES, both):
        deleted = 0
        for path in (folder / name).iterdir() if days else ():
            with suppress(FileNotFoundError):
                old = days and time.time() - path.stat().st_mtime > days * 86_400
                if old and not (folder / INCOMING / path.stem).exists():
                    path.unlink()
                    deleted += 1
        if deleted:
            audit.note("expired", folder=name, files=deleted)
    return False
