"""An HL7 receiver, over the minimal lower layer protocol, with acknowledgements."""

import re
import socket
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from tksg.errors import printable
from tksg.service.delivery import Refusal, UnreachableError
from tksg.service.layout import TRIES
from tksg.service.outbox import Kind, Result
from tksg.service.receiver import TIMEOUT
from tksg.service.settings import Hl7

START, END = b"\x0b", b"\x1c\r"
MAX_ANSWER = 1 << 16  # bytes


class MllpDestination:
    """Each message has a connection of its own, since many receivers close it after their answer."""

    def __init__(self, settings: Hl7) -> None:
        self.settings, self.name = settings, "the HL7 receiver"
        self.kinds: Collection[Kind] = ["hl7"]
        self.tls = settings.tls.context(False) if settings.tls else None

    @contextmanager
    def connect(self) -> Iterator[Callable[[Result], Refusal | None]]:
        with ExitStack() as stack:
            yield partial(self._send, [stack.enter_context(self._open())])

    def _open(self) -> socket.socket:
        host, port = self.settings.host, self.settings.port
        try:
            connection = socket.create_connection((host, port), TIMEOUT)
            return self.tls.wrap_socket(connection, server_hostname=host) if self.tls else connection
        except OSError as error:
            cause = error.strerror or "timed out"
            raise UnreachableError(f"The HL7 receiver at {host}:{port} does not answer: {cause}.") from error

    def _send(self, unused: list[socket.socket], result: Result) -> Refusal | None:
        answer, silence = b"", Refusal("The HL7 receiver gave no acknowledgement.", TRIES)
        with unused.pop() if unused else self._open() as connection:
            try:
                connection.sendall(START + result.content + END)
                while END not in answer and len(answer) < MAX_ANSWER and (more := connection.recv(4096)):
                    answer += more
            except OSError:
                return replace(silence, broken=True)
        return judge(answer.decode(errors="replace"), result.draft) if END in answer else silence


def judge(answer: str, message_id: str) -> Refusal | None:
    """Table 0008. AE and CR blame the message, and are final. AR and CE may pass."""
    segments = [segment.split("|") for segment in re.split(r"[\r\n\x0b\x1c]+", answer)]
    _, code, answered, comment = next(([*s, "", "", ""][:4] for s in segments if s[0] == "MSA"), [""] * 4)
    if answered != message_id:
        return Refusal("The HL7 receiver's answer does not acknowledge this message.", TRIES)
    if code in ("AA", "CA"):
        return None
    said = " ".join(filter(None, [comment, *(field for s in segments if s[0] == "ERR" for field in s[1:])]))
    reason = f"The HL7 receiver answered {code[:2]}." + (f' It says: "{said[:200]}".' if said else "")
    return Refusal(printable(reason), 1 if code in ("AE", "CR") else TRIES)
