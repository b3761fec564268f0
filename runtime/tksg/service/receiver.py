"""The DICOM receiver: C-ECHO, and C-STORE of radiographs into the spool."""

import socketserver
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.transport import ThreadedAssociationServer

from tksg.atomic_files import replacing
from tksg.errors import TksgError
from tksg.inputs.files import read_source
from tksg.inputs.identity import read_identity
from tksg.outputs.dicom import IMPLEMENTATION, implementation_name
from tksg.service.audit import Audit
from tksg.service.settings import Dicom
from tksg.service.spool import Spool, digest
from tksg.workers import WorkerLostError, Workers

VERIFICATION = "1.2.840.10008.1.1"
IMAGES = (
    uid.ComputedRadiographyImageStorage,
    uid.DigitalXRayImageStorageForPresentation,
    uid.DigitalXRayImageStorageForProcessing,
    uid.SecondaryCaptureImageStorage,
)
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


def filing(path: str) -> tuple[str, str]:
    """In a reader process: the keys of an image's study and instance. Raises if no SR could be filed with it."""
    source = read_source(path)
    if obstacle := read_identity([source]).obstacle:
        raise TksgError(source.problem.reason if source.problem and not source.tags.study_uid else obstacle)
    tags = source.tags
    return digest((tags.study_uid, tags.patient_id, tags.name_digest)), digest(tags.instance_uid)


class Server(ThreadedAssociationServer):
    settings: Dicom

    def get_request(self) -> tuple[Any, Any]:
        """The TLS handshake waits for the association's own thread, or one silent caller would stop all others."""
        assert self.socket
        connection, address = self.socket.accept()
        connection.settimeout(TIMEOUT)
        if self.ssl_context:
            connection = self.ssl_context.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        return connection, address

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self.settings.admits(client_address[0])

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            if self.ssl_context:
                request.do_handshake()
        except OSError:
            self.shutdown_request(request)
        else:
            super().process_request_thread(request, client_address)


class Receiver:
    def __init__(self, settings: Dicom, spool: Spool, scratch: Path, workers: Workers, audit: Audit) -> None:
        self.settings, self.spool, self.scratch, self.workers, self.audit = settings, spool, scratch, workers, audit
        self._studies: dict[Association, set[str]] = defaultdict(set)
        self._bytes = Counter[Association]()  # of the image that is arriving

    @contextmanager
    def listening(self) -> Iterator[None]:
        settings, entity = self.settings, application(self.settings.ae_title)
        entity.require_called_aet, entity.require_calling_aet = True, settings.callers
        entity.maximum_associations = settings.max_associations
        entity.add_supported_context(VERIFICATION)
        for kind in IMAGES:
            entity.add_supported_context(kind, SYNTAXES)
        server = entity.make_server(
            (str(settings.host), settings.port),
            ssl_context=settings.tls.context(True) if settings.tls else None,
            evt_handlers=[
                (evt.EVT_C_STORE, self.store),
                (evt.EVT_DATA_RECV, self.count),
                (evt.EVT_CONN_CLOSE, self.end),
            ],
            server_class=Server,
        )
        assert isinstance(server, Server)
        server.settings = settings
        threading.Thread(target=server.serve_forever, name="tksg-receiver", daemon=True).start()
        try:
            yield
        finally:
            socketserver.BaseServer.shutdown(server)  # pynetdicom's own is for the servers that it started itself
            entity.shutdown()
            server.server_close()

    def count(self, event: evt.Event) -> None:
        self._bytes[event.assoc] += len(event.data)
        if self._bytes[event.assoc] > self.settings.max_image_mib * 2**20:
            self._refuse(event, OUT_OF_RESOURCES, "The image is larger than dicom.max_image_mib.")
            event.assoc.dul.socket.close()  # type: ignore[union-attr]

    def end(self, event: evt.Event) -> None:
        self._bytes.pop(event.assoc, None)
        self.spool.leave(self._studies.pop(event.assoc, set()))

    def store(self, event: evt.Event) -> int | Dataset:
        """Success means that the image would outlast a power cut."""
        self._bytes.pop(event.assoc, None)
        try:
            with TemporaryDirectory(dir=self.scratch) as folder:
                with replacing(path := Path(folder, "image.dcm")) as file:
                    file.write(content := event.encoded_dataset())
                key, instance = self.workers.submit(filing, str(path)).result()
                studies = self._studies[event.assoc]
                if not self.spool.add(key, f"{instance}-{digest(content)}.dcm", path, key not in studies):
                    return self._refuse(event, OUT_OF_RESOURCES, "Busy: too many images are waiting.")
                studies.add(key)
        except OSError as error:
            return self._refuse(event, OUT_OF_RESOURCES, f"The image cannot be stored: {error.strerror}.")
        except (TksgError, WorkerLostError) as error:
            return self._refuse(event, CANNOT_UNDERSTAND, str(error))
        self.audit.events.labels("received").inc()
        return 0

    def _refuse(self, event: evt.Event, code: int, reason: str) -> Dataset:
        caller = event.assoc.requestor
        self.audit.note("image refused", caller=caller.ae_title, address=caller.address, reason=reason)
        status = Dataset()
        status.Status, status.ErrorComment = code, reason[:64]
        return status
