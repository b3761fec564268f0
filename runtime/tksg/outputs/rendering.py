"""A study's documents. They are made in a reader process, which has the parsers loaded and may crash on a header."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from datetime import datetime
from functools import cache, partial

from tksg.errors import TksgError
from tksg.inputs.sources import Source
from tksg.outputs.layout import DOCUMENTS, DocumentKind
from tksg.records import Record, Unwritten
from tksg.workers import WorkerLostError, Workers

Rendered = dict[DocumentKind, bytes | Unwritten]


def start_rendering(
    workers: Workers,
    record: Record,
    sources: Sequence[Source],
    kinds: Sequence[DocumentKind],
    replaces: Sequence[str] = (),
) -> Callable[[], Rendered]:
    """Call the result to wait for the documents."""
    return partial(_wait, workers.submit(render, record, sources, kinds, replaces), record, kinds)


def _wait(future: Future[Rendered], record: Record, kinds: Sequence[DocumentKind]) -> Rendered:
    try:
        return future.result()
    except WorkerLostError as error:
        return {kind: Unwritten(record.study, kind, f"The reader {error} on the study's headers.") for kind in kinds}


def render(
    record: Record, sources: Sequence[Source], kinds: Sequence[DocumentKind], replaces: Sequence[str]
) -> Rendered:
    from tksg.inputs.identity import read_identity
    from tksg.outputs.document import Document

    @cache
    def document() -> Document:
        return Document(record, read_identity(sources), datetime.now().astimezone(), replaces)

    @cache
    def content(kind: DocumentKind) -> bytes:
        output = DOCUMENTS[kind]
        written: bytes = output.write(document(), *([content(output.wraps)] if output.wraps else []))
        return written

    rendered: Rendered = {}
    for kind in kinds:
        try:
            rendered[kind] = content(kind)
        except TksgError as error:
            rendered[kind] = Unwritten(record.study, kind, str(error))
    return rendered
