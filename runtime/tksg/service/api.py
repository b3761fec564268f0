"""The HTTP API."""

import json
import re
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from fastapi import FastAPI, HTTPException, Query, Request, Response, UploadFile
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.formparsers import MultiPartParser

from tksg.errors import TksgError
from tksg.inputs.survey import Survey
from tksg.outputs.layout import Kind, check_installed
from tksg.outputs.rendering import start_rendering
from tksg.records import NOTICE, Image, Record, Skipped, Unwritten
from tksg.service.audit import Audit
from tksg.service.batching import Batcher

MEDIA: dict[Kind, str] = {
    "sr": "application/dicom",
    "pdf": "application/pdf",
    "pdf-dicom": "application/dicom",
    "hl7": "x-application/hl7-v2+er7",
    "fhir": "application/fhir+json",
}


@dataclass(frozen=True)
class Answer:
    reports: list[Record]
    skipped: list[Skipped]


class Uploads:
    """A request's files, in a folder of their own. The callers' names never reach the file system."""

    def __init__(self, folder: Path, files: list[UploadFile]) -> None:
        self.folder, self.names = folder, {}
        folder.mkdir()
        for number, upload in enumerate(files):
            suffix = re.search(r"\.[A-Za-z]{3,5}$", upload.filename or "")
            path = folder / f"{number:04}{suffix[0] if suffix else ''}"
            self.names[str(path)] = self.names[path.name] = upload.filename or path.name
            with path.open("wb") as file:
                shutil.copyfileobj(upload.file, file, 1 << 20)

    def skipped(self, entry: Skipped) -> Skipped:
        reason = next((entry.reason.replace(p, n) for p, n in self.names.items() if p in entry.reason), entry.reason)
        return Skipped(self.names[entry.path], reason)

    def record(self, record: Record) -> Record:
        images: list[Image] = [replace(image, path=self.names[image.path]) for image in record.images]
        study, duplicates = self.names.get(record.study, record.study), list(map(self.skipped, record.duplicates))
        return replace(record, study=study, images=images, duplicates=duplicates)


def make_api(batcher: Batcher, audit: Audit, scratch: Path, problems: Callable[[], list[str]]) -> FastAPI:
    pipeline = batcher.pipeline
    MultiPartParser.spool_max_size = 16 << 20  # most films are then written once, and not piece by piece in a thread
    # The pages of FastAPI's documentation load their scripts from the internet.
    api = FastAPI(title="tksg", version=version("tksg"), description=NOTICE, docs_url=None, redoc_url=None)

    @api.post("/v1/reports", response_model=Answer)
    def report(
        files: list[UploadFile],
        group: Annotated[
            Literal["file", "request"], Query(description="What forms a study, for images with no DICOM study UID.")
        ] = "file",
        format: Annotated[Kind | None, Query(description="Answer with this document of the one study.")] = None,
    ) -> Response:
        """Draft each study in the uploaded files. They are deleted before the answer is sent."""
        with audit.seconds.time(), TemporaryDirectory(dir=scratch) as folder:
            check_installed([format or ""])
            uploads = Uploads(Path(folder, "upload"), files)
            survey = Survey([uploads.folder], pipeline.workers, "file" if group == "file" else "folder", None, None)
            studies, skipped = survey.result(lambda done, total: None)
            if not studies:
                raise HTTPException(422, f"No image was found. {skipped[0].reason}")
            if format and len(studies) > 1:
                raise HTTPException(422, f"A document is of one study, and these files hold {len(studies)}.")
            records = list(map(uploads.record, batcher.report(studies)))
            audit.drafted("http", records)
            if format:
                document = start_rendering(pipeline.workers, records[0], studies[0].sources, [format])()[format]
                if isinstance(document, Unwritten):
                    raise HTTPException(422, document.reason)
                return Response(document, media_type=MEDIA[format])
        left = [*map(uploads.skipped, skipped), *(duplicate for record in records for duplicate in record.duplicates)]
        answer = {"reports": [json.loads(record.to_json()) for record in records], "skipped": list(map(asdict, left))}
        return Response(json.dumps(answer), media_type="application/json")

    @api.get("/health")
    async def health() -> JSONResponse:
        """`degraded` while reports cannot be delivered, or a folder cannot be read or written."""
        status = "degraded" if problems() else "ok"
        return JSONResponse(
            {"status": status, "model": asdict(pipeline.model), "backend": pipeline.engine.backend_name}
        )

    @api.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(audit.registry), media_type=CONTENT_TYPE_LATEST)

    @api.exception_handler(TksgError)
    @api.exception_handler(OSError)
    async def explain(request: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"detail": getattr(error, "strerror", None) or str(error)}, 500)

    return api
