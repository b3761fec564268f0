"""The names in an output folder."""

from typing import Literal

Format = Literal["jsonl", "csv", "txt", "html"]

REPORTS = "reports.jsonl"
SKIPPED = "skipped.jsonl"
STATE = ".tksg"  # the folder's version, its lock and the worklist's pictures
FORMATS: dict[Format, str] = {"jsonl": REPORTS, "csv": "reports.csv", "txt": "text", "html": "worklist.html"}
DEFAULT_FORMATS: tuple[Format, ...] = ("html",)

_NAMES = (SKIPPED, STATE, *FORMATS.values())
OWN_NAMES = frozenset((*_NAMES, *(f".{name}.partial" for name in _NAMES)))
