"""The names in the service's folder. Every step between them is a rename, so a kill at any moment loses nothing."""

import hashlib
from pathlib import Path

from tksg.atomic_files import replacing, sync_folder

INCOMING = "incoming"  # KEY/*.dcm: a study's images and rejection notes, until it is drafted
LEDGER = "ledger"  # KEY.json: its drafts, and the images that they rest on
OUTBOX = "outbox"  # the results that wait for their receiver
SET_ASIDE = "set-aside"  # results that were refused, and KEY/ of studies that could not be drafted
RETRY = "retry"  # KEY/ of studies that an operator has sent back from there
RESTART = "restart"  # KEY: an operator's request to start the study afresh
ATTEMPTS = "attempts"  # how often the drafting of some films began and never ended
KEPT = "kept"  # images, with dicom.keep_images
PICTURES = "pictures"  # a small picture of each frontal film, in silent mode
FOLDERS = INCOMING, LEDGER, OUTBOX, SET_ASIDE, RETRY, RESTART, ATTEMPTS, KEPT, PICTURES
AUDIT_LOG = "audit.jsonl"
REASON = "reason.txt"  # beside the images of a study that is set aside: its UID on one line, and then why
TRIES = 3  # after which something is set aside


def digest(content: object) -> str:
    return hashlib.sha256(content if isinstance(content, bytes) else ascii(content).encode()).hexdigest()[:24]


def write_synced(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)
    sync_folder(path.parent)
