"""Which back end runs a bundle."""

from dataclasses import dataclass
from importlib.metadata import entry_points

from tksg.backends import Backend
from tksg.bundle import Bundle
from tksg.errors import TksgError
from tksg.selftest import self_test


@dataclass(frozen=True)
class Choice:
    name: str
    backend: Backend
    note: str  # which, and why


def choose_backend(bundle: Bundle, wanted: str) -> Choice:
    """A back end that has passed the bundle's self-test. One that is asked for by name never gives way to another."""
    name = "cpu" if wanted == "auto" else wanted
    known = entry_points(group="tksg.backends")
    if name not in known.names:
        raise TksgError(f"{name!r} is not a back end. Choose from auto, {', '.join(sorted(known.names))}.")
    backend = known[name].load()(bundle)
    self_test(bundle, backend)
    return Choice(name, backend, f"Back end: {name} ({backend.device}).")
