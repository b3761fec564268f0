import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from films import dataset, film, stored, write_dicom, write_png
from tksg.bundle.preprocessing import Preprocessing
from tksg.errors import TksgError
from tksg.inputs import dicom_header
from tksg.inputs.files import read_film, read_source
from tksg.inputs.pictures import read_picture
from tksg.inputs.sources import MAX_BYTES, Problem

SMALL = Preprocessing(picture_side=64)
FILM = film() + np.random.default_rng(0).normal(0, 0.005, film().shape)
EIGHT, TWELVE = stored(FILM, 8), stored(FILM, 12)
FRAMES = {
    uid.JPEGBaseline8Bit: imagecodecs.jpeg8_encode(EIGHT, 90),
    uid.JPEGExtended12Bit: imagecodecs.jpeg8_encode(TWELVE, 90, bitspersample=12),
    uid.JPEGLosslessSV1: imagecodecs.jpeg8_encode(TWELVE, lossless=True, bitspersample=12),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode(TWELVE),
    uid.JPEG2000Lossless: imagecodecs.jpeg2k_encode(TWELVE, codecformat="J2K", bitspersample=12),
}


def dicom_bytes(syntax, frame=None):
    samples, bits = (EIGHT, 8) if syntax == uid.JPEGBaseline8Bit else (TWELVE, 12)
    if syntax == uid.RLELossless:
        (image := dataset(samples)).compress(syntax)
    else:
        image = dataset(samples, bits=bits, syntax=syntax, frame=frame or FRAMES.get(syntax))
    image.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def raster_bytes(kind, **options):
    Image.fromarray(EIGHT).save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


FILES = {
    **{syntax.name: dicom_bytes(syntax) for syntax in (*uid.UncompressedTransferSyntaxes, uid.RLELossless, *FRAMES)},
    **{kind: raster_bytes(kind) for kind in ("PNG", "JPEG", "TIFF", "BMP")},
    "stored PNG": raster_bytes("PNG", compress_level=0),
    "progressive JPEG": raster_bytes("JPEG", progressive=True),
    "LZW TIFF": raster_bytes("TIFF", compression="tiff_lzw"),
    "12-bit JPEG": FRAMES[uid.JPEGExtended12Bit],
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # the parsers', which a reader process discards


def outcome(path, content=None):
    if content is not None:
        path.write_bytes(content)
    source = read_source(str(path))
    result = source.problem or read_film(source, SMALL)
    return result if isinstance(result, Problem) else None


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("filled", [False, True], ids=["short", "filled with zeros"])
def test_a_file_that_is_cut_off_fails(kind, filled, tmp_path):
    whole = FILES[kind]
    assert outcome(tmp_path / "f", whole) is None
    for end in np.random.default_rng(0).integers(140, 0.98 * len(whole), 20):
        problem = outcome(tmp_path / "f", whole[:end].ljust(len(whole) * filled, b"\0"))
        assert getattr(problem, "status", None) == "failed", end


@pytest.mark.parametrize("syntax", FRAMES, ids=lambda syntax: syntax.name)
@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"], ids=["open", "with an end marker"])
def test_half_a_stream_in_a_whole_file_fails(syntax, ending, tmp_path):
    half = FRAMES[syntax][: len(FRAMES[syntax]) // 2] + ending
    assert outcome(tmp_path / "f", dicom_bytes(syntax, half)).status == "failed"


def test_half_a_jpeg_file_with_an_end_marker_fails(tmp_path):
    assert outcome(tmp_path / "f", FILES["JPEG"][: len(FILES["JPEG"]) // 2] + b"\xff\xd9").status == "failed"


@pytest.mark.parametrize(("border", "start"), [(0, 0), (0, 270 * 280), (20, 150 * 280), (20, 270 * 280 + 100)])
def test_pixels_that_end_in_zeros_fail(border, start, tmp_path):
    samples = TWELVE.copy()
    samples[:, :border] = samples[:, 280 - border :] = 0
    samples.reshape(-1)[start:] = 0
    assert "zeros" in outcome(write_dicom(tmp_path / "f", samples)).reason


@pytest.mark.parametrize("angle", [0, 0.3, 2, -2, 15])
@pytest.mark.parametrize("border", [0, 40])
def test_a_collimated_film_is_not_taken_for_a_cut_one(angle, border, tmp_path):
    field = np.zeros_like(EIGHT)
    field[border:-10, border // 2 : 280 - border // 2] = 1
    assert outcome(write_dicom(tmp_path / "f", TWELVE * np.asarray(Image.fromarray(field).rotate(angle)))) is None


def test_random_damage_gives_a_picture_or_a_reason_without_the_patients_name(tmp_path):
    random, problems = np.random.default_rng(0), []
    for whole in list(FILES.values()) * 15:
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[random.integers(4, 800, 4)] = random.integers(0, 256, 4)
        problems.append(outcome(tmp_path / "f", damaged.tobytes()))
    reasons = {problem.reason for problem in problems if problem}
    assert len(reasons) > 3
    assert not any("Doe" in reason for reason in reasons)


def test_a_file_that_changes_after_its_header_was_read_fails(tmp_path):
    source = read_source(str(write_dicom(tmp_path / "f")))
    write_dicom(tmp_path / "f", PatientID="another patient")
    assert "changed" in read_film(source, SMALL).reason


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(TksgError, match=r"gone\.png.*No such file"):
        read_picture(tmp_path / "gone.png", 64)


def assert_refused_by_its_header(path, cause):
    problem = read_source(str(path)).problem
    assert problem.status == "refused"
    assert cause in problem.reason


def test_too_many_pixels_are_refused_by_the_header(tmp_path):
    assert_refused_by_its_header(write_dicom(tmp_path / "d", Rows=20000, Columns=20000), "100,000,000 pixels")
    png = bytearray(FILES["PNG"])
    png[16:24] = struct.pack(">II", 50000, 50000)
    png[29:33] = zlib.crc32(png[12:29]).to_bytes(4)
    (tmp_path / "p").write_bytes(png)
    assert_refused_by_its_header(tmp_path / "p", "50000 x 50000")


def test_several_frames_are_refused_by_the_header(tmp_path):
    assert_refused_by_its_header(write_dicom(tmp_path / "d", NumberOfFrames=5000), "frames")
    Image.fromarray(EIGHT).save(tmp_path / "t", "TIFF", save_all=True, append_images=[Image.fromarray(EIGHT)])
    assert_refused_by_its_header(tmp_path / "t", "frames")


def test_too_many_bytes_are_refused_by_the_header(tmp_path, monkeypatch):
    with write_png(tmp_path / "p").open("ab") as file:
        file.truncate(MAX_BYTES + 1)
    assert_refused_by_its_header(tmp_path / "p", "limit is 512 MiB")
    monkeypatch.setattr(dicom_header, "MAX_BYTES", 10_000)
    assert_refused_by_its_header(write_dicom(tmp_path / "d", syntax=uid.DeflatedExplicitVRLittleEndian), "inflates")


def test_a_stream_that_is_larger_than_its_header_says_is_not_decoded(tmp_path):
    path = write_dicom(tmp_path / "f", syntax=uid.JPEGLSLossless, frame=FRAMES[uid.JPEGLSLossless])
    assert "not of the size" in outcome(path).reason
