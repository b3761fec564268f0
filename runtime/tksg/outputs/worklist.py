"""worklist.html: the reading page as one file, with the studies and their films inside."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tksg.atomic_files import replacing
from tksg.outputs.page import page_parts
from tksg.outputs.page_data import Data, by_urgency, details, listing
from tksg.outputs.previews import Preview
from tksg.records import Record, Skipped

MAX_BYTES = 98 << 20
TEXT_BYTES, THUMBNAIL_BYTES = 3500, 2500  # set aside for each study's text and each film that are still to come

Previews = Callable[[Record], Sequence[Preview]]


def write_worklist(path: Path, records: Sequence[Record], skipped: Sequence[Skipped], previews: Previews) -> None:
    ordered = by_urgency(records)
    with replacing(path) as file:
        studies = _studies(ordered, previews, lambda: MAX_BYTES - file.tell())
        for part in page_parts("file", listing(ordered, skipped), studies):
            file.write(part.encode())


def _studies(ordered: Sequence[Record], previews: Previews, room: Callable[[], int]) -> Iterator[Data]:
    """The most urgent studies get large films, for as long as the others can still have small ones."""
    texts, thumbnails = TEXT_BYTES * len(ordered), THUMBNAIL_BYTES * sum(len(record.images) for record in ordered)
    for record in ordered:
        thumbnails -= THUMBNAIL_BYTES * len(record.images)
        stored = {preview.path: preview for preview in previews(record)}
        found = [stored.get(image.path) for image in record.images]
        pictures = [preview.jpeg if preview else b"" for preview in found]
        if _in_base64(pictures) > room() - texts - thumbnails:
            pictures = [preview.thumbnail if preview else b"" for preview in found]
        if _in_base64(pictures) > room() - texts:
            pictures = [b""] * len(found)
        texts -= TEXT_BYTES
        yield details(record, pictures)


def _in_base64(pictures: Sequence[bytes]) -> int:
    return sum(map(len, pictures)) * 4 // 3
