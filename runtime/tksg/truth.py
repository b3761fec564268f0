"""The labels that training and calibration take as true."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tksg.datasets import Example
from tksg.errors import TksgError
from tksg.findings import FINDINGS
from tksg.labels import listing, read_labels
from tksg.language.labeler import Labeler
from tksg.pixels import Floats

VALUES = {"positive": 1.0, "negative": 0.0, "uncertain": np.nan}


def study_labels(examples: Sequence[Example], table: Path | None) -> Floats:
    """(studies, 14), NaN where uncertain: from a table of labels, else from the reports by the built-in labeler."""
    if table is None:
        found = Labeler().label_all([example.report for example in examples])
        return np.array([[VALUES[labels.get(name, "negative")] for name in FINDINGS] for labels in found], np.float32)
    rows = read_labels(table)
    if missing := [example.id for example in examples if example.id not in rows]:
        raise TksgError(f"{table} has no row for {len(missing)} of the studies: {listing(missing)}.")
    return np.stack([rows[example.id] for example in examples])
