"""Data sets: studies with their images, reports and splits."""

import json
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Example:
    id: str
    images: tuple[Path, ...]
    report: str
    split: str  # train, val or test
    patient: str  # the study's id where the data set names no patient


def read_dataset(path: Path) -> list[Example]:
    """The studies of an R2Gen annotation.json."""
    return [
        Example(s["id"], tuple(path.parent / "images" / i for i in s["image_path"]), s["report"], split, s["id"])
        for split, studies in json.loads(path.read_bytes()).items()
        for s in studies
    ]
