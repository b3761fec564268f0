"""Public data sets, read in the layout in which they are distributed."""

import json
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tksg.datasets.examples import Example
from tksg.datasets.openi import read_citations
from tksg.errors import TksgError
from tksg.tables import columns, read_table

FRONTAL = ("PA", "AP", "FRONTAL")
NIH = "ChestX-ray14"


@dataclass(frozen=True)
class Distribution:
    path: Path
    read: Callable[[Path], list[Example]]
    labels: Path | None = None  # its own


def recognise(path: Path) -> Distribution | None:
    """From its folder, or from its main file. None for anything else, which may be a manifest."""
    if path.is_dir():
        files = ("annotation.json", "mimic-cxr-*-split.csv*", "indiana_reports.csv", "Data_Entry_2017*.csv")
        if found := _first(path, *files, "labels.csv"):
            return recognise(found)
        if found := _first(path, "ecgen-radiology/*.xml", "*/ecgen-radiology/*.xml", "*.xml"):
            return Distribution(found.parent, _openi, found.parent)
        raise TksgError(f"{path} holds no data set that tksg knows. Name a manifest, or see docs/datasets.md.")
    if path.suffix.lower() == ".json":
        return Distribution(path, _annotation)
    names = columns(path)
    if "image index" in names:
        return Distribution(path, _nih, path if "finding labels" in names else None)
    if {"uid", "findings", "impression"} <= names:
        return Distribution(path, _kaggle, path)
    if {"dicom_id", "study_id", "subject_id", "split"} <= names and "image" not in names:
        return Distribution(path, _mimic, _first(path.parent, "mimic-cxr-*-chexpert.csv*"))
    return None


def _first(folder: Path, *patterns: str) -> Path | None:
    return next((found for pattern in patterns for found in sorted(folder.glob(pattern))), None)


def _indiana(study: str, images: Iterable[Path], findings: str, impression: str) -> Example:
    """Each of its studies is of another patient."""
    return Example(
        study,
        tuple(images),
        findings or impression,
        "",
        study,
        impression=impression if findings else "",
        issuer="Open-i",
    )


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
                examples.append(Example(str(study["id"]), images, report.strip(), split.lower(), str(patient)))
        return examples
    except OSError as error:
        raise TksgError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"a study has no {error}" if isinstance(error, KeyError) else error
        raise TksgError(
            f"{path} is not an annotation.json ({cause}). It must map train, val and test to lists of studies, "
            "each with id, image_path and report."
        ) from error


def _places(folder: Path, pattern: str) -> Callable[[str], Path]:
    found = {image.name: image for image in folder.glob(pattern)}
    return lambda name: found.get(name, folder / "images" / name)


def _nih(path: Path) -> list[Example]:
    place = _places(path.parent, "images*/**/*.*")
    return [
        Example(Path(name).stem, (place(name),), "", "", row["patient id"], row["view position"].upper(), issuer=NIH)
        for row in read_table(path, ["image index", "patient id", "view position"])
        for name in [row["image index"]]
    ]


def _openi(folder: Path) -> list[Example]:
    """The images may lie anywhere below the reports' folder or, for the archive's own folder, beside it."""
    top = folder.parent if folder.name == "ecgen-radiology" else folder
    place = _places(top.parent if top.name == "NLMCXR_reports" else top, "**/CXR*.png")
    return [
        _indiana(found.id, (place(f"{name}.png") for name in found.images), found.findings, found.impression)
        for found in read_citations(folder)
        if found.images
    ]


def _kaggle(path: Path) -> list[Example]:
    place, images = _places(path.parent, "images*/**/*.*"), defaultdict(list)
    rows = read_table(path.with_name("indiana_projections.csv"), ["uid", "filename", "projection"])
    for row in sorted(rows, key=lambda row: row["projection"].upper() not in FRONTAL):
        images[row["uid"]].append(place(row["filename"]))
    return [
        _indiana(row["uid"], images[row["uid"]], row["findings"], row["impression"])
        for row in read_table(path, ["uid", "findings", "impression"])
        if row["uid"] in images
    ]


def _mimic(path: Path) -> list[Example]:
    """MIMIC-CXR-JPG. The reports are MIMIC-CXR's: among the images, in a folder beside them, or still zipped."""
    folder, views, studies = path.parent, {}, defaultdict(list)
    if table := _first(folder, "mimic-cxr-*-metadata.csv*"):
        views = {row["dicom_id"]: row["viewposition"] for row in read_table(table, ["dicom_id", "viewposition"])}
    rows = read_table(path, ["dicom_id", "study_id", "subject_id", "split"])
    for row in sorted(rows, key=lambda row: views.get(row["dicom_id"]) not in FRONTAL):
        studies[row["study_id"], row["subject_id"], row["split"].lower()].append(row["dicom_id"])
    with ExitStack() as stack:
        roots: list[Path | zipfile.Path] = [folder, folder / "mimic-cxr-reports"]
        if (archive := folder / "mimic-cxr-reports.zip").is_file():
            if not zipfile.is_zipfile(archive):
                raise TksgError(f"{archive} is damaged. Download it again.")
            roots.append(zipfile.Path(stack.enter_context(zipfile.ZipFile(archive))))
        examples = []
        for (study, patient, split), names in studies.items():
            stem = f"files/p{patient[:2]}/p{patient}/s{study}"
            text = next((file.read_text("utf-8") for root in roots if (file := root / f"{stem}.txt").is_file()), "")
            images, view = tuple(folder / stem / f"{name}.jpg" for name in names), views.get(names[0], "")
            example = Example(study, images, "", split, patient, view * (view in FRONTAL), issuer="MIMIC-CXR")
            examples.append(example.with_report(text))
    return examples
