"""The PACS as a receiver of results: C-STORE, and what its answers mean."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from typing import get_args

from pydicom import dcmread, uid
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from tksg.errors import printable
from tksg.service.delivery import Refusal, UnreachableError
from tksg.service.layout import TRIES
from tksg.service.outbox import Kind, Object, Result
from tksg.service.receiver import VERIFICATION, application
from tksg.service.settings import Pacs

CLASSES: dict[Kind, uid.UID] = {
    "sr": uid.BasicTextSRStorage,
    "overlay": uid.SecondaryCaptureImageStorage,
    "pdf": uid.EncapsulatedPDFStorage,
}
DUPLICATE = 0x0111  # it holds the object already: a UID of ours names one draft


def tries_for(status: int) -> int | None:
    """PS3.4 B.2.3 and PS3.7 annex C. What blames the object is final, and a lack of resources is never."""
    if status >> 8 == 0xA7 or status == 0x0213:
        return None
    return 1 if status >> 8 == 0xA9 or status in (0x0117, 0x0122, 0x0124) else TRIES


class PacsDestination:
    def __init__(self, settings: Pacs, title: str) -> None:
        self.settings, self.title, self.entity = settings, title, application(title)
        self.name = "the PACS"
        self.kinds: Collection[Kind] = get_args(Object)  # those of earlier settings too, if any are waiting
        for sop_class in VERIFICATION, *CLASSES.values():
            self.entity.add_requested_context(sop_class, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
        self.tls = (settings.tls.context(False), settings.host) if settings.tls else None

    @contextmanager
    def connect(self) -> Iterator[Callable[[Result], Refusal | None]]:
        pacs, opened = self.settings, list[evt.Event]()
        where = f"The PACS at {pacs.host}:{pacs.port}"
        try:
            association = self.entity.associate(
                pacs.host,
                pacs.port,
                ae_title=pacs.ae_title,
                tls_args=self.tls,
                evt_handlers=[(evt.EVT_CONN_OPEN, opened.append)],
            )
        except OSError as error:
            raise UnreachableError(f"{where} cannot be found: {error.strerror}. Check pacs.host.") from error
        if association.is_rejected:
            assert association.acceptor.primitive
            raise UnreachableError(
                f"{where} rejects the association: {association.acceptor.primitive.reason_str}. "
                f"We call it {pacs.ae_title}, and ourselves {self.title}."
            )
        if not (association.is_established or association.rejected_contexts):
            raise UnreachableError(
                f"{where} takes the connection, but gives no DICOM answer. Check its port, and whether it wants TLS."
                if opened
                else f"{where} does not answer{', or the TLS handshake fails' if pacs.tls else ''}."
            )
        try:
            yield partial(self._store, association)
        finally:
            association.release()

    def _store(self, association: Association, result: Result) -> Refusal | None:
        sop_class = CLASSES[result.kind]
        if all(context.abstract_syntax != sop_class for context in association.accepted_contexts):
            return Refusal(f"The PACS rejects the presentation context of {sop_class.name}. Enable it there.", 1)
        try:
            answer = association.send_c_store(dcmread(BytesIO(result.content)))
        except RuntimeError as error:  # pynetdicom's, for an association that has ended
            raise UnreachableError("The PACS ends its associations early.") from error
        except ValueError:
            return Refusal("The object cannot be encoded for the PACS.", 1)
        if (status := answer.get("Status")) is None:
            return Refusal("The PACS aborted the association, or gave no answer.", TRIES, broken=True)
        if status == DUPLICATE or code_to_category(status) in ("Success", "Warning"):
            return None
        meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", "a status of its own"))[1]
        comment = f' It says: "{printable(str(answer.ErrorComment))}".' if answer.get("ErrorComment") else ""
        return Refusal(f"The PACS answered {status:04X} ({meaning}).{comment}", tries_for(status))
