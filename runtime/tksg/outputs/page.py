"""The reading page: one document with its style and script inside, for a file, `tksg review` and `tksg serve`."""

import base64
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal

import jinja2

from tksg.records import NOTICE

Mode = Literal["file", "review", "service"]
TEMPLATES = Path(__file__).with_name("templates")
SCRIPTS = ("dom", "api", "list", "viewer", "evidence", "corrections", "study", "service", "main")


def page_parts(
    mode: Mode, listing: Mapping[str, object] | None = None, studies: Iterable[Mapping[str, object]] = ()
) -> Iterator[str]:
    """Only a file holds its `listing` and `studies`. The script stands between them, so the list opens first."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    style, script = _source("page.css"), "".join(_source(f"{name}.js") for name in SCRIPTS)
    policy = (
        f"default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; style-src {_digest(style)}; "
        f"script-src {_digest(script)}; connect-src {'none' if mode == 'file' else 'self'!r}"
    )
    return environment.get_template("page.html").generate(
        mode=mode, notice=NOTICE, policy=policy, style=style, script=script, listing=listing, studies=studies
    )


def _source(name: str) -> str:
    """With plain line ends, also in a checkout on Windows: a browser takes the policy's digests of those."""
    return (TEMPLATES / name).read_text("utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
