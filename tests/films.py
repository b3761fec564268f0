"""Made-up films, and the files that hold them."""

import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate


def film(seed=0, rows=300, columns=280):
    """Smooth, in (0, 1), and unlike itself when mirrored, turned or inverted."""
    coarse = np.random.default_rng(seed).random((9, 7), np.float32)
    smooth = np.asarray(Image.fromarray(coarse).resize((columns, rows), Image.Resampling.BILINEAR), np.float64)
    return 0.05 + 0.9 * (smooth - smooth.min()) / np.ptp(smooth)


def stored(picture, bits):
    return np.round(picture * (2**bits - 1)).astype(np.uint8 if bits <= 8 else np.uint16)


def squashed(picture, side=64):
    """What reading should give: the exact mean over each cell of a square grid."""

    def shares(length):
        edges = np.linspace(0, length, side + 1)
        return np.diff(np.clip(edges[:, None] - np.arange(length), 0, 1), axis=0) * side / length

    return shares(picture.shape[0]) @ picture @ shares(picture.shape[1]).T


def write_png(path, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(stored(film(seed, 140, 130), 8)).save(path, "PNG", compress_level=1)
    return path


def dataset(samples=None, *, seed=0, bits=12, syntax=uid.ExplicitVRLittleEndian, frame=None, **attributes):
    """A chest CR of an adult. `frame` is the compressed pixel data; an attribute that is None is left out."""
    samples = stored(film(seed, 140, 130), bits) if samples is None else samples
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = syntax
    defaults = {
        "SOPClassUID": uid.ComputedRadiographyImageStorage,
        "SOPInstanceUID": f"2.25.{seed + 1}",
        "StudyInstanceUID": "1.2.3",
        "StudyDate": "20240131",
        "StudyTime": "081500",
        "AccessionNumber": "A1",
        "Modality": "CR",
        "BodyPartExamined": "CHEST",
        "PatientName": "Doe^Jane",
        "PatientID": "007",
        "PatientBirthDate": "19700101",
        "Rows": samples.shape[0],
        "Columns": samples.shape[1],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 8 * samples.itemsize,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PixelRepresentation": int(samples.dtype.kind == "i"),
    }
    image.update({keyword: value for keyword, value in (defaults | attributes).items() if value is not None})
    if frame:
        image.add_new("PixelData", "OB", encapsulate([bytes(frame)]))
    else:
        order = "<" if syntax.is_little_endian else ">"
        image.add_new(
            "PixelData",
            "OW" if samples.itemsize > 1 else "OB",
            samples.astype(samples.dtype.newbyteorder(order)).tobytes(),
        )
    return image


def table(entries, first=0, bits=16):
    item = Dataset()
    item.add_new("LUTDescriptor", "US", [len(entries) % 65536, first, bits])
    item.add_new("LUTData", "OW", np.asarray(entries).astype("<u2").tobytes())
    return [item]


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save_as(path, enforce_file_format=True)
    return path


def write_dicom(path, samples=None, **attributes):
    return save(dataset(samples, **attributes), path)
