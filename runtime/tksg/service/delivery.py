"""Sends the SRs to the PACS, for as long as it takes."""

import logging
import time
from io import BytesIO

from pydicom import dcmread, uid
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from tksg.records import Record
from tksg.service.audit import Audit
from tksg.service.receiver import application
from tksg.service.settings import Pacs
from tksg.service.spool import Spool

log = logging.getLogger(__name__)


class Delivery:
    def __init__(self, pacs: Pacs, title: str, spool: Spool, audit: Audit) -> None:
        self.pacs, self.spool, self.audit, self.entity = pacs, spool, audit, application(title)
        self.entity.add_requested_context(
            uid.BasicTextSRStorage, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
        )
        self.tls = (pacs.tls.context(False), pacs.host) if pacs.tls else None
        self.problem: str | None = None
        self._next = 0.0  # when to call a PACS that did not answer

    def step(self) -> bool:
        if time.monotonic() < self._next or not (keys := self.spool.due()):
            return False
        pacs = self.pacs
        try:
            association = self.entity.associate(pacs.host, pacs.port, ae_title=pacs.ae_title, tls_args=self.tls)
            try:
                for key in keys:
                    self._deliver(association, key)
            finally:
                association.release()
        except (OSError, RuntimeError):  # pynetdicom's, for an association that is not established
            self._next = time.monotonic() + pacs.retry_seconds
            self._failed(f"The PACS at {pacs.host}:{pacs.port} does not answer, or takes no Basic Text SR from us.")
        return True

    def _deliver(self, association: Association, key: str) -> None:
        entry = self.spool.entry(key)
        for report in entry.unsent:
            if (code := association.send_c_store(dcmread(BytesIO(report))).get("Status")) is None:
                raise ConnectionError
            if code_to_category(code) not in ("Success", "Warning"):
                self.spool.unsent[key] = time.monotonic() + self.pacs.retry_seconds
                return self._failed(f"The PACS refused an SR with status {code:04X}.")
        for record in map(Record.from_json, entry.records if entry.unsent else ()):
            self.audit.note("delivered", study=record.study, draft=record.revision, pacs=self.pacs.ae_title)
            self.problem = None
        return self.spool.delivered(key, entry)

    def _failed(self, problem: str) -> None:
        self.audit.events.labels("delivery failed").inc()
        if problem != self.problem:
            log.warning("%s Trying again every %g s.", problem, self.pacs.retry_seconds)
        self.problem = problem
