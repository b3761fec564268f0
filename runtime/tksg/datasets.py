"""Data sets: studies with their images, reports and splits."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from tksg.errors import TksgError
from tksg.findings import FINDINGS
from tksg.manifests import read_manifest
from tksg.tables import columns, read_table

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
VAL_SHARE, TEST_SHARE = 0.1, 0.2  # of the patients, as in R2Gen's split of IU X-Ray


@dataclass(frozen=True)
class Example:
    id: str
    images: tuple[Path, ...]
    report: str  # empty where the data set has none
    split: str  # train, val or test
    patient: str  # the study's id where the data set names no patient
    group: str = ""  # the projection, AP or PA, where the data set gives it


def read_dataset(path: Path, *, need_reports: bool = True, seed: int = 0) -> list[Example]:
    """The studies of an R2Gen annotation.json (or the folder that holds it), or of a manifest.

    A study with no split takes its patient's; patients with none are dealt out by `seed`.
    """
    path = _table(path)
    if path.suffix.lower() == ".json":
        examples = _annotation(path)
    else:
        examples = _nih(path) if "image index" in columns(path) else _manifest(path)
    if not examples:
        raise TksgError(f"{path} holds no study.")
    if repeated := [study for study, count in Counter(e.id for e in examples).items() if count > 1]:
        raise TksgError(f"{path} lists the study {repeated[0]} more than once. Give each study an id of its own.")
    if need_reports and (bare := [e.id for e in examples if not e.report.strip()]):
        raise TksgError(
            f"{path}: {len(bare)} of {len(examples)} studies have no report, the first being {bare[0]}. "
            "Give each a report, or leave it out."
        )
    splits = _splits(path, examples, seed)
    return [replace(example, split=splits[example.patient]) for example in examples]


def read_split(path: Path, split: str) -> list[Example]:
    return select_split(path, read_dataset(path), split)


def select_split(path: Path, studies: list[Example], split: str) -> list[Example]:
    """From the studies that were read from `path`."""
    if not (chosen := [study for study in studies if split.lower() in (study.split, "all")]):
        splits = ", ".join(sorted({study.split for study in studies} | {"all"}))
        raise TksgError(f"{path} has no study in the split '{split}'. Choose a --split among: {splits}.")
    return chosen


def read_splits(dataset: Path) -> tuple[list[Example], list[Example]]:
    """The train and val studies. Nothing in training or export sees the test split."""
    examples = read_dataset(dataset)
    train, val = ([example for example in examples if example.split == split] for split in ("train", "val"))
    if len({example.patient for example in train}) < 2 or not val:
        raise TksgError(f"{dataset} needs two patients or more in the train split, and a study in the val split.")
    return train, val


def own_labels(path: Path) -> Path | None:
    """The table of labels that comes with a data set."""
    path = _table(path)
    labelled = path.suffix.lower() != ".json" and columns(path) & {"finding labels", *map(str.lower, FINDINGS)}
    return path if labelled else None


def _table(path: Path) -> Path:
    if not path.is_dir():
        return path
    names = ("annotation.json", "Data_Entry_2017*.csv", "labels.csv")
    return next((found for name in names for found in sorted(path.glob(name))), path / names[0])


def _nih(path: Path) -> list[Example]:
    places = {image.name: image for image in path.parent.glob("images*/**/*.*")}
    return [
        Example(
            Path(name).stem,
            (places.get(name, path.parent / "images" / name),),
            "",
            "",
            row["patient id"],
            row["view position"],
        )
        for row in read_table(path, ["image index", "patient id", "view position"])
        for name in [row["image index"]]
    ]


def _annotation(path: Path) -> list[Example]:
    try:
        examples = []
        for split, studies in json.loads(path.read_bytes()).items():
            for study in studies:
                names, report = study["image_path"], study.get("report") or ""
                if not (names and isinstance(names, list) and isinstance(report, str)):
                    raise ValueError(f"the study {study['id']} needs a list in image_path and text in report")
                images = tuple(path.parent / "images" / name.replace("\\", "/") for name in names)
                patient = study.get("subject_id", study["id"])  # as in R2Gen's file for MIMIC-CXR
                examples.append(Example(str(study["id"]), images, report, split.lower(), str(patient)))
        return examples
    except OSError as error:
        raise TksgError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"a study has no {error}" if isinstance(error, KeyError) else error
        raise TksgError(
            f"{path} is not an annotation.json ({cause}). It must map train, val and test to lists of studies, "
            "each with id, image_path and report."
        ) from error


def _manifest(path: Path) -> list[Example]:
    entries = read_manifest(path)
    if missing := [image for entry in entries for image in entry.images if not image.is_file()]:
        raise TksgError(
            f"{path}: {len(missing)} of its images are missing, the first being {missing[0]}. "
            "Give each image's path in full, or from the manifest's folder."
        )
    return [Example(e.study, e.images, e.report, e.split, e.patient or e.study) for e in entries]


def _splits(path: Path, examples: list[Example], seed: int) -> dict[str, str]:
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
    patients = sorted(
        {example.patient for example in examples} - splits.keys(),
        key=lambda patient: hashlib.sha256(f"{seed} {patient}".encode()).digest(),
    )
    val, test = (max(round(share * len(patients)), len(patients) >= 3) for share in (VAL_SHARE, TEST_SHARE))
    return splits | dict(zip(patients, ["val"] * val + ["test"] * test + ["train"] * len(patients), strict=False))
