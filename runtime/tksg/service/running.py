"""Starts the parts that the settings ask for, and stops them in order."""

import logging
import shutil
import socket
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import partial

import uvicorn
from filelock import FileLock, Timeout
from pynetdicom import _config

from tksg.atomic_files import PRIVATE_FOLDER
from tksg.errors import TksgError
from tksg.outputs.layout import check_installed
from tksg.records import Record
from tksg.reporter import Reporter
from tksg.service.api import make_api
from tksg.service.audit import Audit
from tksg.service.batching import Batcher
from tksg.service.crashes import CrashGuard
from tksg.service.delivery import Delivery, Destination
from tksg.service.drafting import Drafting
from tksg.service.guard import Guard
from tksg.service.health import Health, log_crash, traceback_of
from tksg.service.layout import AUDIT_LOG, FOLDERS
from tksg.service.mllp import MllpDestination
from tksg.service.outbox import Outbox
from tksg.service.pacs import PacsDestination
from tksg.service.queues import set_aside_paths
from tksg.service.receiver import Receiver
from tksg.service.retention import delete_old
from tksg.service.settings import COLLECTED, Dicom, Http, Remote, Settings, Watch
from tksg.service.spool import Spool
from tksg.service.watching import FolderGoneError, Watcher

PAUSE, RETRY_SECONDS, GRACE_SECONDS, RETENTION_SECONDS = 0.1, 10, 30, 3600
LEAST_FREE = 32 << 20  # bytes: room for a film
log = logging.getLogger(__name__)


class StoppedError(Exception):
    """Ends a long run on the watched folder."""


class Service:
    def __init__(self, settings: Settings, stack: ExitStack, stop: threading.Event) -> None:
        self.settings, self.stack, self.stop, self.crashed = settings, stack, stop, False
        settings.folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
        try:
            stack.enter_context(FileLock(settings.folder / "lock", timeout=0, mode=0o600))
        except Timeout:
            raise TksgError(f"Another service uses {settings.folder}. Stop it, or choose another folder.") from None
        self.scratch = settings.folder / ".tksg-scratch"
        shutil.rmtree(self.scratch, ignore_errors=True)  # uploads that a kill left behind
        for path in self.scratch, *(settings.folder / name for name in FOLDERS):
            path.mkdir(PRIVATE_FOLDER, exist_ok=True)
        self.health = Health()
        self.health.checks += [self._set_aside, self._disk]
        self.health.add_queue("set aside", "Set aside", lambda: len(set_aside_paths(settings.folder)))
        self.audit = Audit(settings.folder / AUDIT_LOG, self.health)
        check_installed([*settings.kinds, *settings.watched_formats])
        self.reporter = stack.enter_context(Reporter(settings.model, settings.backend, style=settings.style))
        loaded = self.reporter.pipeline
        guarded = CrashGuard(loaded.drafter, settings.folder, loaded.model.hash, self._crash)
        self.pipeline = replace(loaded, drafter=guarded, ignored=settings.ignore_tags)
        log.info(guarded.backend_note)
        self.batcher = Batcher(self.pipeline)
        self.health.add_queue("model", "Studies waiting for the model", self.batcher.__len__)
        self._thread("batcher", self.batcher.run, self.batcher.close)
        self.audit.note("started", model=asdict(self.pipeline.model), silent=settings.silent)
        if settings.silent:
            log.info("Silent mode: drafts are kept for `tksg audit`, and nothing is sent.")
        if settings.dicom:
            self._receive(settings.dicom)
        if settings.watch:
            self._watch(settings.watch)
        if settings.http:
            self._answer(settings.http)
        if settings.retention:
            self._repeat(
                "Retention", partial(delete_old, settings.folder, settings.retention, self.audit), RETENTION_SECONDS
            )

    def _set_aside(self) -> str | None:
        count = len(set_aside_paths(self.settings.folder))
        return f"Results or studies are set aside: {count}. See `tksg queue list`." if count else None

    def _disk(self) -> str | None:
        try:
            full = shutil.disk_usage(self.settings.folder).free < LEAST_FREE
        except OSError as error:
            return f"The service's folder cannot be read: {error.strerror}."
        return "The disk of the service's folder is full." if full else None

    def _crash(self) -> None:
        self.crashed = True
        self.stop.set()

    def _thread(self, name: str, work: Callable[[], object], end: Callable[[], object]) -> None:
        """A part that dies stops the service, so that its supervisor starts it again."""

        def run() -> None:
            try:
                work()
            except BaseException as error:
                log_crash(name, error)
                self._crash()

        (thread := threading.Thread(target=run, name=f"tksg-{name}", daemon=True)).start()
        self.stack.callback(thread.join, GRACE_SECONDS)
        self.stack.callback(end)

    def _repeat(self, name: str, step: Callable[[], bool], pause: float = PAUSE, retry: float = RETRY_SECONDS) -> None:
        """`step` says whether there is more to do at once. A full disk or a lost share may come back."""

        def work() -> None:
            while not self.stop.is_set():
                try:
                    wait = 0 if step() else pause
                    self.health.report(name, None)
                except FolderGoneError as error:
                    self.health.report(name, str(error))
                    wait = retry
                except (TksgError, OSError) as error:  # its text may name a study, so it is no reason
                    cause = getattr(error, "strerror", None) or getattr(error.__cause__, "strerror", None)
                    self.health.report(name, f"{name} is held up: {cause or 'the log says why'}.", str(error))
                    wait = retry
                except StoppedError:
                    return
                except Exception as error:  # the other parts go on
                    self.health.report(name, f"{name} fails with {type(error).__name__}.", traceback_of(error))
                    wait = retry
                self.stop.wait(wait)

        self._thread(name, work, self.stop.set)

    def _receive(self, dicom: Dicom) -> None:
        settings = self.settings
        _config.LOG_HANDLER_LEVEL = "none"
        for library in "pynetdicom", "pydicom":  # they would log each retry, and quote data sets
            logging.getLogger(library).setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", module="pydicom")
        spool = Spool(settings.folder, int(dicom.max_waiting_mib * 2**20), dicom.keep_images)
        self.health.add_queue("dicom", "Received studies, not yet drafted", spool.__len__)
        self.health.checks.append(
            lambda: "Images are refused: dicom.max_waiting_mib is reached." if spool.full else None
        )
        with _binding("DICOM", dicom):
            self.stack.enter_context(
                Receiver(settings, spool, self.scratch, self.pipeline.workers, self.audit).listening()
            )
        drafting = Drafting(settings, spool, self.batcher, self.audit)
        self._repeat("Drafting", drafting.step, retry=min(RETRY_SECONDS, 4 * dicom.still_seconds))
        if settings.pacs and not settings.silent:
            pacs = PacsDestination(settings.pacs, dicom.ae_title)
            self._deliver("pacs", pacs, settings.pacs, settings.pacs.ae_title)
        if settings.hl7 and not settings.silent:
            self._deliver("hl7", MllpDestination(settings.hl7), settings.hl7, settings.hl7.host)

    def _deliver(self, name: str, destination: Destination, remote: Remote, receiver: str) -> None:
        outbox = Outbox(self.settings.folder)
        delivery = Delivery(destination, remote.retry_seconds, outbox, self.audit, {name: receiver})
        self.health.add_queue(name, f"Results waiting for {destination.name}", lambda: len(delivery.waiting()))
        self._repeat(f"The outbox for {destination.name}", delivery.step)

    def _watch(self, watch: Watch) -> None:
        def observe(records: list[Record]) -> None:
            if self.stop.is_set():
                raise StoppedError
            self.audit.drafted("folder", records)

        if not watch.folder.is_dir():
            raise TksgError(f"The watched folder {watch.folder} does not exist. Make it first.")
        if self.settings.silent and (found := [name for name in COLLECTED if (watch.out / name).exists()]):
            raise TksgError(
                f"Silent mode: {watch.out} holds {found[0]}/, which others may collect. Choose another watch.out."
            )
        self.reporter.pipeline = replace(self.pipeline, observe=observe)
        watcher = Watcher(self.settings, self.reporter)
        self.health.add_queue("folder", "Files in the watched folder, not yet read", watcher.__len__)
        self._repeat("The watched folder", watcher.step, watch.still_seconds / 4, watch.still_seconds)
        log.info("Watching %s, into %s.", watch.folder, watch.out)

    def _answer(self, http: Http) -> None:
        api = Guard(make_api(self.settings, self.batcher, self.audit, self.scratch), http, self.audit)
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
        logging.getLogger("uvicorn").setLevel(logging.CRITICAL)  # it would repeat a failure, with the error's own text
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
            service.audit.flush()
    if service.crashed:
        raise TksgError("The service has stopped on the failure above. Nothing that it acknowledged is lost.")
