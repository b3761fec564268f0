"""The installed back ends. They are entry points, so that the runtime finds PyTorch's without importing upward."""

from importlib.metadata import entry_points

from tksg.backends import Backend
from tksg.backends.self_test import self_test
from tksg.bundle.manifest import Bundle
from tksg.errors import TksgError

GROUP = "tksg.backends"


def backend_names() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def require_backend(name: str, *others: str) -> None:
    if name not in backend_names():
        raise TksgError(f"{name!r} is not a back end. Choose from {', '.join([*others, *backend_names()])}.")


def load_backend(bundle: Bundle, name: str) -> tuple[Backend, dict[str, float]]:
    """The back end, once it has passed the bundle's self-test, and its errors in that."""
    backend = entry_points(group=GROUP)[name].load()(bundle)
    return backend, self_test(bundle, backend)
