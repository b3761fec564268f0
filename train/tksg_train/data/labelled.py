"""The train and val studies of all of a run's data sets, with their labels."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from tksg.arrays import Floats
from tksg.datasets.labels import read_codes
from tksg.datasets.loading import Example, own_labels, read_dataset
from tksg.datasets.places import Place, read_places
from tksg.datasets.truth import dataset_labels
from tksg.errors import TksgError
from tksg.evaluation.clinical import auroc
from tksg.findings import FINDINGS, FOUR_FINDINGS
from tksg.language.labeler import ReportLabeler

LEAST_CODED = 20  # train studies, for a code to be learnt


def fingerprint(examples: Sequence[Example]) -> str:
    """Changes with the studies, their reports and their files' names and sizes, but not when the data set moves."""
    if missing := [image for example in examples for image in example.images if not image.is_file()]:
        raise TksgError(f"{len(missing)} of the data set's images are missing, the first being {missing[0]}.")
    rows = [(e.id, e.patient, e.split, e.report, [(i.name, i.stat().st_size) for i in e.images]) for e in examples]
    return hashlib.sha256(ascii(sorted(rows)).encode()).hexdigest()


def mean_auroc(truth: Floats, scores: Floats) -> float | None:
    """Over those of the four findings that have both kinds of study."""
    areas = [auroc(truth[:, column], scores[:, column]) for column in map(FINDINGS.index, FOUR_FINDINGS)]
    return None if np.isnan(areas).all() else float(np.nanmean(areas))


@dataclass(frozen=True)
class Labelled:
    examples: list[Example]
    sources: list[int]  # 0 for the main data set
    topics: Floats  # (studies, 14), NaN where unknown
    codes: list[frozenset[str]]  # whatever else the table of labels names; empty where unknown
    soft_topics: Floats  # the mean of the table's labels and the labeler's, where both exist
    places: list[list[Place]]

    def rows(self, split: str) -> list[int]:
        return [row for row, example in enumerate(self.examples) if example.split == split]

    @cached_property
    def groups(self) -> Floats:
        """(studies,): a number for each source and projection. The main data set's commonest is 0."""
        keys = [(source, example.group) for source, example in zip(self.sources, self.examples, strict=True)]
        counts = Counter(keys)
        order = sorted(counts, key=lambda key: (key[0], -counts[key]))
        return np.array([order.index(key) for key in keys])

    def offsets(self, targets: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The log-odds of each target in group 0, and (studies, targets) what each study's group adds to them.

        With the offsets added to its logits, a detector gains nothing from telling the hospital or the projection.
        """
        weights = weights * np.isin(np.arange(len(weights)), self.rows("train"))
        member = (self.groups == np.unique(self.groups)[:, None]) * weights
        present, known = member @ np.nan_to_num(targets), member @ np.isfinite(targets)
        odds = np.log((present + 0.5) / (known - present + 0.5))
        return odds[0].astype(np.float32), (odds - odds[0])[self.groups].astype(np.float32)

    def code_targets(self) -> Floats:
        """(studies, codes). A code is known for the data sets that use it."""
        used = Counter((self.sources[row], code) for row in self.rows("train") for code in self.codes[row])
        counts = Counter(code for row in self.rows("train") for code in self.codes[row])
        kept = sorted(code for code, count in counts.items() if count >= LEAST_CODED)
        rows = [
            [code in codes if codes and used[source, code] else np.nan for code in kept]
            for source, codes in zip(self.sources, self.codes, strict=True)
        ]
        return np.array(rows, np.float32).reshape(len(rows), len(kept))


def read_labelled(
    dataset: Path, labels: Path | None, more: Sequence[Path], labeler: ReportLabeler, by_rank: bool = False
) -> Labelled:
    """The reports of the `more` data sets only give labels. No test study is kept."""
    examples, sources, topics, codes, soft, places = [], [], [], [], [], []
    for source, path in enumerate([dataset, *more]):
        studies = [study for study in read_dataset(path, need_reports=False, by_rank=by_rank) if study.split != "test"]
        table = None if source else labels
        topics.append(dataset_labels(path, studies, table, labeler))
        soft.append(topics[-1].copy())
        if table and (reported := [row for row, study in enumerate(studies) if study.report]):
            read = np.nan_to_num(dataset_labels(path, [studies[row] for row in reported], None, labeler), nan=0.5)
            soft[-1][reported] = np.nanmean([topics[-1][reported], read], 0)
        places += read_places(path, studies, table)
        found = read_codes(coded) if (coded := table or own_labels(path)) else {}
        codes += [found.get(study.id, frozenset()) for study in studies]
        examples += [replace(study, report="") for study in studies] if source else studies
        sources += [source] * len(studies)
    return Labelled(examples, sources, np.concatenate(topics), codes, np.concatenate(soft), places)
