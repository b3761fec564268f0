"""Whether a chain's location has the sides that the MeSH codes give: python -m tksg_bench.chain IU_XRAY_FOLDER"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from tksg.datasets.loading import read_dataset
from tksg.evaluation.bootstrap import draw_weights, estimate, mean
from tksg.evaluation.layout import cell
from tksg.language.comt.chain import segment
from tksg.language.labeler import Labeler
from tksg.tables import read_table

# Apart from the labeler's vocabulary, so that a fault there cannot excuse itself.
BOTH = r"bilat|both\b|bibas|biapical|bihilar"
PLURALS = r"bases|apices|(?:hemi)?diaphragms"
NAMED = {side: rf"\b(?:{side}|{BOTH})" for side in ("left", "right")}
IMPLIED = {"left": rf"{NAMED['left']}|\b(?:levo|{PLURALS})", "right": rf"{NAMED['right']}|\b(?:dextro|{PLURALS})"}


def sides(text: str, patterns: dict[str, str] = NAMED) -> set[str]:
    return {side for side, pattern in patterns.items() if re.search(pattern, text, re.I)}


@dataclass(frozen=True)
class Sided:
    coded: set[str]
    written: set[str]
    named: set[str]  # written as left, right or bilateral, and not as "dextroscoliosis" or "the bases"
    chained: set[str]

    def checks(self) -> dict[str, bool]:
        return {
            "has the codes' sides, and none that the report lacks": self.coded <= self.chained <= self.written,
            "the same, counting only sides that the report names": self.coded <= self.chained <= self.named,
            "has the codes' sides": self.coded <= self.chained,
            "has no side that the report lacks": self.chained <= self.written,
            "has exactly the codes' sides": self.coded == self.chained,
            "(the report itself has the codes' sides)": self.coded <= self.written,
        }


def sided_studies(folder: Path, splits: set[str]) -> Iterator[Sided]:
    """The codes were given from findings plus impression, so the chain is made from both."""
    labeler, wanted = Labeler(), {study.id for study in read_dataset(folder) if study.split in splits}
    for row in read_table(folder / "sections.csv", ["id", "mesh", "findings", "impression"]):
        if row["id"] in wanted and (coded := sides(row["mesh"])):
            report = f"{row['findings']}\n\n{row['impression']}"
            yield Sided(
                coded, sides(report, IMPLIED), sides(report), sides(segment(labeler.sentences(report)).location)
            )


def main(
    folder: Annotated[Path, typer.Argument(help="Holds annotation.json and sections.csv.")],
    train: Annotated[bool, typer.Option(help="Score the train split, as when changing the segmenter.")] = False,
) -> None:
    checks = [study.checks() for study in sided_studies(folder, {"train"} if train else {"val", "test"})]
    weights = draw_weights([str(at) for at in range(len(checks))], 1000)
    print(f"Of {len(checks)} studies whose codes give a side, the share in which the chain's location")
    for name in checks[0]:
        share = cell(estimate(mean(weights, np.array([study[name] for study in checks], float))))
        print(f"{name:56}{share.value} ({share.interval})")


if __name__ == "__main__":
    typer.run(main)
