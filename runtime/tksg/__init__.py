"""Draft radiology reports from chest X-rays."""

import os
import sys
from typing import TYPE_CHECKING

from tksg.errors import TksgError

if TYPE_CHECKING:
    from tksg.reporter import Reporter

if sys.platform == "win32":  # msvc-runtime puts the C++ runtime that ONNX Runtime needs here
    os.add_dll_directory(sys.prefix)

__all__ = ["Reporter", "TksgError"]


def __getattr__(name: str) -> "type[Reporter]":
    """Importing the package stays cheap for commands that need no model."""
    if name != "Reporter":
        raise AttributeError(f"module 'tksg' has no attribute {name!r}")
    from tksg.reporter import Reporter

    return Reporter
