from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter, ImageOps
from sklearn.datasets import load_sample_images

from films import film
from tksg.bundle.manifest import Bundle
from tksg.datasets.loading import read_dataset
from tksg.drafting.chest_check.outline import MIRROR, outline, trimmed
from tksg.drafting.chest_check.verdicts import (
    BLANK,
    NOISE,
    PROBLEMS,
    Kind,
    Screen,
    Verdict,
    choose,
    emptiness,
    lopsided,
    refusal,
)
from tksg.drafting.drafter import Drafter
from tksg.errors import TksgError
from tksg.inputs.pictures import read_picture

SIDE = 256
FRONTAL, MIRRORED, LATERAL = Verdict("frontal"), Verdict("frontal", mirrored=True), Verdict("lateral")
LEG, TURNED = Verdict(None, PROBLEMS[Kind.OTHER]), Verdict(None, PROBLEMS[Kind.SIDEWAYS])


def smooth(seed=0):
    return film(seed, SIDE, SIDE).astype(np.float32)


@pytest.mark.parametrize(
    ("verdicts", "used"),
    [
        ([FRONTAL], [0]),
        ([LATERAL, FRONTAL], [1, 0]),
        ([FRONTAL, FRONTAL, LATERAL, LATERAL], [0, 2]),
        ([LEG, FRONTAL, TURNED, FRONTAL, FRONTAL], [1, 3]),
        ([MIRRORED, FRONTAL], [1]),
        ([MIRRORED, LATERAL], [0, 1]),
        ([LATERAL, TURNED], []),
        ([], []),
    ],
)
def test_a_study_is_read_from_its_first_frontal_and_first_lateral_film(verdicts, used):
    assert choose(verdicts) == used


@given(st.lists(st.sampled_from([FRONTAL, MIRRORED, LATERAL, LEG, TURNED]), max_size=6))
def test_a_refused_picture_is_never_used_and_two_frontal_films_face_the_same_way(verdicts):
    used = [verdicts[index] for index in choose(verdicts)]
    assert bool(used) == (FRONTAL in verdicts or MIRRORED in verdicts)
    assert not any(verdict.problem for verdict in used)
    assert not {FRONTAL, MIRRORED} <= set(used)


def test_a_refusal_gives_each_reason_once():
    assert refusal([TURNED]) == TURNED.problem
    assert "lateral film alone" in refusal([LATERAL, LATERAL])
    reason = refusal([TURNED, LATERAL, LEG, TURNED])
    assert reason.count(TURNED.problem) == reason.count(LEG.problem) == 1


@pytest.mark.parametrize("grey", [0, 0.4, 1])
def test_a_blank_film_is_blank_with_a_marker_and_faint_noise_too(grey):
    picture = np.full((SIDE, SIDE), grey, np.float32)
    assert emptiness(picture) == BLANK
    picture += np.random.default_rng(0).normal(0, 0.005, picture.shape)
    assert emptiness(cv2.rectangle(picture, (200, 20), (216, 44), 0.7, -1)) == BLANK


def test_noise_is_empty_but_a_noisy_or_faint_film_is_not():
    noise = np.random.default_rng(0).random((SIDE, SIDE), np.float32)
    assert emptiness(noise) == NOISE
    assert emptiness((smooth() + noise) / 2) is None
    assert emptiness(smooth() / 16) is None


def test_the_mirror_table_gives_the_outline_of_the_mirror_image():
    picture = smooth()
    np.testing.assert_allclose(outline(picture)[MIRROR], outline(picture[:, ::-1].copy()), atol=2e-3)
    assert np.abs(outline(picture)[MIRROR] - outline(picture)).mean() > 0.1


def test_the_outline_ignores_brightness_contrast_and_flat_margins():
    picture = smooth()
    np.testing.assert_allclose(outline(0.3 * picture + 0.2), outline(picture), atol=2e-3)
    np.testing.assert_array_equal(trimmed(np.pad(picture, ((10, 30), (50, 0)))), picture)


@pytest.mark.parametrize("side", [4, 7])
def test_mirrored_patches_are_lopsided_the_other_way(side):
    grid = np.random.default_rng(0).standard_normal((side, side, 5), np.float32)
    seen, reflected = (lopsided(patches.reshape(-1, 5)) for patches in (grid, grid[:, ::-1]))
    assert np.abs(seen).min() > 1e-4
    np.testing.assert_allclose(seen, -reflected, atol=1e-6)


@pytest.mark.parametrize("arrays", [{}, {"format": np.array([99])}])
def test_a_check_of_another_format_is_refused(arrays):
    with pytest.raises(TksgError, match="tksg calibrate"):
        Screen(arrays)


@pytest.fixture(scope="module")
def starter():
    return Drafter(Bundle.open(), "cpu")


@pytest.fixture(scope="module")
def judge(starter):
    def verdicts(pictures):
        pictures = [cv2.resize(np.array(p, np.float32), (SIDE, SIDE), interpolation=cv2.INTER_AREA) for p in pictures]
        return list(map(starter.screen.judge, pictures, starter.encode(pictures)))

    return verdicts


@pytest.fixture(scope="module")
def samples():
    return Path(str(files("data_store") / "data"))


@pytest.fixture(scope="module")
def chest(samples):
    return read_picture(samples / "RG1_UNCR.dcm", SIDE)


def test_the_starter_accepts_a_chest_film_however_it_was_exported(judge, chest):
    image = Image.fromarray(np.round(255 * chest).astype(np.uint8))
    exports = [
        image,
        ImageOps.equalize(image),
        ImageOps.expand(image, 40, "white"),
        ImageOps.pad(image, (400, 256)),
        image.rotate(8, Image.Resampling.BILINEAR),
        image.filter(ImageFilter.UnsharpMask),
    ]
    assert judge(np.asarray(export) / 255 for export in exports) == [FRONTAL] * len(exports)


def test_the_starter_says_what_is_wrong_with_a_turned_negative_or_mirrored_film(judge, chest):
    reasons = [verdict.problem for verdict in judge([*(np.rot90(chest, k) for k in (1, 2, 3)), 1 - chest, 0 * chest])]
    for word, reason in zip(["sideways", "upside down", "sideways", "negative", "blank"], reasons, strict=True):
        assert word in reason
    assert judge([np.fliplr(chest)]) == [MIRRORED]


def test_the_starter_refuses_other_body_parts_slices_patterns_and_photographs(judge, samples):
    names = "RG3_UNCR", "693_UNCR", "MR2_UNCR", "US1_UNCR", "OT-PAL-8-face", "mlut_18", "vlut_04"
    pictures = [read_picture(samples / f"{name}.dcm", SIDE) for name in names]
    pictures += [photograph.mean(2) / 255 for photograph in load_sample_images().images]
    assert [verdict.view for verdict in judge(pictures)] == [None] * len(pictures)


def test_features_that_are_not_numbers_never_pass(starter, chest):
    assert starter.screen.judge(chest, np.full_like(starter.encode([chest])[0], np.nan)).problem


def test_the_starter_tells_the_views_of_real_studies(judge, data):
    studies = [study for study in read_dataset(data / "iu-xray") if study.split == "val"][:10]
    verdicts = judge(read_picture(path, SIDE) for study in studies for path in study.images[:2])
    assert verdicts == [FRONTAL, LATERAL] * 10
