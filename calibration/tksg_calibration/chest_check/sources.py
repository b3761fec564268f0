"""The public films that the shipped chest check learns from, and which of them are kept apart."""

import re
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple, cast

import cv2
import numpy as np
from PIL import Image

from tksg.datasets.loading import read_dataset
from tksg.drafting.chest_check.network import Kind
from tksg.errors import TksgError
from tksg.records import Projection
from tksg.tables import read_table
from tksg_calibration.chest_check.samples import HELD_SIDE, Film

Split = Literal["train", "val", "test"]


class Source(NamedTuple):
    path: Path
    split: Split
    kind: Kind
    projection: Projection | None = None
    mask: Path | None = None

    def read(self) -> Film:
        film = Film.read(self.path, self.kind, self.projection)
        return with_masks(film, self.mask) if self.mask else film


def files(folder: Path) -> list[Path]:
    if not (found := sorted(path for path in folder.rglob("[!.]*") if path.is_file())):
        raise TksgError(f"{folder} holds no files. docs/chest-check.md lists the folders that are needed.")
    return found


def nih(folder: Path, split: Split | None = None) -> list[Source]:
    """One patient in ten is val, unless `split` names that of all."""
    return [
        Source(
            folder / "images" / row["image index"],
            split or ("train" if int(row["patient id"]) % 10 else "val"),
            Kind.FRONTAL,
            cast(Projection, row["view position"]),
        )
        for row in read_table(folder / "labels.csv", ["image index", "patient id", "view position"])
    ]


def iu_xray(folder: Path) -> list[Source]:
    """Its AP tags are left out: many are on upright films that look like any PA film."""
    rows = {
        folder / "images" / r["image"]: r for r in read_table(folder / "views.csv", ["image", "view", "view position"])
    }
    return [
        Source(
            path,
            cast(Split, study.split),
            Kind[rows[path]["view"].upper()],
            "PA" if rows[path]["view position"] == "PA" else None,
        )
        for study in read_dataset(folder)
        for path in study.images
    ]


def masked(folder: Path, projection: Projection | None = None) -> list[Source]:
    """images/NAME.* with masks/NAME.png. One film in ten is kept apart."""
    return [
        Source(path, "train" if index % 10 else "test", Kind.FRONTAL, projection, folder / "masks" / f"{path.stem}.png")
        for index, path in enumerate(files(folder / "images"), 1)
    ]


def other_parts(folder: Path) -> list[Source]:
    """FracAtlas. Neighbouring numbers may be one patient, so every fourth run of fifty is kept apart."""
    return [Source(path, "train" if int(path.stem[3:]) // 50 % 4 else "test", Kind.OTHER) for path in files(folder)]


def children(folder: Path) -> list[Source]:
    """Kermany et al. A name begins with its patient, and a quarter of the patients are kept apart."""
    patients = {path: re.split(r"_|(?<=\d)-", path.stem)[0] for path in files(folder)}
    return [
        Source(path, "train" if zlib.crc32(name.encode()) % 4 else "test", Kind.CHILD)
        for path, name in patients.items()
    ]


def with_masks(film: Film, path: Path) -> Film:
    """A mask is 1 for the left lung, 2 for the right and 3 for the heart, or has one value for both lungs."""
    try:
        with Image.open(path) as image:
            labels = np.asarray(image if image.mode == "P" else image.convert("L"))
    except OSError as error:
        raise TksgError(f"{path} cannot be read as a mask: {error}") from error
    if len(np.unique(labels)) > 2:
        parts, trust = [labels == 2, labels == 1, labels == 3], (1.0, 1.0, float((labels == 3).any()))
    else:
        count, pieces, _, centres = cv2.connectedComponentsWithStats((labels > 0).astype(np.uint8))
        right = np.isin(pieces, [piece for piece in range(1, count) if centres[piece, 0] < centres[1:, 0].mean()])
        parts, trust = [right, (labels > 0) & ~right, np.zeros_like(right)], (0.5, 0.5, 0.0)
        if min(part.sum() for part in parts[:2]) < 0.15 * (labels > 0).sum():  # the lungs were drawn as one
            return film
    masks = cv2.resize(255 * np.dstack(parts).astype(np.uint8), (HELD_SIDE, HELD_SIDE), interpolation=cv2.INTER_AREA)
    return replace(film, masks=masks.astype(np.uint8), trust=trust)
