"""Draft radiology reports from chest X-rays."""

from typing import TYPE_CHECKING

from tksg.errors import TksgError

if TYPE_CHECKING:
    from tksg.reporter import Reporter

__all__ = ["Reporter", "TksgError"]


def __getattr__(name: str) -> "type[Reporter]":
    """Importing the package stays cheap for commands that need no model."""
    if name != "Reporter":
        raise AttributeError(f"module 'tksg' has no attribute {name!r}")
    from tksg.reporter import Reporter

    return Reporter
