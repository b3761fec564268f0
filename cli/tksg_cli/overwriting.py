"""No command's output takes the place of a file of the user's."""

import re
from itertools import combinations
from pathlib import Path

from tksg.errors import TksgError


def require_distinct(*paths: Path | None) -> None:
    """Of a command's inputs and outputs. Links and letter case can give one file two names."""
    for one, other in combinations(filter(None, paths), 2):
        if one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve():
            raise TksgError(f"{other} is named twice, and would be overwritten. Give each output a new name.")


def require_replaceable(out: Path | None, beginning: str) -> None:
    """A file may be replaced only by the command that wrote it, all of whose files match `beginning`."""
    if not out:
        return
    if not out.parent.is_dir():
        raise TksgError(f"The folder {out.parent} does not exist. Make it, or choose another place for {out.name}.")
    if out.exists() and out.stat().st_size:
        with out.open(encoding="utf-8-sig", errors="replace") as file:
            if not re.match(beginning, file.read(4096)):
                raise TksgError(
                    f"{out} exists and would be overwritten, but it is no earlier output of this kind. "
                    "Choose another name, or remove it."
                )
