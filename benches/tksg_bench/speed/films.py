"""Films for benchmarks: small pictures, varied, and written as the full-size DICOM files that a detector gives."""

from collections.abc import Sequence
from itertools import chain, cycle, islice
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from tksg.arrays import Floats
from tksg.drafting.chest_check.network import resized

ROWS, COLUMNS, BITS = 1955, 1841, 15  # as RG1, the chest film among the DICOM committee's test images
GRAIN = 0.004  # of the full range. With it, lossless JPEG 2000 is as large, and as slow to decode, as RG1's

Study = Sequence[Floats]


def paired(pictures: Sequence[Floats], count: int) -> list[tuple[Floats, Floats]]:
    """Two-view studies. Once the pictures are used up they come again, each time cropped and toned differently."""
    random = np.random.default_rng(0)

    def vary(picture: Floats) -> Floats:
        side = len(picture)
        top, bottom, left, right = random.integers(0, side // 12, 4)
        return resized(picture[top : side - bottom, left : side - right], side) ** np.float32(random.uniform(0.7, 1.4))

    views = list(islice(chain(pictures, map(vary, cycle(pictures))), 2 * count))
    return list(zip(views[::2], views[1::2], strict=True))


def write_studies(folder: Path, studies: Sequence[Study], jpeg2000: bool = False) -> list[list[Path]]:
    """Each study's files."""
    random, written = np.random.default_rng(0), []
    grain = GRAIN * random.standard_normal((ROWS, COLUMNS), np.float32)
    folder.mkdir(parents=True)
    for number, study in enumerate(studies):
        written.append([folder / f"{number:06}-{view}.dcm" for view in range(len(study))])
        for view, (picture, path) in enumerate(zip(study, written[-1], strict=True)):
            dataset = film_dataset(cv2.resize(picture, (COLUMNS, ROWS)) + grain, jpeg2000)
            dataset.PatientID, dataset.InstanceNumber = f"{number:06}", view + 1
            dataset.StudyInstanceUID = f"2.25.{10**6 + number}"
            dataset.SeriesInstanceUID = f"{dataset.StudyInstanceUID}.1"
            dataset.SOPInstanceUID = f"{dataset.SeriesInstanceUID}.{view + 1}"
            dataset.save_as(path, enforce_file_format=True)
    return written


def film_dataset(picture: Floats, jpeg2000: bool) -> Dataset:
    samples = (picture.clip(0, 1) * (2**BITS - 1)).astype(np.uint16)
    dataset = Dataset()
    dataset.set_pixel_data(samples, "MONOCHROME2", BITS)
    dataset.SOPClassUID, dataset.Modality = uid.ComputedRadiographyImageStorage, "CR"
    dataset.BodyPartExamined, dataset.WindowCenter, dataset.WindowWidth = "CHEST", 2 ** (BITS - 1), 2**BITS
    if jpeg2000:
        frame = imagecodecs.jpeg2k_encode(samples, codecformat="j2k", reversible=True, bitspersample=BITS)
        dataset.file_meta.TransferSyntaxUID, dataset.PixelData = uid.JPEG2000Lossless, encapsulate([bytes(frame)])
        dataset["PixelData"].VR = "OB"
    return dataset
