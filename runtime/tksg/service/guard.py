"""What an HTTP request must pass before a byte of its body is read."""

import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from tksg.service.audit import Audit
from tksg.service.settings import Http

HINTS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}


class Guard:
    def __init__(self, app: ASGIApp, settings: Http, audit: Audit) -> None:
        self.app, self.settings, self.audit = app, settings, audit
        self.running = 0
        audit.waiting.labels("http").set_function(lambda: self.running)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        posted = scope["method"] == "POST"
        if refusal := self.refusal(scope, Headers(scope=scope), posted):
            status, reason = refusal
            self.audit.events.labels(f"http {status}").inc()
            return await JSONResponse({"detail": reason}, status, HINTS.get(status))(scope, receive, send)
        self.running += posted
        try:
            await self.app(scope, receive, send)
        finally:
            self.running -= posted

    def refusal(self, scope: Scope, headers: Headers, posted: bool) -> tuple[int, str] | None:
        settings = self.settings
        if not settings.admits(scope["client"][0]):
            return 403, "This address is not among the allowed callers."
        if settings.token and scope["path"] != "/health":
            scheme, _, token = headers.get("authorization", "").partition(" ")
            right = hmac.compare_digest(token.strip().encode("latin-1"), settings.token.get_secret_value().encode())
            if not (right and scheme.lower() == "bearer"):
                return 401, "Send the service's token in the header Authorization: Bearer TOKEN."
        elif not settings.token:  # any page that is open in a browser on an admitted machine could call
            names = ("localhost", str(settings.host))
            renamed = settings.host.is_loopback and urlsplit(f"//{headers.get('host', '')}").hostname not in names
            if renamed or "origin" in headers:
                return 403, "A call from a web page, or under another host name, needs a token in the settings."
        if not posted:
            return None
        if "transfer-encoding" in headers or "content-length" not in headers:
            return 411, "Send the upload with a Content-Length."
        if int(headers["content-length"]) > settings.max_upload_mib * 2**20:
            return 413, f"The upload is larger than {settings.max_upload_mib:g} MiB. Send one study at a time."
        if self.running >= settings.max_requests:
            return 503, f"The service is busy with {self.running} requests. Try again in a moment."
        return None
