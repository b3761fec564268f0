"""`tksg serve`."""

import logging
import signal
import threading
from pathlib import Path
from typing import Annotated

import typer

from tksg.errors import needs_extra


def serve(
    config: Annotated[
        Path | None,
        typer.Option(metavar="TOML", help="The settings.", show_default="HTTP on 127.0.0.1:8420, in ./tksg-service"),
    ] = None,
) -> None:
    """Keep the model warm behind a DICOM receiver, a watched folder and an HTTP API."""
    with needs_extra("serve"):
        from tksg.service import running
        from tksg.service.settings import Http, Settings, read_settings

    settings = read_settings(config) if config else Settings(folder=Path("tksg-service"), http=Http())
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("tksg").setLevel(logging.INFO)
    stop = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())  # this thread may hold its lock
    running.serve(settings, stop)
