"""A good film gives the plain film's picture, whatever is wrong with its display tags or lies around it."""

import imagecodecs
import numpy as np
import pytest
from pydicom import uid

from films import dataset, film, save, squashed, stored, table, write_dicom
from tksg.bundle.preprocessing import Preprocessing, prepare
from tksg.inputs.conventions import Conventions, remedies
from tksg.inputs.files import read_film, read_source
from tksg.inputs.pictures import whole_picture

FILM = film(rows=200, columns=180)
TWELVE = stored(FILM, 12)
TRIMMED, AS_RELEASED = Preprocessing(128, 128, trim=True), Preprocessing(128, 128)
WINDOW = {"WindowCenter": 2048, "WindowWidth": 4096}


def read(path, settings=TRIMMED, **conventions):
    return read_film(read_source(str(path), Conventions(**conventions)), settings, 100)


def is_the_film(picture, expected=FILM, tolerance=0.02):
    plain = squashed(expected, 128).astype(np.float32)
    return np.abs(prepare(picture.pixels, TRIMMED) - prepare(plain, TRIMMED)).mean() < tolerance


def short_table():
    (item,) = table(np.arange(4096))
    item.LUTData = item.LUTData[:100]
    return [item]


@pytest.mark.parametrize(
    ("tags", "flag"),
    [
        ({"WindowCenter": 20000, "WindowWidth": 2000}, "window gives no usable picture, so its range"),
        ({"WindowCenter": -5000, "WindowWidth": 100, "VOILUTFunction": "SIGMOID"}, "so its range"),
        ({"WindowCenter": 2048, "WindowWidth": 1}, "so its range"),
        ({"WindowCenter": 32768, "WindowWidth": 65536}, "so its range"),
        ({"WindowCenter": [10, 2048], "WindowWidth": [20, 4096]}, "so its next window"),
        ({"VOILUTSequence": table(np.arange(256), bits=8), **WINDOW}, "VOI table gives no usable picture"),
        ({"VOILUTSequence": table(np.full(4096, 65535)), **WINDOW}, "so its window"),
        ({"VOILUTSequence": short_table()}, "so its range"),
        ({"ModalityLUTSequence": short_table(), **WINDOW}, "modality table is damaged"),
        ({"ShutterShape": "CIRCULAR"}, "shutter is damaged"),
        ({"ShutterShape": "CIRCULAR", "CenterOfCircularShutter": [0, 0], "RadiusOfCircularShutter": 0}, "shutter"),
    ],
)
def test_a_step_that_leaves_no_picture_gives_way_to_the_next_with_a_flag(tags, flag, tmp_path):
    picture = read(write_dicom(tmp_path / "f", TWELVE, **tags))
    assert is_the_film(picture)
    assert [flag in raised for raised in picture.flags] == [True]


def test_a_table_for_signed_values_may_give_its_first_as_unsigned(tmp_path):
    signed = TWELVE.astype(np.int16) - 2048
    picture = read(write_dicom(tmp_path / "f", signed, VOILUTSequence=table(np.arange(4096), first=65536 - 2048)))
    assert is_the_film(picture)
    assert not picture.flags


@pytest.mark.parametrize("bits", [14, 16])
@pytest.mark.parametrize("syntax", [uid.JPEG2000Lossless, uid.JPEGLSLossless])
def test_a_stream_that_is_deeper_than_bits_stored_is_read_whole(syntax, bits, tmp_path):
    deep = stored(FILM, bits)
    frame = imagecodecs.jpegls_encode(deep) if syntax == uid.JPEGLSLossless else imagecodecs.jpeg2k_encode(deep)
    picture = read(write_dicom(tmp_path / "f", TWELVE, syntax=syntax, frame=frame, **WINDOW))
    assert is_the_film(picture)
    assert f"{bits} bits" in picture.flags[0]


def test_raw_pixels_that_are_declared_as_jpeg_are_read(tmp_path):
    assert is_the_film(read(write_dicom(tmp_path / "in", TWELVE, syntax=uid.JPEGLosslessSV1, frame=TWELVE.tobytes())))
    path = write_dicom(tmp_path / "bare", TWELVE)
    path.write_bytes(path.read_bytes().replace(b"\x14\x001.2.840.10008.1.2.1\0", b"\x16\x001.2.840.10008.1.2.4.70"))
    assert is_the_film(read(path))


@pytest.mark.parametrize(
    ("photometric", "shape", "polarity", "inverted", "option"),
    [
        ("MONOCHROME1", "IDENTITY", "either", True, "--polarity lut-shape"),
        ("MONOCHROME1", "IDENTITY", "lut-shape", False, "--polarity photometric"),
        ("MONOCHROME2", "INVERSE", "either", True, "--polarity photometric"),
        ("MONOCHROME2", "INVERSE", "photometric", False, "--polarity lut-shape"),
        ("MONOCHROME1", None, "lut-shape", True, None),
    ],
)
def test_polarity_tags_that_disagree_are_flagged_and_a_site_chooses(
    photometric, shape, polarity, inverted, option, tmp_path
):
    path = write_dicom(tmp_path / "f", TWELVE, PhotometricInterpretation=photometric, PresentationLUTShape=shape)
    picture = read(path, polarity=polarity)
    assert is_the_film(picture, 1 - FILM if inverted else FILM)
    assert [remedy.option for remedy in remedies(picture.flags)] == [option] * bool(option)


@pytest.mark.parametrize(
    ("dtype", "padding", "limit"), [("u2", 65535, None), ("u2", 60000, 65535), ("i2", -32768, None)]
)
def test_padding_is_black_and_left_out_of_the_range(dtype, padding, limit, tmp_path):
    image = dataset(np.pad(TWELVE.astype(dtype), 20, constant_values=limit or padding), bits=16)
    image.add_new("PixelPaddingValue", "US", padding % 65536)
    if limit:
        image.add_new("PixelPaddingRangeLimit", "US", limit)
    path = save(image, tmp_path / "f")
    assert is_the_film(read(path))
    whole = whole_picture(path)
    assert (whole[:20].max(), whole[20:-20, 20:-20].max()) == (0, 1)


ROWS, COLUMNS = np.mgrid[1:201, 1:181]
BITMAP = ROWS + COLUMNS < 100


@pytest.mark.parametrize(
    ("tags", "covered"),
    [
        (
            {
                "ShutterShape": ["RECTANGULAR", "CIRCULAR"],
                **{"ShutterLeftVerticalEdge": 21, "ShutterRightVerticalEdge": 170},
                **{"ShutterUpperHorizontalEdge": 1, "ShutterLowerHorizontalEdge": 150},
                **{"CenterOfCircularShutter": [90, 100], "RadiusOfCircularShutter": 85},
            },
            (COLUMNS < 21) | (COLUMNS > 170) | (ROWS > 150) | (np.hypot(ROWS - 90, COLUMNS - 100) > 85),
        ),
        ({"ShutterShape": "POLYGONAL", "VerticesOfThePolygonalShutter": [1, 1, 1, 180, 180, 180]}, ROWS > COLUMNS),
        ({"ShutterShape": "BITMAP", "ShutterOverlayGroup": 0x6000}, BITMAP),
    ],
    ids=["rectangle and circle", "polygon", "bitmap"],
)
def test_a_shutter_of_any_shape_is_black(tags, covered, tmp_path):
    image = dataset(TWELVE, **tags)
    for element, value in {0x10: 200, 0x11: 180, 0x100: 1}.items():
        image.add_new((0x6000, element), "US", value)
    image.add_new(0x60003000, "OW", np.packbits(BITMAP, bitorder="little").tobytes())
    assert np.array_equal(whole_picture(save(image, tmp_path / "f")) == 0, covered)


@pytest.mark.parametrize("shade", [0, 2000, 4095])
@pytest.mark.parametrize("widths", [30, ((0, 40), (0, 0)), ((15, 0), (50, 10))], ids=["frame", "below", "uneven"])
def test_borders_are_trimmed_only_where_the_bundle_says_so(widths, shade, tmp_path):
    path = write_dicom(tmp_path / "f", np.pad(TWELVE, widths, constant_values=shade), **WINDOW)
    assert is_the_film(read(path))
    released = read(path, AS_RELEASED)
    if shade == 0 and widths == ((0, 40), (0, 0)):
        assert "cut off" in released.reason
    else:
        assert is_the_film(released, np.pad(FILM, widths, constant_values=shade / 4095))


def test_a_film_with_air_beside_it_and_no_border_is_not_trimmed(tmp_path):
    body = np.hypot((ROWS - 150) / 140, (COLUMNS - 90) / 70) < 1
    path = write_dicom(tmp_path / "f", TWELVE * body)
    assert np.array_equal(read(path).pixels, read(path, AS_RELEASED).pixels)


def test_a_small_field_on_a_large_plate_stays_sharp(tmp_path):
    sharp = np.kron(np.random.default_rng(0).uniform(0.2, 0.8, (64, 64)), np.ones((4, 4)))
    assert is_the_film(read(write_dicom(tmp_path / "f", np.pad(stored(sharp, 12), 256))), sharp)


@pytest.mark.parametrize("start", [170 * 180 + 70, 90 * 180], ids=["within a row", "over half"])
def test_a_cut_off_file_is_not_taken_for_a_collimated_one(start, tmp_path):
    samples = TWELVE.copy()
    samples.reshape(-1)[start:] = 0
    assert "cut off" in read(write_dicom(tmp_path / "f", samples)).reason


@pytest.mark.parametrize(
    ("orientation", "store"),
    [
        ("LF", np.copy),
        ("FR", np.rot90),
        ("RH", lambda upright: np.rot90(upright, 2)),
        ("HL", lambda upright: np.rot90(upright, 3)),
        ("LH", np.flipud),
        ("FL", np.transpose),
    ],
)
def test_a_film_is_put_upright_and_its_boxes_stay_on_the_stored_image(orientation, store, tmp_path):
    marked = 0.8 * FILM
    marked[20:60, 90:135] = 1
    samples = np.pad(store(stored(marked, 12)), ((10, 30), (40, 0)), constant_values=2000)
    picture = read(path := write_dicom(tmp_path / "f", samples, PatientOrientation=list(orientation)))
    assert is_the_film(picture, marked)
    assert len(picture.flags) == (orientation != "LF")
    rows, columns = np.nonzero(whole_picture(path) == 1)
    box = np.divide([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], samples.shape[::-1] * 2)
    assert picture.framing.stored_box([0.5, 0.1, 0.75, 0.3]) == pytest.approx(box, abs=0.001)
    assert np.abs(picture.whole / 255 - whole_picture(path, 100)).mean() < 0.01
