"""worklist.html: the reading page as one file, with the studies and their films inside."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tksg.atomic_files import replacing
from tksg.outputs.page import page_parts
from tksg.outputs.page_data import Data, by_urgency, details, listing
from tksg.outputs.previews import Preview
from tksg.records import Record, Skipped

MAX_BYTES = 98 << 20
THUMBNAIL_BYTES = 2500  # set aside for each film that is still to come
TAG_BYTES = 100

Previews = Callable[[Record], Sequence[Preview]]


def write_worklist(path: Path, records: Sequence[Record], skipped: Sequence[Skipped], previews: Previews) -> None:
    ordered = by_urgency(records)
    with replacing(path) as file:
        studies = _studies(ordered, previews, lambda: MAX_BYTES - file.tell())
        for part in page_parts("file", listing(ordered, skipped), studies):
            file.write(part.encode())


def _studies(ordered: Sequence[Record], previews: Previews, room: Callable[[], int]) -> Iterator[Data]:
    """The most urgent studies get large films, for as long as the others can still have small ones."""
    sample = (details(record, [b""] * len(record.images)) for record in ordered[:: len(ordered) // 100 + 1])
    text = TAG_BYTES + max((len(json.dumps(study)) for study in sample), default=0)
    texts, thumbnails = text * len(ordered), THUMBNAIL_BYTES * sum(len(record.images) for record in ordered)
    for record in ordered:
        thumbnails -= THUMBNAIL_BYTES * len(record.images)
        stored = {preview.path: preview for preview in previews(record)}
        found = [stored.get(image.path) for image in record.images]
        pictures = [preview.jpeg if preview else b"" for preview in found]
        if _in_base64(pictures) > room() - texts - thumbnails:
            pictures = [preview.thumbnail if preview else b"" for preview in found]
        if _in_base64(pictures) > room() - texts:
            pictures = [b""] * len(found)
        texts -= text
        yield details(record, pictures)


def _in_base64(pictures: Sequence[bytes]) -> int:
    return sum(map(len, pictures)) * 4 // 3
