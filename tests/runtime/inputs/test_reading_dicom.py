import shutil
import subprocess
from pathlib import Path

import data_store
import imagecodecs
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid
from pydicom.pixels import apply_modality_lut, apply_windowing

from films import dataset, film, save, squashed, stored, table, write_dicom
from tksg.inputs.pictures import read_picture

PYDICOM_DATA = Path(data_store.__file__).parent / "data"
FILM = film()
TWELVE = stored(FILM, 12)

needs_dcmtk = pytest.mark.skipif(not shutil.which("dcmj2pnm"), reason="DCMTK is not installed")


def difference(path, expected, side=64):
    return np.abs(read_picture(path, side) - squashed(expected, side)).mean()


def by_dcmtk(path, folder):
    """The full-size picture through the first VOI table, else the first window. None where it cannot decode."""
    header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    voi = ["+Wl", "1"] if "VOILUTSequence" in header else ["+Wi", "1"] if "WindowCenter" in header else []
    for tool in ("dcmj2pnm", "dcml2pnm"):
        if not subprocess.run([tool, "-O", "+G", "+op", *voi, path, folder / "o.pgm"], capture_output=True).returncode:
            with Image.open(folder / "o.pgm") as image:
                return np.asarray(image) / 255
    return None


@needs_dcmtk
def test_real_files_look_as_dcmtk_renders_them(data, tmp_path):
    rendered = {path: by_dcmtk(path, tmp_path) for path in (data / "dicom").iterdir()}
    assert all("J2K" in path.name for path, picture in rendered.items() if picture is None)  # it has no such decoder
    differences = {path.name: difference(path, seen, 256) for path, seen in rendered.items() if seen is not None}
    assert len(differences) == 8
    assert max(differences.values()) < 0.01, differences


@needs_dcmtk
@pytest.mark.parametrize(
    "name",
    ["693_UNCR", "MR-SIEMENS-DICOM-WithOverlays", "OT-PAL-8-face", "US1_UNCR", "vlut_04"],
)
def test_pydicoms_samples_look_as_dcmtk_renders_them(name, tmp_path):
    path = PYDICOM_DATA / f"{name}.dcm"
    assert difference(path, by_dcmtk(path, tmp_path)) < 0.01


def test_six_encodings_of_one_film_give_one_picture(data):
    original = read_picture(PYDICOM_DATA / "RG3_UNCR.dcm", 256)
    pictures = {path.stem[4:]: read_picture(path, 256) for path in (data / "dicom").glob("RG3_*")}
    assert len(pictures) == 6
    for name in ("JLSL", "JPLL", "RLE"):
        assert np.array_equal(pictures[name], original)
    for name in ("J2KR", "J2KI", "JPLY"):
        assert np.abs(pictures[name] - original).mean() < 0.004


def test_jpeg_2000_of_odd_size_is_decoded_small_and_gives_the_same_picture(monkeypatch):
    monkeypatch.setattr(imagecodecs, "jpeg2k_decode", None)  # the full-size route
    small, whole = (read_picture(PYDICOM_DATA / f"RG1_{name}.dcm", 256) for name in ("J2KR", "UNCR"))
    assert np.abs(small - whole).mean() < 0.005


@needs_dcmtk
@pytest.mark.parametrize(
    "command",
    [
        "dcmconv +ti",
        "dcmconv +tb",
        "dcmconv +td",
        "dcmconv +ti -F",
        "dcmconv +te -F",
        "dcmconv +tb -F",
        "dcmconv +ti -F +g",
        "dcmconv +tb -F +g",
        "dcmcrle",
        "dcmcjpeg +e1",
        "dcmcjpeg +el +sv 6",
        "dcmcjpeg +e1 +fs 4 -ot",
        "dcmcjpeg +ee +bt +q 95",
        "dcmcjpeg +eb +q 95 +Wi 1",
        "dcmcjpeg +ep +be +q 95 +Wi 1",
        "dcmcjpls +el",
        "dcmcjpls +en",
    ],
)
def test_every_syntax_that_dcmtk_writes_gives_the_same_picture(command, tmp_path):
    plain = write_dicom(tmp_path / "plain", TWELVE, WindowCenter=2048, WindowWidth=4096)
    subprocess.run([*command.split(), plain, tmp_path / "IM0001"], check=True, capture_output=True)
    assert difference(tmp_path / "IM0001", FILM) < 0.01


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEG2000Lossless, lambda samples: imagecodecs.jpeg2k_encode(samples, codecformat="J2K", bitspersample=12)),
        (uid.JPEG2000Lossless, lambda samples: imagecodecs.jpeg2k_encode(samples, codecformat="JP2")),
        (uid.JPEG2000Lossless, lambda samples: imagecodecs.jpeg2k_encode(samples, codecformat="J2K", resolutions=1)),
        (uid.HTJ2KLossless, lambda samples: imagecodecs.htj2k_encode(samples, reversible=True)),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    ],
    ids=["JPEG 2000", "in a JP2 box", "one level", "high-throughput", "JPEG-LS with a SPIFF header"],
)
def test_other_encoders_give_the_same_picture(syntax, encode, tmp_path):
    large = film(rows=601, columns=555)
    samples = stored(large, 12)
    assert difference(write_dicom(tmp_path / "f", samples, syntax=syntax, frame=encode(samples)), large) < 0.01


def test_jpeg_xl_gives_the_same_picture(tmp_path):
    frame = imagecodecs.jpegxl_encode(TWELVE, lossless=True, bitspersample=12)
    path = write_dicom(tmp_path / "f", TWELVE, syntax=uid.HTJ2KLossless, frame=frame)  # pydicom cannot write JPEG XL
    path.write_bytes(path.read_bytes().replace(uid.HTJ2KLossless.encode(), b"1.2.840.10008.1.2.4.110"))
    assert difference(path, FILM) < 0.01


@pytest.mark.parametrize("shape", [None, "INVERSE"])
def test_monochrome1_is_inverted_once_after_its_window(shape, tmp_path):
    twin = write_dicom(tmp_path / "2", TWELVE, WindowCenter=1500, WindowWidth=2000)
    inverse = write_dicom(
        tmp_path / "1",
        4095 - TWELVE,
        WindowCenter=4096 - 1500,
        WindowWidth=2000,
        PhotometricInterpretation="MONOCHROME1",
        PresentationLUTShape=shape,
    )
    assert np.abs(read_picture(inverse, 64) - read_picture(twin, 64)).max() < 0.001


def test_a_voi_table_beats_the_windows_and_is_scaled_by_its_real_range(tmp_path):
    entries = 1023 * np.linspace(0, 1, 4096) ** 2  # 10 bits, declared as 16
    windows = {"WindowCenter": [100, 3000], "WindowWidth": [200, 500]}
    assert difference(write_dicom(tmp_path / "f", TWELVE, VOILUTSequence=table(entries), **windows), FILM**2) < 0.01


def test_the_first_of_several_windows_is_applied(tmp_path):
    path = write_dicom(tmp_path / "f", TWELVE, WindowCenter=[1024, 3000], WindowWidth=[2048, 500])
    assert difference(path, np.clip(2 * FILM, 0, 1)) < 0.01


@needs_dcmtk
@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(
    "attributes",
    [
        {"VOILUTFunction": "SIGMOID", "WindowCenter": 1500, "WindowWidth": 1200},
        {"RescaleSlope": 2, "RescaleIntercept": -1000, "WindowCenter": 3000, "WindowWidth": 5000},
        {"ModalityLUTSequence": table(16 * np.arange(4096)[::-1]), "WindowCenter": 30000, "WindowWidth": 40000},
        {"VOILUTSequence": table(np.linspace(0, 65535, 2000), first=1000)},
    ],
    ids=["sigmoid", "rescale", "modality table", "VOI table"],
)
def test_the_pipelines_steps_come_in_dcmtks_order(attributes, photometric, tmp_path):
    path = write_dicom(tmp_path / "f", TWELVE, PhotometricInterpretation=photometric, **attributes)
    assert difference(path, by_dcmtk(path, tmp_path)) < 0.01


@pytest.mark.parametrize("width", [0, None])
def test_a_window_with_no_width_is_left_out(width, tmp_path):
    assert difference(write_dicom(tmp_path / "f", TWELVE, WindowCenter=0, WindowWidth=width), FILM) < 0.01


def test_twelve_bits_that_are_declared_as_sixteen_are_not_dark(tmp_path):
    assert difference(write_dicom(tmp_path / "f", TWELVE, bits=16), (FILM - 0.05) / 0.9) < 0.02


def test_an_overlay_in_the_unused_bits_is_dropped(tmp_path):
    marked = TWELVE.copy()
    marked[::2] |= 0x8000
    assert difference(write_dicom(tmp_path / "f", marked), FILM) < 0.01


def test_a_lossy_overshoot_stays_white(tmp_path):
    samples = stored(FILM, 10)
    samples[100:200] = 1030
    frame = imagecodecs.jpeg8_encode(samples, 95, bitspersample=12)
    path = write_dicom(tmp_path / "f", samples, bits=10, syntax=uid.JPEGExtended12Bit, frame=frame)
    assert read_picture(path, 64)[25:40].min() > 0.99


@given(
    seed=st.integers(0, 99),
    size=st.tuples(st.integers(128, 500), st.integers(128, 500)),
    bits=st.sampled_from([8, 10, 12, 14, 15, 16]),
    signed=st.booleans(),
    inverse=st.booleans(),
    slope=st.sampled_from([1, 0.5, 3]),
    intercept=st.integers(-2000, 2000),
    window=st.tuples(st.floats(0.3, 0.7), st.floats(0.5, 1.2), st.sampled_from(["LINEAR", "LINEAR_EXACT", "SIGMOID"])),
    syntax=st.sampled_from([*uid.UncompressedTransferSyntaxes, uid.RLELossless]),
)
def test_any_film_looks_as_pydicoms_full_size_pipeline_shows_it(
    tmp_path_factory, seed, size, bits, signed, inverse, slope, intercept, window, syntax
):
    samples, low = stored(film(seed, *size), bits), -(2 ** (bits - 1)) * signed
    if signed:
        samples = (samples.astype(int) + low).astype(f"i{samples.itemsize}")
    image = dataset(
        samples,
        bits=bits,
        syntax=uid.ExplicitVRLittleEndian if syntax.is_compressed else syntax,
        PhotometricInterpretation="MONOCHROME1" if inverse else "MONOCHROME2",
        RescaleSlope=slope,
        RescaleIntercept=intercept,
        WindowCenter=round((low + window[0] * 2**bits) * slope + intercept),
        WindowWidth=round(window[1] * 2**bits * slope),
        VOILUTFunction=window[2],
    )
    shown = apply_windowing(apply_modality_lut(samples, image), image)
    shown = (shown - (low * slope + intercept)) / ((2**bits - 1) * slope)
    if syntax.is_compressed:
        image.compress(syntax)
    path = save(image, tmp_path_factory.mktemp("film") / "f")
    assert difference(path, 1 - shown if inverse else shown, 32) < 0.02
