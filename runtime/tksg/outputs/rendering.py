"""A study's documents. They are made in a reader process, which has the parsers loaded and may crash on a header."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from datetime import datetime
from functools import cache, partial

from tksg.errors import TksgError
from tksg.inputs.sources import Source
from tksg.outputs.layout import Kind
from tksg.records import Record, Unwritten
from tksg.workers import WorkerLostError, Workers

Rendered = dict[Kind, bytes | Unwritten]


def start_rendering(
    workers: Workers, record: Record, sources: Sequence[Source], kinds: Sequence[Kind], replaces: Sequence[str] = ()
) -> Callable[[], Rendered]:
    """Call the result to wait for the documents."""
    return partial(_wait, workers.submit(render, record, sources, kinds, replaces), record, kinds)


def _wait(future: Future[Rendered], record: Record, kinds: Sequence[Kind]) -> Rendered:
    try:
        return future.result()
    except WorkerLostError as error:
        return {kind: Unwritten(record.study, kind, f"The reader {error} on the study's headers.") for kind in kinds}


def render(record: Record, sources: Sequence[Source], kinds: Sequence[Kind], replaces: Sequence[str]) -> Rendered:
    from tksg.inputs.identity import read_identity
    from tksg.outputs import dicom, fhir, hl7
    from tksg.outputs.document import Document

    @cache
    def document() -> Document:
        return Document(record, read_identity(sources), datetime.now().astimezone(), replaces)

    @cache
    def pdf() -> bytes:
        from tksg.outputs.pdf import pages

        return pages(document())

    writers: dict[Kind, Callable[[], bytes]] = {
        "sr": lambda: dicom.structured_report(document()),
        "pdf": pdf,
        "pdf-dicom": lambda: dicom.encapsulated_pdf(document(), pdf()),
        "hl7": lambda: hl7.message(document()),
        "fhir": lambda: fhir.diagnostic_report(document()),
    }
    rendered: Rendered = {}
    for kind in kinds:
        try:
            rendered[kind] = writers[kind]()
        except TksgError as error:
            rendered[kind] = Unwritten(record.study, kind, str(error))
    return rendered
