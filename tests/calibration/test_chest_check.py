from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from safetensors.numpy import load, save

from tiny import write_dataset
from tksg.backends.self_test import phantom
from tksg.datasets.loading import read_dataset
from tksg.drafting.chest_check.check import ChestCheck
from tksg.drafting.chest_check.network import Kind, standardised
from tksg.drafting.chest_check.verdicts import PROBLEMS, emptiness
from tksg.errors import TksgError
from tksg.inputs.pictures import read_picture
from tksg_calibration.chest_check import loop, sources
from tksg_calibration.chest_check.fit import accepting, fit_check
from tksg_calibration.chest_check.samples import Film, sample
from tksg_calibration.chest_check.shapes import SIDE, spread
from tksg_calibration.chest_check.synthetic import NEGATIVES
from tksg_calibration.chest_check.train import exported


@pytest.fixture(scope="module")
def shipped():
    return ChestCheck.shipped()


@pytest.fixture(scope="module")
def phantoms(tmp_path_factory):
    """The test split's files do not exist, so a fit that reads one fails."""
    studies = read_dataset(write_dataset(tmp_path_factory.mktemp("phantoms"), studies=22, val=4))
    return [replace(study, images=(Path("absent"),)) if study.split == "test" else study for study in studies]


def test_a_site_teaches_it_new_films_and_their_faults(shipped, phantoms):
    steps, chest = [], read_picture(phantoms[0].images[0], SIDE)
    check = ChestCheck(load(save(fit_check(shipped, phantoms, advance=lambda *step: steps.append(step)))))
    upright, *faulty = map(check.judge, [chest, np.rot90(chest, 2).copy(), np.rot90(chest).copy(), 1 - chest])
    assert (upright.view, upright.mirrored) == ("frontal", False)
    assert [v.problem for v in faulty] == [PROBLEMS[kind] for kind in (Kind.UPSIDE_DOWN, Kind.SIDEWAYS, Kind.NEGATIVE)]
    assert steps == [(done + 1, len(steps)) for done in range(len(steps))]


def test_a_refit_refuses_what_the_site_names_and_forgets_nothing(shipped, data, tmp_path):
    def views(check, paths):
        return [check.judge(read_picture(path, SIDE)).view for path in paths]

    laterals = [s.path for s in sources.iu_xray(data / "iu-xray") if s.kind is Kind.LATERAL and s.split == "val"]
    chests = sources.files(data / "anatomy" / "shenzhen" / "images")
    (notes := tmp_path / "notes.txt").write_text("No picture.")
    check = ChestCheck(fit_check(shipped, [], [*chests[:20], notes], laterals[:20]))
    assert views(check, chests[20:40]) == ["frontal"] * 20
    assert views(shipped, laterals[:20]).count(None) <= 1
    assert views(check, laterals[:20]) == [None] * 20
    strangers = sources.files(data / "children")[::8] + sources.files(data / "other-parts")[::18]
    assert views(check, strangers).count(None) >= views(shipped, strangers).count(None) - 1


def test_too_few_films_and_a_folder_with_no_picture_are_refused(shipped, phantoms, tmp_path):
    with pytest.raises(TksgError, match=r"at least 20 frontal films.*there are \d\."):
        fit_check(shipped, phantoms[:6])
    with pytest.raises(TksgError, match="None of the 1 files"):
        fit_check(shipped, phantoms, others=[tmp_path / "gone.png"])


def test_the_check_for_phantoms_takes_one_for_a_whole_pa_film(shipped):
    verdict = ChestCheck(accepting(shipped)).judge(phantom(SIDE))
    assert (verdict.view, verdict.mirrored, verdict.projection, verdict.anatomy.not_shown) == (
        "frontal",
        False,
        "PA",
        (),
    )


@pytest.mark.parametrize("negative", NEGATIVES, ids=lambda negative: negative.__name__)
def test_each_synthetic_negative_is_a_picture_and_differs_each_time(negative):
    first, second = (spread(negative(phantom(SIDE), np.random.default_rng(seed))) for seed in (0, 1))
    assert first.shape == (SIDE, SIDE)
    assert np.isfinite(first).all()
    assert emptiness(first) is None
    assert np.abs(first - second).mean() > 0.01


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    """Two dark lungs, of which the patient's right is the larger, and a heart."""
    labels, path = np.zeros((SIDE, SIDE), np.uint8), tmp_path_factory.mktemp("masks") / "mask.png"
    labels[40:200, 30:115], labels[40:200, 165:220], labels[130:200, 115:165] = 2, 1, 3
    cv2.imwrite(str(path), labels)
    return sources.with_masks(
        Film.of(np.where(np.isin(labels, (1, 2)), 0, 1).astype(np.float32), Kind.FRONTAL, "PA"), path
    )


def test_masks_sides_and_cuts_follow_the_picture(masked):
    made = [sample(masked, np.random.default_rng(seed), faults=0.2) for seed in range(150)]
    assert {one.kind for one in made} == {Kind.FRONTAL, Kind.UPSIDE_DOWN, Kind.SIDEWAYS, Kind.NEGATIVE}
    frontals = [one for one in made if one.kind == Kind.FRONTAL]
    for one in (one for one in frontals if one.cut[[0, 2]].max() < 1):  # a deep cut can take a whole lung
        first, second, heart = one.masks.transpose(2, 0, 1) > 0.5
        assert np.argwhere(first)[:, 1].mean() < np.argwhere(second)[:, 1].mean()
        assert one.picture[::2, ::2][first].mean() < one.picture[::2, ::2][heart].mean()
        if not one.cut.any():
            assert (first.sum() < second.sum()) == one.mirrored
    assert (np.array([one.cut for one in frontals]) == 1).any(0).all()


def test_training_resumes_to_the_same_weights_and_exports_what_it_trained(masked, tmp_path, monkeypatch):
    def kill(message):
        if message.startswith("Step 6 "):
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "BATCH", 2)
    monkeypatch.setattr(loop, "SAVE_EVERY", 6)
    groups = [loop.Group([masked], 1), loop.Group([Film.of(phantom(SIDE), Kind.FRONTAL)], 1)]
    whole = loop.train(groups, tmp_path / "whole", 9, print, pretrained=False)
    with pytest.raises(KeyboardInterrupt):
        loop.train(groups, tmp_path / "killed", 9, kill, pretrained=False)
    resumed = loop.train(groups, tmp_path / "killed", 9, print, pretrained=False)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())

    found = ChestCheck(exported(whole, groups, np.random.default_rng(0), 120)).network(masked.picture)
    for ours, theirs in zip(found, whole(torch.from_numpy(standardised(masked.picture))[None, None]), strict=True):
        np.testing.assert_allclose(ours, theirs[0].detach(), atol=0.02)
