"""Data sets: studies with their images, reports and splits."""

import hashlib
import logging
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from itertools import starmap
from pathlib import Path

from tksg.datasets.examples import Example, plain_id
from tksg.datasets.public import recognise
from tksg.datasets.versions import whole_text
from tksg.errors import TksgError, listing, printable
from tksg.findings import FINDINGS
from tksg.inputs.grouping import Study, study_of
from tksg.inputs.manifests import Entry, read_manifest
from tksg.tables import columns

__all__ = ["Example", "own_labels", "read_dataset", "read_split", "read_splits", "select_split"]

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
VAL_SHARE, TEST_SHARE = 0.1, 0.2  # of the patients, as in R2Gen's split of IU X-Ray
TOO_FEW = "Add studies, or a column split that says train, val or test."


def read_dataset(
    path: Path, *, need_reports: bool = True, need_films: bool = True, seed: int = 0, by_rank: bool = False
) -> list[Example]:
    """The studies of a public data set or of a manifest; with `need_reports`, those that have one.

    A study with no split takes its patient's; patients with none are dealt out by `seed`, whoever else is listed.
    `by_rank` deals them as for a training run of version 1.
    """
    known = recognise(path)
    examples = known.read(known.path) if known else list(starmap(_example, listed_studies(path, need_films)))
    if not examples:
        raise TksgError(f"{path} holds no study.")
    if repeated := [study for study, count in Counter(e.id for e in examples).items() if count > 1]:
        raise TksgError(f"{path} lists the study {repeated[0]} more than once. Give each study an id of its own.")
    bare = [example.id for example in examples if not example.report]
    if need_reports and bare and (len(bare) == len(examples) or not own_labels(path)):
        raise TksgError(
            f"{path}: {len(bare)} of {len(examples)} studies have no report, the first being {bare[0]}. "
            "Give each a report, or leave it out."
        )
    splits = _splits(path, examples, seed, by_rank)
    return [replace(e, split=splits[e.patient], dealt=not e.split) for e in examples if e.report or not need_reports]


def read_split(path: Path, split: str) -> list[Example]:
    return select_split(path, read_dataset(path), split)


def select_split(path: Path, studies: list[Example], split: str) -> list[Example]:
    """From the studies that were read from `path`."""
    if not (chosen := [study for study in studies if split.lower() in (study.split, "all")]):
        splits = ", ".join(sorted({study.split for study in studies} | {"all"}))
        raise TksgError(f"{path} has no study in the split '{split}'. Choose a --split among: {splits}.")
    return chosen


def read_splits(dataset: Path) -> tuple[list[Example], list[Example]]:
    """The train and val studies that have a report."""
    examples = [example for example in read_dataset(dataset, need_reports=False) if example.report]
    train, val = ([example for example in examples if example.split == split] for split in ("train", "val"))
    if not (train and val):
        raise TksgError(f"{dataset} needs studies with reports in both the train and the val split. {TOO_FEW}")
    return train, val


def own_labels(path: Path) -> Path | None:
    """The table of labels that comes with a data set."""
    if known := recognise(path):
        return known.labels
    return path if columns(path) & set(map(str.lower, FINDINGS)) else None


def listed_studies(path: Path, need_films: bool = True) -> list[tuple[Entry, Study]]:
    """A manifest's rows, with what the tags of their images say. It warns where the two disagree."""
    entries = read_manifest(path)
    if need_films and (missing := [image for entry in entries for image in entry.images if not image.is_file()]):
        raise TksgError(
            f"{path}: {len(missing)} of its images are missing, the first being {missing[0]}. "
            "Give each image's path in full, or from the manifest's folder."
        )
    listed = [(replace(entry, report=whole_text(vars(entry))), study_of(entry)) for entry in entries]
    if " (as " in entries[0].columns:
        tell_once(f"{path}: {entries[0].columns}")
    if doubted := [(entry.study, study.doubts[0]) for entry, study in listed if study.doubts]:
        tell_once(
            f"{path}: check {len(doubted)} of its studies ({listing([study for study, _ in doubted])}), whose report "
            f"may not be of these images. For {doubted[0][0]}: {doubted[0][1]}"
        )
    return listed


@lru_cache(maxsize=8)
def tell_once(message: str) -> None:
    """A command may read one table several times."""
    logging.getLogger("tksg").warning(printable(message))


def _example(entry: Entry, study: Study) -> Example:
    """Where the table names no patient, DICOM tags may, or one patient's studies could fall into two splits."""
    patient = entry.patient or study.patient_id or entry.study
    example = Example(entry.study, entry.images, "", entry.split, patient, study.projection)
    return replace(example.with_report(entry.report), accession=entry.accession or study.accession or "")


def _splits(path: Path, examples: list[Example], seed: int, by_rank: bool) -> dict[str, str]:
    """Each patient's split."""
    splits: dict[str, str] = {}
    for example in filter(lambda example: example.split, examples):
        if not (split := SPLITS.get(example.split)):
            raise TksgError(f"{path}: the study {example.id} has the split {example.split!r}. Use train, val or test.")
        if splits.setdefault(example.patient, split) != split:
            raise TksgError(
                f"{path}: the patient {example.patient} is in both {splits[example.patient]} and {split}, which would "
                "inflate the scores. Keep each patient in one split, or leave the splits out."
            )
    patients = {example.patient for example in examples} - splits.keys()
    if by_rank:
        ranked = sorted(patients, key=lambda patient: _draw(seed, patient))
        val, test = (max(round(share * len(ranked)), len(ranked) >= 3) for share in (VAL_SHARE, TEST_SHARE))
        return splits | dict(zip(ranked, ["val"] * val + ["test"] * test + ["train"] * len(ranked), strict=False))
    for patient in patients:
        draw = _draw(seed, plain_id(patient))
        splits[patient] = "val" if draw < VAL_SHARE else "test" if draw < VAL_SHARE + TEST_SHARE else "train"
    return splits


def _draw(seed: int, patient: str) -> float:
    """Between 0 and 1."""
    return int.from_bytes(hashlib.sha256(f"{seed} {patient}".encode()).digest()[:8]) / 2**64
