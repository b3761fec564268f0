"""The server behind `tksg review`. A request names a study and a film's number, and never a path."""

import os
import secrets
import socket
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import uvicorn
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from tksg.errors import TksgError
from tksg.records import Record
from tksg.review.corrections import MAX_TEXT, ConflictError, Edit
from tksg.review.films import full_film
from tksg.review.labels import export_labels
from tksg.review.studies import Studies
from tksg.review.web import PRIVATE, json_response, page_response, refusal
from tksg.workers import Workers

HOST = "127.0.0.1"
MAX_BODY = 1 << 20
LABELS = "labels.csv"


class Review:
    """An ASGI application."""

    def __init__(self, studies: Studies, workers: Workers, token: str) -> None:
        self.studies, self.workers, self.token = studies, workers, token
        routes = [
            Route("/", lambda request: page_response("review")),
            Route("/studies", lambda request: json_response(studies.listing())),
            Route("/studies/{key}", lambda request: json_response(studies.study(self._record(request)))),
            Route("/studies/{key}/films/{number:int}", self._film),
            Route("/studies/{key}/correction", self._correct, methods=["PUT"]),
            Route("/labels", self._export, methods=["POST"]),
        ]
        self.app = Starlette(
            routes=routes, exception_handlers=dict.fromkeys((HTTPException, TksgError, OSError), _explain)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = refusal(scope, None if scope["path"] == "/" else self.token, check_host=True)
        await (json_response({"detail": refused.reason}, refused.status) if refused else self.app)(scope, receive, send)

    def _record(self, request: Request) -> Record:
        if record := self.studies.records().get(request.path_params["key"]):
            return record
        raise HTTPException(404, "This study is no longer in the folder.")

    def _film(self, request: Request) -> Response:
        record, number = self._record(request), request.path_params["number"]
        if request.query_params.get("revision") != record.revision:
            raise HTTPException(409, "The study has been drafted again. Reload the page.")
        if number >= len(record.images):
            raise HTTPException(404, "The study has no such film.")
        if problem := self.studies.problems(record)[number]:
            raise HTTPException(409, problem)
        film = full_film(self.workers, record, number)
        size = {"Rows": str(film.rows), "Columns": str(film.columns)}
        return Response(film.samples, media_type="application/octet-stream", headers=PRIVATE | size)

    async def _correct(self, request: Request) -> Response:
        if int(request.headers.get("content-length", MAX_BODY)) >= MAX_BODY:
            raise HTTPException(413, f"A correction needs a Content-Length, and at most {MAX_TEXT:,} characters.")
        try:
            edit = Edit.model_validate_json(await request.body())
        except ValidationError as error:
            raise HTTPException(422, f"This is not a correction: {error.errors()[0]['msg']}.") from None
        try:
            saved = await run_in_threadpool(lambda: self.studies.corrections.save(self._record(request), edit))
        except ConflictError as error:
            current = error.current and error.current.model_dump(mode="json")
            return json_response({"detail": str(error), "current": current}, 409)
        return json_response(saved.model_dump(mode="json"))

    def _export(self, request: Request) -> Response:
        corrections = self.studies.corrections
        exported = export_labels(self.studies.records().values(), corrections, corrections.folder / LABELS)
        return json_response({"detail": str(exported)})


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return json_response({"detail": error.detail}, error.status_code)
    return json_response({"detail": str(error)}, 500 if isinstance(error, OSError) else 422)


def serve(folder: Path, port: int, announce: Callable[[str], None]) -> None:
    """Until Ctrl-C. Port 0 is any free one."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise TksgError(f"Cannot listen on port {port}: {reason}. Choose another, or leave out --port.") from error
    with listener, closing(Workers(2)) as workers:  # one for the film in view, and one for the next
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or an answer waits 40 ms for an ACK
        review = Review(Studies(folder.resolve()), workers, secrets.token_urlsafe(24))
        config = uvicorn.Config(review, interface="asgi3", lifespan="off", ws="none", log_config=None, access_log=False)
        announce(f"http://{HOST}:{listener.getsockname()[1]}/?token={review.token}")
        uvicorn.Server(config).run([listener])
