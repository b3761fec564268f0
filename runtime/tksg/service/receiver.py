"""The DICOM receiver: C-ECHO, and C-STORE of whatever a study holds. Films and rejection notes go into the spool."""

import socket
import socketserver
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import AE, _config, evt
from pynetdicom.association import Association
from pynetdicom.transport import ThreadedAssociationServer

from tksg.atomic_files import replacing
from tksg.errors import TksgError, printable
from tksg.outputs.dicom import IMPLEMENTATION, implementation_name
from tksg.service.audit import Audit
from tksg.service.layout import digest
from tksg.service.objects import IMAGES, UnfileableError, filing
from tksg.service.settings import Settings
from tksg.service.spool import Spool
from tksg.workers import WorkerLostError, Workers

VERIFICATION = "1.2.840.10008.1.1"
SYNTAXES = (  # the preferred ones first, so that no sender is asked to lose detail
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian),
    *(uid.DeflatedExplicitVRLittleEndian, uid.JPEGLosslessSV1, uid.JPEGLossless, uid.JPEGLSLossless),
    *(uid.JPEG2000Lossless, uid.RLELossless, uid.JPEGLSNearLossless, uid.JPEG2000),
    *(uid.JPEGExtended12Bit, uid.JPEGBaseline8Bit),
)
OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0xA700, 0xC000  # PS3.4 B.2.3
TIMEOUT = 60  # seconds of silence


def application(title: str) -> AE:
    entity = AE(title)
    entity.implementation_class_uid, entity.implementation_version_name = IMPLEMENTATION, implementation_name()
    entity.connection_timeout = entity.acse_timeout = entity.dimse_timeout = entity.network_timeout = TIMEOUT
    entity.maximum_pdu_size = 1 << 17  # DCMTK's largest
    return entity


class Server(ThreadedAssociationServer):
    receiver: "Receiver"

    def server_bind(self) -> None:
        """pynetdicom sets SO_REUSEADDR, with which Windows lets a second service bind the same port."""
        assert self.socket
        if sys.platform == "win32":
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
            self.socket.bind(self.server_address)
        else:
            super().server_bind()

    def get_request(self) -> tuple[Any, Any]:
        """The TLS handshake waits for the association's own thread, or one silent caller would stop all others."""
        assert self.socket
        connection, address = self.socket.accept()
        connection.settimeout(TIMEOUT)
        if self.ssl_context:
            connection = self.ssl_context.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        return connection, address

    def verify_request(self, request: Any, client_address: Any) -> bool:
        if not (admitted := self.receiver.settings.admits(client_address[0])):
            self.receiver.audit.caller_refused("DICOM", client_address[0], "The address is not in dicom.allow.")
        return admitted

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            if self.ssl_context:
                request.do_handshake()
        except OSError:
            self.receiver.audit.caller_refused("DICOM", client_address[0], "The TLS handshake failed.")
            self.shutdown_request(request)
        else:
            super().process_request_thread(request, client_address)


class Receiver:
    def __init__(self, settings: Settings, spool: Spool, scratch: Path, workers: Workers, audit: Audit) -> None:
        assert settings.dicom
        self.settings, self.conventions = settings.dicom, settings.conventions
        self.spool, self.scratch, self.workers, self.audit = spool, scratch, workers, audit
        self._studies: dict[Association, set[str]] = defaultdict(set)
        self._bytes = Counter[Association]()  # of the image that is arriving
        self._others = Counter[Association]()  # the objects that were set aside

    @contextmanager
    def listening(self) -> Iterator[None]:
        settings, entity = self.settings, application(self.settings.ae_title)
        entity.require_called_aet, entity.require_calling_aet = True, settings.callers
        entity.maximum_associations = settings.max_associations
        entity.add_supported_context(VERIFICATION)
        _config.UNRESTRICTED_STORAGE_SERVICE = True  # a sender gives up on a study if one of its classes is rejected
        server = entity.make_server(
            (str(settings.host), settings.port),
            ssl_context=settings.tls.context(True) if settings.tls else None,
            evt_handlers=[
                (evt.EVT_REQUESTED, self.prefer),
                (evt.EVT_REJECTED, self.rejected),
                (evt.EVT_C_STORE, self.store),
                (evt.EVT_DATA_RECV, self.count),
                (evt.EVT_CONN_CLOSE, self.end),
            ],
            server_class=Server,
        )
        assert isinstance(server, Server)
        server.receiver = self
        threading.Thread(target=server.serve_forever, name="tksg-receiver", daemon=True).start()
        try:
            yield
        finally:
            socketserver.BaseServer.shutdown(server)  # pynetdicom's own is for the servers that it started itself
            entity.shutdown()
            server.server_close()

    def prefer(self, event: evt.Event) -> None:
        """An unrestricted receiver takes the first transfer syntax of each context, so ours is put first."""
        assert event.assoc.requestor.primitive
        ranks = {syntax: rank for rank, syntax in enumerate(SYNTAXES)}
        for context in event.assoc.requestor.primitive.presentation_context_definition_list:
            context.transfer_syntax.sort(key=lambda syntax: ranks.get(syntax, len(ranks)))

    def rejected(self, event: evt.Event) -> None:
        request, answer = event.assoc.requestor.primitive, event.assoc.acceptor.primitive
        assert request
        assert answer
        reason = f"{answer.reason_str}: {request.calling_ae_title} called {request.called_ae_title}."
        self.audit.caller_refused("DICOM", event.assoc.requestor.address, printable(reason))

    def count(self, event: evt.Event) -> None:
        self._bytes[event.assoc] += len(event.data)
        if self._bytes[event.assoc] > self.settings.max_image_mib * 2**20:
            self._refuse(event, OUT_OF_RESOURCES, "The image is larger than dicom.max_image_mib.")
            event.assoc.dul.socket.close()  # type: ignore[union-attr]

    def end(self, event: evt.Event) -> None:
        self._bytes.pop(event.assoc, None)
        if others := self._others.pop(event.assoc, 0):
            self.audit.note("not films", caller=event.assoc.requestor.ae_title, objects=others)
        self.spool.leave(self._studies.pop(event.assoc, set()))

    def store(self, event: evt.Event) -> int | Dataset:
        """For a film, success means that it would outlast a power cut."""
        self._bytes.pop(event.assoc, None)
        kind = str(event.request.AffectedSOPClassUID)
        wanted = kind in (*IMAGES, uid.KeyObjectSelectionDocumentStorage)
        if not (wanted or self.settings.keep_images):
            self._others[event.assoc] += 1
            return 0
        try:
            with TemporaryDirectory(dir=self.scratch) as folder:
                with replacing(path := Path(folder, "image.dcm")) as file:
                    file.write(content := event.encoded_dataset())
                arguments = path, kind, digest(content), self.conventions
                place = self.workers.submit(filing, *arguments).result() if wanted else None
                studies = self._studies[event.assoc]
                if not place:
                    self.spool.keep(f"other-{digest(content)}.dcm", path)
                    self._others[event.assoc] += 1
                    return 0
                if not self.spool.add(place.key, place.name, path, place.key not in studies):
                    return self._refuse(event, OUT_OF_RESOURCES, "Busy: too many images are waiting.", place.study)
                studies.add(place.key)
        except OSError as error:
            return self._refuse(event, OUT_OF_RESOURCES, f"The image cannot be stored: {error.strerror}.")
        except UnfileableError as error:
            return self._refuse(event, CANNOT_UNDERSTAND, error.reason, error.study)
        except TksgError as error:
            return self._refuse(event, CANNOT_UNDERSTAND, str(error))
        except WorkerLostError as error:
            return self._refuse(event, CANNOT_UNDERSTAND, f"The reader {error} on the header.")
        self.audit.events.labels("received").inc()
        return 0

    def _refuse(self, event: evt.Event, code: int, reason: str, study: str = "") -> Dataset:
        caller, study = event.assoc.requestor, printable(study[:64])
        what = f"An image{f' of study {study}' if study else ''} from {caller.ae_title} was refused"
        self.audit.failed("image refused", what, reason, caller=caller.ae_title, address=caller.address, study=study)
        status = Dataset()
        status.Status, status.ErrorComment = code, reason[:64]
        return status
