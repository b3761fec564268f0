import cv2
import imagecodecs
import numpy as np
import pytest
from PIL import ExifTags, Image

from films import film, squashed, stored
from tksg.inputs.files import read_source
from tksg.inputs.pictures import read_picture

FILM = film()
EIGHT = stored(FILM, 8)


def palette():
    """Entries in no order, so that the indices alone are noise."""
    order = np.random.default_rng(0).permutation(256).astype(np.uint8)
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[EIGHT])
    image.putpalette(np.repeat(order, 3).tobytes())
    return image


def assert_is_the_film(path):
    assert np.abs(read_picture(path, 64) - squashed(FILM)).mean() < 0.01
    assert read_source(str(path)).size == FILM.shape


@pytest.mark.parametrize(
    ("image", "formats"),
    [
        pytest.param(Image.fromarray(EIGHT), "PNG JPEG TIFF BMP", id="8 bits"),
        pytest.param(Image.fromarray(stored(FILM, 16)), "PNG TIFF", id="16 bits"),
        pytest.param(Image.fromarray(stored(FILM, 16).astype(">u2")), "TIFF", id="big-endian"),
        pytest.param(Image.fromarray(stored(FILM, 12)), "PNG TIFF", id="12 in 16"),
        pytest.param(Image.fromarray(stored(FILM, 10).astype(np.int32)), "TIFF", id="10 in 32"),
        pytest.param(Image.fromarray(FILM.astype(np.float32)), "TIFF", id="float"),
        pytest.param(Image.fromarray(EIGHT).convert("RGB"), "PNG JPEG TIFF BMP", id="RGB"),
        pytest.param(Image.fromarray(EIGHT).convert("RGBA"), "PNG TIFF BMP", id="RGBA"),
        pytest.param(Image.fromarray(EIGHT).convert("LA"), "PNG TIFF", id="grey and alpha"),
        pytest.param(Image.fromarray(EIGHT).convert("CMYK"), "JPEG TIFF", id="CMYK"),
        pytest.param(palette(), "PNG TIFF BMP", id="palette"),
    ],
)
def test_any_depth_and_mode_gives_the_same_picture_under_any_name(image, formats, tmp_path):
    for kind in formats.split():
        image.save(tmp_path / "film.dat", kind)
        assert_is_the_film(tmp_path / "film.dat")


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("channels", [3, 4])
def test_deep_colour_keeps_its_low_bits(suffix, channels, tmp_path):
    planes = [stored(FILM, 10)] * 3 + [np.full(FILM.shape, 65535, np.uint16)]
    cv2.imwrite(str(tmp_path / f"f{suffix}"), np.dstack(planes[:channels]))
    assert_is_the_film(tmp_path / f"f{suffix}")


@pytest.mark.parametrize(
    "content",
    [
        imagecodecs.jpeg8_encode(stored(FILM, 12), 95, bitspersample=12),
        imagecodecs.jpeg8_encode(EIGHT, 95) + b"a phone's trailer" * 100,
        imagecodecs.tiff_encode(255 - EIGHT, photometric="miniswhite"),
        imagecodecs.tiff_encode(65535 - stored(FILM, 16), photometric="miniswhite"),
        imagecodecs.tiff_encode(stored(FILM, 16), compression="lzw", bigtiff=True),
    ],
    ids=["12-bit JPEG", "JPEG with a trailer", "white is zero", "white is zero in 16 bits", "BigTIFF"],
)
def test_rarer_kinds_give_the_same_picture(content, tmp_path):
    (tmp_path / "f").write_bytes(content)
    assert_is_the_film(tmp_path / "f")


@pytest.mark.parametrize(
    ("kind", "bits", "mode"),
    [("JPEG", 8, "L"), ("JPEG", 8, "RGB"), ("PNG", 16, "I;16"), ("TIFF", 8, "L"), ("TIFF", 8, "RGB")],
)
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_applied_once(kind, bits, mode, orientation, turns, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.rot90(stored(FILM, bits), turns)).convert(mode).save(tmp_path / "f", kind, exif=exif)
    assert_is_the_film(tmp_path / "f")


def test_a_jpeg_of_the_models_size_is_not_resampled(tmp_path):
    Image.fromarray(stored(film(0, 256, 256), 8)).save(tmp_path / "f.jpg")
    with Image.open(tmp_path / "f.jpg") as image:
        assert np.array_equal(read_picture(tmp_path / "f.jpg", 256), np.asarray(image, np.float32) / 255)


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_a_large_film_gives_the_picture_of_a_small_one(kind, tmp_path):
    Image.fromarray(stored(film(0, 2021, 1843), 8)).save(tmp_path / "f", kind, compress_level=1)
    assert np.abs(read_picture(tmp_path / "f", 64) - squashed(FILM)).mean() < 0.01


def test_shrinking_eight_bits_adds_no_rounding_noise(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (512, 512), np.uint8)
    Image.fromarray(noise).save(tmp_path / "f.png")
    assert np.abs(255 * read_picture(tmp_path / "f.png", 64) - squashed(noise)).max() < 0.01
