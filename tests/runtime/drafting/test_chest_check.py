from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter, ImageOps
from sklearn.datasets import load_sample_images

from films import film
from tksg.datasets.loading import read_dataset
from tksg.drafting.chest_check import version_1
from tksg.drafting.chest_check.check import SHIPPED, ChestCheck
from tksg.drafting.chest_check.network import Kind
from tksg.drafting.chest_check.verdicts import BLANK, NOISE, PROBLEMS, Verdict, choose, emptiness, refusal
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


def test_version_1s_mirror_table_gives_the_outline_of_the_mirror_image():
    picture = smooth()
    mirrored = version_1.outline(picture[:, ::-1].copy())
    np.testing.assert_allclose(version_1.outline(picture)[version_1.MIRROR], mirrored, atol=2e-3)


@pytest.mark.parametrize(("checksum", "kept"), [(version_1.SHIPPED[0], False), ("a site's", True)])
def test_a_version_1_check_is_kept_only_where_a_site_fitted_it(checksum, kept):
    bundle = SimpleNamespace(
        manifest=SimpleNamespace(files={version_1.FILE: checksum}), arrays=lambda _: {"axes": np.ones(1)}
    )
    assert ChestCheck.of(bundle).needs_features == kept


@pytest.mark.parametrize("arrays", [{}, {"format": np.array([99])}])
def test_a_check_of_another_format_is_refused(arrays):
    with pytest.raises(TksgError, match="tksg calibrate"):
        ChestCheck(arrays)


def test_the_shipped_check_is_small():
    assert SHIPPED.stat().st_size <= 5 << 20


@pytest.fixture(scope="module")
def judge():
    check = ChestCheck.shipped()
    return lambda picture: check.judge(
        cv2.resize(np.array(picture, np.float32), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    )


@pytest.fixture(scope="module")
def samples():
    return Path(str(files("data_store") / "data"))


@pytest.fixture(scope="module")
def chest(samples):
    return read_picture(samples / "RG1_UNCR.dcm", SIDE)


def test_a_chest_film_is_accepted_as_whole_however_it_was_exported(judge, chest):
    image = Image.fromarray(np.round(255 * chest).astype(np.uint8))
    exports = [
        image,
        ImageOps.equalize(image),
        ImageOps.expand(image, 40, "white"),
        ImageOps.pad(image, (400, 256)),
        image.rotate(8, Image.Resampling.BILINEAR),
        image.filter(ImageFilter.UnsharpMask),
    ]
    verdicts = [judge(np.asarray(export) / 255) for export in exports]
    assert {(v.view, v.mirrored, v.projection, v.anatomy.not_shown) for v in verdicts} == {("frontal", False, "PA", ())}


def test_two_encodings_of_a_film_have_nearly_the_same_ratio(judge, chest):
    _, file = cv2.imencode(".jpg", np.round(255 * chest).astype(np.uint8), (cv2.IMWRITE_JPEG_QUALITY, 75))
    first, second = (judge(p).anatomy.measurements.cardiothoracic_ratio for p in (chest, cv2.imdecode(file, 0) / 255))
    assert first == pytest.approx(second, abs=0.005)


def test_it_says_what_is_wrong_with_a_turned_negative_or_mirrored_film(judge, chest):
    reasons = [judge(picture).problem for picture in [*(np.rot90(chest, k) for k in (1, 2, 3)), 1 - chest, 0 * chest]]
    for word, reason in zip(["sideways", "upside down", "sideways", "negative", "blank"], reasons, strict=True):
        assert word in reason
    assert judge(np.fliplr(chest)).mirrored


@pytest.mark.parametrize(
    ("kept", "part"),
    [
        (np.s_[70:], "apices"),
        (np.s_[:140], "bases"),
        (np.s_[:, 65:], "right lung edge"),
        (np.s_[:, :190], "left lung edge"),
    ],
)
def test_it_names_the_part_of_the_lungs_that_is_cropped_or_covered(judge, chest, kept, part):
    shuttered = np.zeros_like(chest)
    shuttered[kept] = chest[kept]
    assert judge(chest[kept]).anatomy.not_shown == judge(shuttered).anatomy.not_shown == (part,)


def test_it_refuses_other_body_parts_slices_patterns_and_photographs(judge, samples):
    names = "RG3_UNCR", "693_UNCR", "MR2_UNCR", "US1_UNCR", "OT-PAL-8-face", "mlut_18", "vlut_04"
    pictures = [read_picture(samples / f"{name}.dcm", SIDE) for name in names]
    pictures += [photograph.mean(2) / 255 for photograph in load_sample_images().images]
    assert [judge(picture).view for picture in pictures] == [None] * len(pictures)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_picture_that_is_not_numbers_never_passes(judge, chest):
    assert judge(np.where(chest > 0.9, np.nan, chest)).problem


def test_threads_that_share_it_get_the_same_verdicts(judge, chest):
    pictures = [chest, np.fliplr(chest), chest[70:], 1 - chest] * 3
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(judge, pictures)) == list(map(judge, pictures))


def test_it_tells_the_views_of_real_studies(judge, data):
    studies = [study for study in read_dataset(data / "iu-xray") if study.split == "val"][:10]
    views = [judge(read_picture(path, SIDE)).view for study in studies for path in study.images[:2]]
    assert views == ["frontal", "lateral"] * 10
