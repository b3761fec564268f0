"""`tksg serve`."""

import logging
import signal
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tksg.errors import needs_extra

if TYPE_CHECKING:
    from tksg.service.settings import Settings

Config = Annotated[
    Path | None,
    typer.Option(metavar="TOML", help="The settings.", show_default="HTTP on 127.0.0.1:8420, in ./tksg-service"),
]


def service_settings(config: Path | None) -> "Settings":
    from tksg.service.settings import Http, Settings, read_settings

    return read_settings(config) if config else Settings(folder=Path("tksg-service"), http=Http())


def serve(config: Config = None) -> None:
    """Keep the model warm behind a DICOM receiver, a watched folder and an HTTP API."""
    with needs_extra("serve"):
        from tksg.service import running

    settings = service_settings(config)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("tksg").setLevel(logging.INFO)
    stop = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())  # this thread may hold its lock
    running.serve(settings, stop)
