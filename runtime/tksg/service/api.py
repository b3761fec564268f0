"""The HTTP API."""

import json
import re
import shutil
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from fastapi import FastAPI, HTTPException, Query, Request, Response, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette import exceptions
from starlette.formparsers import MultiPartParser

from tksg.errors import TksgError
from tksg.inputs.grouping import Group
from tksg.inputs.survey import Survey
from tksg.outputs.layout import DOCUMENTS, DocumentKind, check_installed
from tksg.outputs.rendering import start_rendering
from tksg.records import NOTICE, Image, Record, Skipped, Unwritten
from tksg.review.films import trial
from tksg.review.web import json_response, page_response
from tksg.service.audit import Audit
from tksg.service.batching import Batcher
from tksg.service.health import log_crash
from tksg.service.settings import Settings

SILENT = "The service is in silent mode, and shows no draft to anyone."
SENTENCES = {  # for the errors that the framework raises
    400: "The upload cannot be parsed. Send it as multipart/form-data, with at most 1,000 files.",
    404: "There is nothing at this address. /openapi.json lists what there is.",
    405: "This address does not take that method. /openapi.json says which it takes.",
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


def make_api(settings: Settings, batcher: Batcher, audit: Audit, scratch: Path) -> FastAPI:
    pipeline, health = batcher.pipeline, audit.health
    MultiPartParser.spool_max_size = 16 << 20  # most films are then written once, and not piece by piece in a thread
    # The pages of FastAPI's documentation load their scripts from the internet.
    api = FastAPI(title="tksg", version=version("tksg"), description=NOTICE, docs_url=None, redoc_url=None)

    @api.post("/v1/reports", response_model=Answer)
    def report(
        files: list[UploadFile],
        group: Annotated[
            Literal["file", "request"], Query(description="What forms a study, for images with no DICOM study UID.")
        ] = "file",
        format: Annotated[
            Literal[DocumentKind, "page"] | None,
            Query(description="Answer with this document of the one study. `page` is for the service's own page."),
        ] = None,
    ) -> Response:
        """Draft each study in the uploaded files. They are deleted before the answer is sent."""
        if settings.silent:
            raise HTTPException(409, SILENT)
        with audit.seconds.time(), TemporaryDirectory(dir=scratch) as folder:
            check_installed([format or ""])
            uploads = Uploads(Path(folder, "upload"), files)
            grouping: Group = "file" if group == "file" else "folder"
            survey = Survey([uploads.folder], pipeline.workers, grouping, None, conventions=settings.conventions)
            studies, skipped = survey.result(lambda done, total: None)
            if not studies:
                raise HTTPException(422, f"No image was found. {uploads.skipped(skipped[0]).reason}")
            if format not in (None, "page") and len(studies) > 1:
                raise HTTPException(422, f"A document is of one study, and these files hold {len(studies)}.")
            drafted = batcher.report(studies)
            records = list(map(uploads.record, drafted))
            audit.drafted("http", records)
            left = [*map(uploads.skipped, skipped), *(twin for record in records for twin in record.duplicates)]
            if format == "page":
                paths = ([image.path for image in record.images] for record in drafted)
                return trial(list(zip(records, paths, strict=True)), left, pipeline.workers)
            if format:
                document = start_rendering(pipeline.workers, records[0], studies[0].sources, [format])()[format]
                if isinstance(document, Unwritten):
                    raise HTTPException(422, document.reason)
                return Response(document, media_type=DOCUMENTS[format].media_type)
        answer = {"reports": [json.loads(record.to_json()) for record in records], "skipped": list(map(asdict, left))}
        return json_response(answer)

    def state() -> dict[str, object]:
        reasons = health.reasons()
        about = {"model": asdict(pipeline.model), "backend": pipeline.drafter.backend_name, "silent": settings.silent}
        return {"status": "degraded" if reasons else "ok", "reasons": reasons, **about}

    @api.get("/", include_in_schema=False)
    def page() -> Response:
        return page_response("service")

    @api.get("/health")
    def answer_health() -> Response:
        """`ok`, or `degraded` with status 503 and its reasons. They name no study."""
        return json_response(found := state(), 503 if found["reasons"] else 200)

    @api.get("/v1/status")
    def status() -> Response:
        """The health, the length of every queue, and the recent failures, the newest first."""
        failures = list(map(asdict, health.failures.copy()))
        return json_response(state() | {"queues": health.queues(), "failures": failures})

    @api.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(health.registry), media_type=CONTENT_TYPE_LATEST)

    @api.exception_handler(exceptions.HTTPException)
    async def refuse(request: Request, error: exceptions.HTTPException) -> Response:
        return JSONResponse(
            {"detail": SENTENCES.get(error.status_code, error.detail)}, error.status_code, error.headers
        )

    @api.exception_handler(RequestValidationError)
    async def correct(request: Request, error: RequestValidationError) -> Response:
        sentences = (
            f"The parameter {problem['loc'][1]} must be {problem.get('ctx', {}).get('expected', 'valid')}."
            if problem["loc"][0] == "query"
            else "Send the images as multipart/form-data, in the field `files`."
            for problem in error.errors()
        )
        return json_response({"detail": " ".join(dict.fromkeys(sentences))}, 422)

    @api.exception_handler(TksgError)
    @api.exception_handler(OSError)
    @api.exception_handler(Exception)
    async def explain(request: Request, error: Exception) -> Response:
        if isinstance(error, OSError):
            reason = f"The service cannot use its folder: {error.strerror}."
        elif isinstance(error, TksgError):
            reason = str(error)
        else:
            reason = f"tksg failed with {log_crash('A request', error)}. The service's log says where."
        health.failed("An HTTP request", reason)
        return json_response({"detail": reason}, 500)

    return api
