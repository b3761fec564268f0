"""What `tksg review` and the service share: who may call, and how the page and its data are sent."""

import hmac
import json
import socket
from ipaddress import ip_address
from typing import NamedTuple

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Scope

from tksg.outputs.page import Mode, page_parts

# Patient data stays out of the browser's cache on disk, and out of other sites' frames and tags.
PRIVATE = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Refusal(NamedTuple):
    status: int
    reason: str


def refusal(scope: Scope, token: str | None, *, check_host: bool) -> Refusal | None:
    """Any site that is open in a browser can call a port on this machine, also under a name of its own."""
    headers = Headers(scope=scope)
    host = headers.get("host", "").lower()
    if check_host and not _names_this_machine(host):
        return Refusal(403, "This host name is not the machine's own. Call it by its address, or as localhost.")
    if headers.get("origin", "").lower() not in ("", f"http://{host}", f"https://{host}"):
        return Refusal(403, "A call from another site's web page is refused.")
    if token:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if not (hmac.compare_digest(given.strip().encode("latin-1"), token.encode()) and scheme.lower() == "bearer"):
            return Refusal(401, "Send the token in the header Authorization: Bearer TOKEN.")
    return None


def _names_this_machine(host: str) -> bool:
    """Another site can point its own name at this machine, but cannot be served under an address or under ours."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        ip_address(name)
    except ValueError:
        return name in ("localhost", socket.gethostname().lower())
    return True


def page_response(mode: Mode) -> Response:
    """The page holds no data, so it needs no token. It asks for one when its first call is refused."""
    return Response("".join(page_parts(mode)), media_type="text/html", headers=PRIVATE)


def json_response(content: object, status: int = 200) -> Response:
    """In ASCII, since a file's name may hold bytes that are no text."""
    return Response(json.dumps(content, separators=(",", ":")), status, PRIVATE, "application/json")
