"""The reading page: one document with its style and script inside, for a file, `tksg review` and `tksg serve`."""

import base64
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

import jinja2

from tksg.records import NOTICE

Mode = Literal["file", "review", "service"]
SCRIPTS = ("dom", "api", "list", "viewer", "evidence", "corrections", "study", "service", "main")


def page_parts(
    mode: Mode, listing: Mapping[str, object] | None = None, studies: Iterable[Mapping[str, object]] = ()
) -> Iterator[str]:
    """Only a file holds its `listing` and `studies`. The script stands between them, so the list opens first."""
    loader = jinja2.PackageLoader("tksg.outputs")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    style = loader.get_source(environment, "page.css")[0]
    script = "".join(loader.get_source(environment, f"{name}.js")[0] for name in SCRIPTS)
    policy = (
        f"default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; style-src {_digest(style)}; "
        f"script-src {_digest(script)}; connect-src {'none' if mode == 'file' else 'self'!r}"
    )
    return environment.get_template("page.html").generate(
        mode=mode, notice=NOTICE, policy=policy, style=style, script=script, listing=listing, studies=studies
    )


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
