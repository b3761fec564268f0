"""The truth: what every command takes a signed report, or a table of labels, to say."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tksg.arrays import Floats
from tksg.datasets.labels import read_labels
from tksg.datasets.loading import Example, own_labels
from tksg.errors import TksgError, listing
from tksg.findings import FINDINGS
from tksg.language.labeler import Labeler, Labels, ReportLabeler
from tksg.language.labeler.sections import sections


def signed_labels(reports: Sequence[str], labeler: ReportLabeler | None = None) -> list[Labels]:
    """From each report's findings, impression and addenda. One that cannot be read gets no label: it is not normal."""
    labeler = labeler or Labeler()
    if isinstance(labeler, Labeler):  # it finds the sections itself, by a site's headings too
        return labeler.label_all(reports)
    texts = [sections(report).whole for report in reports]
    found = iter(labeler.label_all([text for text in texts if text]))
    return [next(found) if text else {} for text in texts]


def label_rows(labels: Sequence[Labels], uncertain: float = np.nan) -> Floats:
    """(reports, findings). What a report does not mention is absent, unless the report has no label at all."""
    values = {"positive": 1.0, "negative": 0.0, "uncertain": uncertain}
    rows = [[values[found.get(name, "negative")] if found else np.nan for name in FINDINGS] for found in labels]
    return np.array(rows, np.float32).reshape(-1, len(FINDINGS))


def covered(examples: Sequence[Example], table: Path | None) -> list[Example]:
    """The studies that a table of labels has a row for."""
    if not table:
        return list(examples)
    rows = read_labels(table)
    if not (found := [example for example in examples if example.id in rows]):
        raise TksgError(
            f"{table} has no row for any of the studies. Its ids are like {next(iter(rows))}, and theirs like "
            f"{examples[0].id}."
        )
    return found


def dataset_labels(
    dataset: Path, examples: Sequence[Example], table: Path | None = None, labeler: ReportLabeler | None = None
) -> Floats:
    """(studies, findings), NaN where uncertain or unknown.

    A `table` labels every study. Without one, the labeler reads the signed reports, and the data set's own table
    labels the studies that have none.
    """
    if table:
        rows = read_labels(table)
        if missing := [example.id for example in examples if example.id not in rows]:
            raise TksgError(f"{table} has no row for {len(missing)} of the studies: {listing(missing)}.")
        return np.array([rows[example.id] for example in examples], np.float32).reshape(-1, len(FINDINGS))
    truth = label_rows(signed_labels([example.whole_report for example in examples], labeler))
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
