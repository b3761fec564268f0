"""The findings. findings.toml describes them, and a bundle stores the rows that its model was trained with."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Region = Literal["lungs", "pleura", "heart", "mediastinum", "bones", "lines and tubes"]
NO_FINDING = "No Finding"


@dataclass(frozen=True)
class Definition:
    """One row of the table. No Finding has no region and no wording."""

    parent: str | None = None  # the wider finding: to rule that out would rule this out too
    region: Region | None = None
    noun: str = ""  # its name within a sentence. A side and a zone go before it
    plural: str = ""  # the noun after "bilateral", if that differs
    present: str = ""  # the plain sentence that states it, if not "There is <noun>."
    possible: str = ""  # the one that hedges it, if not "Possible <noun>."
    absent: str = ""  # the one that rules it out, if not "No <noun>."
    synonyms: list[str] = field(default_factory=list)  # other words that a draft may use for it: none claims more
    urgency: float = 0  # from 0 to 1
    focal: bool = False  # it may stay open while its parent is ruled out
    disease: bool = True  # whether it makes a study abnormal
    signs: list[str] = field(default_factory=list)  # it is not ruled out while one of these is named
    snomed: str | None = None
    mesh: list[str] = field(default_factory=list)  # Open-i's codes for it, in lower case
    nih: list[str] = field(default_factory=list)  # ChestX-ray14's labels

    @property
    def sided(self) -> bool:
        return self.region in ("lungs", "pleura")

    @property
    def zoned(self) -> bool:
        """A zone is a part of a lung. Nobody speaks of a lower zone effusion."""
        return self.region == "lungs"


Table = Mapping[str, Definition]


def children(table: Table, parent: str) -> list[str]:
    return [name for name, row in table.items() if row.parent == parent]


_ROWS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
TABLE = {name: Definition(**row) for name, row in _ROWS.items()}
FINDINGS = tuple(TABLE)
CHEXPERT = FINDINGS[:14]  # the papers' scores are on these, and so is a bundle of format 1
KINDS = {name: kinds for name in TABLE if (kinds := children(TABLE, name))}

# The findings with enough positives in the IU X-Ray test split to be measured.
FOUR_FINDINGS = ("Cardiomegaly", "Lung Opacity", "Atelectasis", "Pleural Effusion")
