"""Starts the parts that the settings ask for, and stops them in order."""

import logging
import shutil
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import uvicorn
from filelock import FileLock, Timeout
from pynetdicom import _config

from tksg.errors import TksgError
from tksg.outputs.layout import check_installed
from tksg.records import Record
from tksg.reporter import Reporter
from tksg.service.api import make_api
from tksg.service.audit import Audit
from tksg.service.batching import Batcher
from tksg.service.delivery import Delivery
from tksg.service.drafting import Drafting
from tksg.service.guard import Guard
from tksg.service.receiver import Receiver
from tksg.service.settings import Dicom, Http, Pacs, Settings, Watch
from tksg.service.spool import Spool
from tksg.service.watching import Watcher

PAUSE, RETRY_SECONDS, GRACE_SECONDS = 0.1, 10, 30
log = logging.getLogger(__name__)


class StoppedError(Exception):
    """Ends a long run on the watched folder."""


class Service:
    def __init__(self, settings: Settings, stack: ExitStack, stop: threading.Event) -> None:
        self.stack, self.stop, self.crashed = stack, stop, False
        self.failures: dict[str, str] = {}  # by part
        self.delivery: Delivery | None = None
        settings.folder.mkdir(0o700, parents=True, exist_ok=True)
        try:
            stack.enter_context(FileLock(settings.folder / "lock", timeout=0, mode=0o600))
        except Timeout:
            raise TksgError(f"Another service uses {settings.folder}. Stop it, or choose another folder.") from None
        self.scratch = settings.folder / ".tksg-scratch"
        shutil.rmtree(self.scratch, ignore_errors=True)  # uploads that a kill left behind
        self.scratch.mkdir(0o700)
        self.audit = Audit(settings.folder / "audit.jsonl")
        self.reporter = stack.enter_context(Reporter(settings.model, settings.backend))
        self.pipeline = replace(self.reporter.pipeline, ignored=settings.ignore_tags)
        log.info(self.pipeline.engine.backend_note)
        self.batcher = Batcher(self.pipeline)
        self._thread("batcher", self.batcher.run, self.batcher.close)
        self.audit.note("started", model=asdict(self.pipeline.model))
        if settings.dicom and settings.pacs:
            self._receive(settings.dicom, settings.pacs, settings.folder)
        if settings.watch:
            self._watch(settings.watch)
        if settings.http:
            self._answer(settings.http)

    def problems(self) -> list[str]:
        return list(filter(None, [*self.failures.values(), self.delivery.problem if self.delivery else None]))

    def _thread(self, name: str, work: Callable[[], object], end: Callable[[], object]) -> None:
        """A part that dies stops the service, so that its supervisor starts it again."""

        def run() -> None:
            try:
                work()
            except StoppedError:
                pass
            except BaseException:
                log.exception("The %s has failed.", name)
                self.crashed = True
                self.stop.set()

        (thread := threading.Thread(target=run, name=f"tksg-{name}", daemon=True)).start()
        self.stack.callback(thread.join, GRACE_SECONDS)
        self.stack.callback(end)

    def _repeat(self, name: str, step: Callable[[], bool], pause: float = PAUSE) -> None:
        def work() -> None:
            while not self.stop.is_set():
                try:
                    wait = 0 if step() else pause
                    self.failures.pop(name, None)
                except (TksgError, OSError) as error:  # a full disk or a lost share may come back
                    if self.failures.get(name) != str(error):
                        log.error("The %s waits: %s", name, error)
                    self.failures[name], wait = str(error), RETRY_SECONDS
                self.stop.wait(wait)

        self._thread(name, work, self.stop.set)

    def _receive(self, dicom: Dicom, pacs: Pacs, folder: Path) -> None:
        _config.LOG_HANDLER_LEVEL = "none"
        logging.getLogger("pynetdicom").setLevel(logging.CRITICAL)  # it would log each retry, and data sets
        spool = Spool(folder, int(dicom.max_waiting_mib * 2**20), dicom.keep_images)
        self.audit.waiting.labels("dicom").set_function(spool.__len__)
        self.delivery = Delivery(pacs, dicom.ae_title, spool, self.audit)
        with _binding("DICOM", dicom):
            self.stack.enter_context(
                Receiver(dicom, spool, self.scratch, self.pipeline.workers, self.audit).listening()
            )
        self._repeat("drafting", Drafting(spool, self.batcher, self.audit, dicom.still_seconds).step)
        self._repeat("delivery", self.delivery.step)

    def _watch(self, watch: Watch) -> None:
        def observe(records: list[Record]) -> None:
            if self.stop.is_set():
                raise StoppedError
            self.audit.drafted("folder", records)

        if not watch.folder.is_dir():
            raise TksgError(f"The watched folder {watch.folder} does not exist. Make it first.")
        check_installed(watch.formats)
        self.reporter.pipeline = replace(self.pipeline, observe=observe)
        self._repeat("watcher", Watcher(watch, self.reporter, self.pipeline.ignored).step, watch.still_seconds / 4)
        log.info("Watching %s, into %s.", watch.folder, watch.out)

    def _answer(self, http: Http) -> None:
        api = Guard(make_api(self.batcher, self.audit, self.scratch, self.problems), http, self.audit)
        config = uvicorn.Config(
            api,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,  # a caller could name an allowed address in them
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        config.load()
        config.ssl = http.tls.context(True) if http.tls else None
        family = socket.AF_INET6 if http.host.version == 6 else socket.AF_INET
        with _binding("HTTP", http):
            listener = self.stack.enter_context(socket.create_server((str(http.host), http.port), family=family))
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or an answer waits 40 ms for an ACK
        server = uvicorn.Server(config)
        self._thread("API", partial(server.run, [listener]), partial(setattr, server, "should_exit", True))


@contextmanager
def _binding(name: str, listener: Http | Dicom) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TksgError(
            f"Cannot listen for {name} on {listener.host}, port {listener.port}: {error.strerror}. Choose another."
        ) from error
    log.info(
        "Listening for %s on %s, port %s%s.", name, listener.host, listener.port, ", with TLS" * bool(listener.tls)
    )


def serve(settings: Settings, stop: threading.Event) -> None:
    """Until `stop` is set."""
    with ExitStack() as stack:
        service = Service(settings, stack, stop)
        log.info("Ready.")
        while not stop.wait(1):  # Windows delivers no signal during an endless wait
            pass
    if service.crashed:
        raise TksgError("The service has stopped on the failure above. Nothing that it acknowledged is lost.")
