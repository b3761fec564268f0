"""The labels that training and calibration take as true."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tksg.arrays import Floats
from tksg.datasets.labels import read_labels
from tksg.datasets.loading import Example, own_labels
from tksg.errors import TksgError, listing
from tksg.findings import FINDINGS
from tksg.language.labeler import Labeler, ReportLabeler

VALUES = {"positive": 1.0, "negative": 0.0, "uncertain": np.nan}


def dataset_labels(
    dataset: Path, examples: Sequence[Example], table: Path | None = None, labeler: ReportLabeler | None = None
) -> Floats:
    """(studies, 14), NaN where uncertain or unknown.

    A `table` labels every study. Without one, the labeler reads findings and impression, and the data set's own table
    labels the studies that have no report.
    """
    if table:
        rows = read_labels(table)
        if missing := [example.id for example in examples if example.id not in rows]:
            raise TksgError(f"{table} has no row for {len(missing)} of the studies: {listing(missing)}.")
        return np.array([rows[example.id] for example in examples], np.float32).reshape(-1, len(FINDINGS))
    truth = np.full((len(examples), len(FINDINGS)), np.nan, np.float32)
    reported = [row for row, example in enumerate(examples) if example.report]
    found = (labeler or Labeler()).label_all([examples[row].whole_report for row in reported])
    for row, labels in zip(reported, found, strict=True):
        truth[row] = [VALUES[labels.get(name, "negative")] for name in FINDINGS]
    if bare := [row for row, example in enumerate(examples) if not example.report]:
        if not (own := own_labels(dataset)):
            raise TksgError(
                f"{dataset}: {len(bare)} of {len(examples)} studies have no report and no labels, the first being "
                f"{examples[bare[0]].id}. Give each a report or labels, or leave it out."
            )
        rows = read_labels(own)
        for row in bare:
            truth[row] = rows.get(examples[row].id, np.nan)
    return truth
