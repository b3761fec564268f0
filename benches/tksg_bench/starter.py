"""Trains the starter model anew: python -m tksg_bench.starter DATA WORK. A run that was stopped resumes."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import typer

from tksg.datasets.labels import read_codes, read_labels
from tksg.datasets.loading import read_dataset
from tksg.datasets.places import BOXES, EDGES, read_boxes
from tksg.findings import FINDINGS
from tksg.tables import read_table, write_table

DATA = "The train split of IU X-Ray (Open-i; R2Gen's split), and 12,000 films of NIH ChestX-ray14"
LICENCE = "CC BY-NC-ND 4.0"
VAL_EVERY = 10  # NIH's patients are numbered alike in both samples, so one rule splits them together


def write_iu_xray(source: Path, folder: Path) -> Path:
    """annotation.json has the findings alone, and many a finding stands only in the impression."""
    impressions = {row["id"]: row["impression"] for row in read_table(source / "sections.csv", ["id"])}
    rows = (
        [study.id, image, f"FINDINGS: {study.report}\nIMPRESSION: {impressions[study.id]}", study.split, study.patient]
        for study in read_dataset(source)
        for image in study.images
    )
    folder.mkdir(parents=True, exist_ok=True)
    write_table(folder / "manifest.csv", ["study", "image", "report", "split", "patient"], rows)
    return folder / "manifest.csv"


def write_nih(source: Path, folder: Path) -> Path:
    """With no test split: nih-eval is that."""
    labels, codes, rows = read_labels(source / "labels.csv"), read_codes(source / "labels.csv"), []
    for study in read_dataset(source, need_reports=False):
        split, cells = "train" if int(study.patient) % VAL_EVERY else "val", np.nan_to_num(labels[study.id], nan=-1)
        known = study.id, study.images[0], split, study.patient, study.group, ";".join(sorted(codes[study.id]))
        rows.append([*known, *cells.astype(int).tolist()])
    folder.mkdir(parents=True, exist_ok=True)
    write_table(
        folder / "manifest.csv", ["study", "image", "split", "patient", "projection", "problems", *FINDINGS], rows
    )
    boxes = [
        [study, place.finding, *np.clip(place.box or (), 0, 1).tolist()]
        for study, places in read_boxes(source).items()
        for place in places
    ]
    if boxes:
        write_table(folder / BOXES, ["study", "finding", *EDGES], boxes)
    return folder / "manifest.csv"


def main(data: Path, work: Path) -> None:
    """`data` holds iu-xray, nih, nih-small and nih-eval, as the model card describes. The bundle is WORK/starter."""
    data, work = data.resolve(), work.resolve()
    iu_xray, codes = write_iu_xray(data / "iu-xray", work / "iu-xray"), data / "iu-xray" / "sections.csv"
    nih = [part for name in ("nih", "nih-small") for part in ("--with", write_nih(data / name, work / name))]
    panel = data / "nih-eval", "--labels", data / "nih-eval" / "radiologists.csv", "--split", "all"
    steps = {
        "run": ("train", iu_xray, "--labels", codes, *nih, "--preset", "starter"),
        "float": ("export", work / "run", "--data", DATA, "--licence", LICENCE),
        "int8": ("quantize", iu_xray, "--model", work / "float"),
        "starter": ("calibrate", *panel, "--with", iu_xray, *nih, "--model", work / "int8", "--no-own-site"),
    }
    for name, arguments in steps.items():
        if not (work / name / "manifest.json").exists():
            command = [sys.executable, "-m", "tksg_cli", *map(str, arguments), "--out", str(work / name)]
            if status := subprocess.run(command, check=False, env=os.environ | {"TKSG_SITE_KEY": "public"}).returncode:
                raise typer.Exit(status)


if __name__ == "__main__":
    typer.run(main)
