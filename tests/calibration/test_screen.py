from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load, save

from tiny import write_dataset
from tksg.backends.self_test import phantom
from tksg.bundle.preprocessing import Preprocessing, prepare
from tksg.datasets.loading import read_dataset
from tksg.drafting.chest_check.verdicts import PROBLEMS, Kind, Screen, emptiness
from tksg.errors import TksgError
from tksg.inputs.pictures import read_picture
from tksg.tables import read_table
from tksg_calibration.chest_check.augmentation import SIDE, spread
from tksg_calibration.chest_check.fit import fit_screen
from tksg_calibration.chest_check.samples import Film, lessons
from tksg_calibration.chest_check.synthetic import NEGATIVES
from tksg_calibration.chest_check.views import guess_views
from tksg_train.model.swin import Swin, SwinConfig


@pytest.fixture(scope="module")
def encode():
    """An untrained trunk of 16 features."""
    torch.manual_seed(0)
    trunk = Swin(SwinConfig("", width=8, depths=(1, 1), heads=(1, 2), window=4)).eval()

    @torch.no_grad()
    def features(pictures):
        pixels = np.stack([prepare(picture, Preprocessing(side=trunk.side)) for picture in pictures])
        return trunk(torch.from_numpy(pixels)).numpy()

    return features


def judged(arrays, encode, pictures):
    pictures = [np.ascontiguousarray(picture) for picture in pictures]
    return list(map(Screen(load(save(arrays))).judge, pictures, encode(pictures)))


@pytest.fixture(scope="module")
def drawings(tmp_path_factory):
    """Frontal views only. The test split's files do not exist, so a fit that reads one fails."""
    studies = read_dataset(write_dataset(tmp_path_factory.mktemp("drawings"), studies=26, val=4))
    return [replace(study, images=(Path("absent"),)) if study.split == "test" else study for study in studies]


def test_a_small_data_set_of_one_view_gives_a_working_check_and_the_same_one_each_time(encode, drawings):
    steps = []
    arrays = fit_screen(encode, drawings, SIDE, advance=lambda *step: steps.append(step))
    chest = read_picture(drawings[0].images[0], SIDE)
    upright, *faulty = judged(arrays, encode, [chest, np.rot90(chest, 2), np.rot90(chest), 1 - chest])
    assert upright.view == "frontal"
    assert [v.problem for v in faulty] == [PROBLEMS[kind] for kind in (Kind.UPSIDE_DOWN, Kind.SIDEWAYS, Kind.NEGATIVE)]
    assert steps == [(done + 1, len(steps)) for done in range(len(steps))]
    assert save(fit_screen(encode, drawings, SIDE)) == save(arrays)


def test_too_few_films_are_refused_with_their_number(encode, drawings):
    with pytest.raises(TksgError, match=r"at least 20 frontal films.*has 2 and 6\."):
        fit_screen(encode, drawings[:6], SIDE)


@pytest.mark.parametrize("negative", NEGATIVES, ids=lambda negative: negative.__name__)
def test_each_made_up_negative_is_a_picture_and_differs_each_time(negative):
    first, second = (spread(negative(phantom(SIDE), np.random.default_rng(seed))) for seed in (0, 1))
    assert first.shape == (SIDE, SIDE)
    assert np.isfinite(first).all()
    assert emptiness(first) is None
    assert np.abs(first - second).mean() > 0.01


def test_lessons_cover_every_kind_and_stay_between_black_and_white():
    films = [Film.of(phantom(SIDE), view) for view in ("frontal", "lateral")]
    made = [pair for seed in range(60) for pair in lessons(films[seed % 2], films, np.random.default_rng(seed))]
    assert {kind for _, kind in made} == set(Kind)
    assert all(picture.dtype == np.float32 and 0 <= picture.min() <= picture.max() <= 1.001 for picture, _ in made)


@pytest.fixture(scope="module")
def iu(data):
    """The train studies, and each image's true view."""
    folder = data / "iu-xray"
    views = {
        folder / "images" / row["image"]: row["view"] for row in read_table(folder / "views.csv", ["image", "view"])
    }
    return [study for study in read_dataset(folder) if study.split == "train"], views


@pytest.mark.parametrize("present", [("frontal", "lateral"), ("frontal",)])
def test_views_are_found_without_labels(iu, present):
    studies, views = iu
    paths = [path for study in studies[:80] for path in study.images if views[path] in present]
    guesses = guess_views(read_picture(path, SIDE) for path in paths)
    assert np.mean([guess == views[path] for guess, path in zip(guesses, paths, strict=True)]) >= 0.98


def test_forty_real_studies_teach_views_faults_and_sides(encode, iu):
    studies, views = iu
    arrays = fit_screen(encode, studies[:32] + [replace(study, split="val") for study in studies[32:40]], SIDE)
    paths = [path for study in studies[100:150] for path in study.images]
    verdicts = judged(arrays, encode, (read_picture(path, SIDE) for path in paths))
    assert np.mean([verdict.view == views[path] for verdict, path in zip(verdicts, paths, strict=True)]) >= 0.93

    frontals = [read_picture(path, SIDE) for path in paths if views[path] == "frontal"]
    assert np.mean([verdict.mirrored for verdict in judged(arrays, encode, frontals)]) <= 0.15
    assert np.mean([verdict.mirrored for verdict in judged(arrays, encode, map(np.fliplr, frontals))]) >= 0.85
    for change in (np.flipud, np.rot90, lambda film: 1 - film):
        assert np.mean([verdict.view is None for verdict in judged(arrays, encode, map(change, frontals))]) >= 0.93
