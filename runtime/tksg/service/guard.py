"""What an HTTP request must pass before a byte of its body is read."""

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from tksg.review.web import refusal
from tksg.service.audit import Audit
from tksg.service.settings import Http

OPEN = ("/", "/health")  # they hold no patient's data, and need no token
HINTS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}


class Guard:
    def __init__(self, app: ASGIApp, settings: Http, audit: Audit) -> None:
        self.app, self.settings, self.audit = app, settings, audit
        self.running = 0
        audit.health.add_queue("http", "Uploads under way", lambda: self.running)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        posted = scope["method"] == "POST"
        if refused := self._refusal(scope, Headers(scope=scope), posted):
            status, reason = refused
            asking = (status, scope["path"]) == (401, "/v1/status") and "authorization" not in Headers(scope=scope)
            if status in (401, 403) and not asking:  # the page calls once without a token, to learn if it needs one
                self.audit.caller_refused("HTTP", scope["client"][0], reason)
            self.audit.events.labels(f"http {status}").inc()
            return await JSONResponse({"detail": reason}, status, HINTS.get(status))(scope, receive, send)
        self.running += posted
        try:
            await self.app(scope, receive, send)
        finally:
            self.running -= posted

    def _refusal(self, scope: Scope, headers: Headers, posted: bool) -> tuple[int, str] | None:
        settings = self.settings
        if not settings.admits(scope["client"][0]):
            return 403, "This address is not among the allowed callers."
        token, path = settings.token.get_secret_value() if settings.token else None, scope["path"]
        browser = settings.host.is_loopback or "origin" in headers or path == "/v1/status"
        if refused := refusal(scope, None if path in OPEN else token, check_host=not token and browser):
            return refused
        if not posted:
            return None
        if "transfer-encoding" in headers or "content-length" not in headers:
            return 411, "Send the upload with a Content-Length."
        if int(headers["content-length"]) > settings.max_upload_mib * 2**20:
            return 413, f"The upload is larger than {settings.max_upload_mib:g} MiB. Send one study at a time."
        if self.running >= settings.max_requests:
            return 503, f"The service is busy with {self.running} requests. Try again in a moment."
        return None
