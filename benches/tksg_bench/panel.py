"""The starter against a panel of radiologists, and against their boxes: python -m tksg_bench.panel DATA

The starter is calibrated on these very films. So its calibration is done again, as `tksg_bench.starter` does it, for
each fifth of the patients from the other four.
"""

from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer

from tksg.bundle.manifest import Bundle
from tksg.datasets.loading import read_dataset
from tksg.datasets.places import read_boxes
from tksg.drafting.drafter import Drafter
from tksg.drafting.priority import priority
from tksg.evaluation.clinical import auroc
from tksg.evaluation.drafting import draft_all
from tksg.findings import FINDINGS, TABLE
from tksg.tables import read_table
from tksg_bench.card import describe, f1, share, tables
from tksg_bench.starter import write_iu_xray, write_nih
from tksg_calibration.calibrate import held_out, observe
from tksg_calibration.operating_points import MISSED, Sample, cross_fitted, decided, fit_thresholds

SIX = "Cardiomegaly", "Pleural Effusion", "Atelectasis", "Pneumothorax", "Consolidation", "Lung Lesion"
READERS = "4343880271", "4343882583"  # the two who are not in the majority


def references(folder: Path) -> dict[str, str]:
    def named(row: dict[str, str]) -> list[bool]:
        return [any(row[code] == "YES" for code in TABLE[name].nih) for name in SIX]

    majority = {row["image id"]: named(row) for row in read_table(folder / "radiologists.csv", ["image id"])}
    readings = read_table(folder / "readers.csv", ["image id", "reader id"])
    answers = {"naming everything": dict.fromkeys(majority, [True] * len(SIX))}
    for number, reader in enumerate(READERS, 1):
        answers[f"radiologist {number}"] = {
            row["image id"]: named(row) for row in readings if row["reader id"] == reader
        }
    found = {}
    for name, own in answers.items():
        said, truth = np.array(list(own.values())).T, np.array([majority[image] for image in own]).T
        found[f"Mean F1 of {name}"] = f"{np.mean(list(map(f1, said, truth))):.3f}"
    return found


def boxes(drafter: Drafter, folder: Path) -> dict[str, str]:
    drawn, hits = read_boxes(folder), []
    studies = [study for study in read_dataset(folder, need_reports=False) if study.id in drawn]
    for study, draft in zip(studies, draft_all(drafter, studies), strict=True):
        theirs = defaultdict(list)
        for place in drawn[study.id]:
            theirs[place.finding].append(np.reshape(place.box or (), (2, 2)))
        for name in theirs.keys() - {"Cardiomegaly"}:
            if draft.findings and (ours := draft.findings[name].boxes):
                centre = np.reshape(ours[0], (2, 2)).mean(0)
                hits.append(any(((low <= centre) & (centre <= high)).all() for low, high in theirs[name]))
    return {"A named finding's first box is centred in the radiologist's, cardiomegaly aside": share(hits)}


def main(data: Path, model: Path | None = None) -> None:
    bundle, panel, data = Bundle.open(model), data / "nih-eval", data.resolve()
    drafter, table = Drafter(bundle, "cpu"), bundle.manifest.findings

    def sample(path: Path, labels: Path | None = None, split: str | None = None) -> Sample:
        return observe(drafter, held_out(bundle, path, labels, split, typer.echo), lambda *_: None).samples[1]

    with TemporaryDirectory() as scratch:
        iu_xray = write_iu_xray(data / "iu-xray", Path(scratch, "iu-xray"))
        others = [sample(iu_xray), *(sample(write_nih(data / n, Path(scratch, n))) for n in ("nih", "nih-small"))]
    own = sample(panel, panel / "radiologists.csv", "all")
    each = cross_fitted(table, own, others, MISSED, fit_thresholds(table, others[0], others[1:]))
    found = decided(table, own, each)
    cleared = [fitted.clears(findings, group) for fitted, findings, group in zip(each, found, own.groups, strict=True)]
    rows, whole = describe(found, cleared, own.truth, SIX)
    ranked = auroc(own.truth[:, FINDINGS.index("Pneumothorax")], [priority(findings, table) for findings in found])
    whole = {"Reported": str(len(found))} | whole | {"AUROC of `priority` for pneumothorax": f"{ranked:.3f}"}
    typer.echo(tables("Against the panel", rows, whole | references(panel) | boxes(drafter, panel)))


if __name__ == "__main__":
    typer.run(main)
