import numpy as np
import pytest

from tksg.drafting.anatomy import read_anatomy
from tksg.records import Measurements

SIDE, WHOLE = 56, [False] * 4
DOWN, ACROSS = (np.mgrid[:SIDE, :SIDE] + 0.5) / SIDE


def ellipse(x, y, wide, tall):
    return 25 * (1 - np.hypot((ACROSS - x) / wide, (DOWN - y) / tall)).astype(np.float32)


def chest(heart_width=0.4, left_height=0.7):
    """The picture and the masks of a chest that is 0.8 wide, with lungs from 0.1 down."""
    heart = ellipse(0.53, 0.55, heart_width / 2, 0.13)
    lungs = ellipse(0.27, 0.45, 0.17, 0.35), ellipse(0.73, 0.1 + left_height / 2, 0.17, left_height / 2)
    masks = np.stack([*(np.minimum(lung, -heart) for lung in lungs), heart])
    return np.where(masks[:2].max(0) > 0, 0.2, 0.8).astype(np.float32), masks


@pytest.mark.parametrize("width", [0.32, 0.4, 0.405, 0.5])
def test_the_ratio_and_its_lines_are_measured_to_less_than_a_pixel(width):
    found = read_anatomy(*chest(width), WHOLE).measurements
    assert found.cardiothoracic_ratio == pytest.approx(width / 0.8, abs=0.003)
    assert found.heart_line == pytest.approx([0.53 - width / 2, 0.55, 0.53 + width / 2, 0.55], abs=0.01)
    assert found.chest_line == pytest.approx([0.1, 0.45, 0.9, 0.45], abs=0.01)


def test_a_stray_piece_of_mask_changes_nothing():
    picture, masks = chest()
    before = read_anatomy(picture, masks.copy(), WHOLE)
    masks[:, -3:, :3] = 5
    assert read_anatomy(picture, masks, WHOLE) == before


def test_there_is_no_ratio_where_fluid_hides_the_heart_or_the_chest_wall():
    picture, masks = chest()
    picture[(DOWN > 0.42) & (ACROSS > 0.5)] = 0.8
    assert read_anatomy(picture, masks, WHOLE).measurements == Measurements()
    assert read_anatomy(*chest(left_height=0.3), WHOLE).measurements == Measurements()


@pytest.mark.parametrize(("edge", "part"), list(enumerate(["right lung edge", "apices", "left lung edge", "bases"])))
def test_only_a_cut_at_the_apices_leaves_the_ratio(edge, part):
    found = read_anatomy(*chest(), np.eye(4, dtype=bool)[edge])
    assert found.not_shown == (part,)
    assert (found.measurements != Measurements()) == (part == "apices")


def test_there_is_no_ratio_where_the_network_is_unsure_of_the_heart():
    picture, masks = chest()
    assert read_anatomy(picture, masks / 4, WHOLE).measurements == Measurements()


def test_a_mirrored_film_names_no_side():
    assert read_anatomy(*chest(), [True, False, True, False], mirrored=True).not_shown == ("lung edge",)


def test_sides_are_the_patients_and_zones_are_thirds_even_of_a_shortened_lung():
    found = read_anatomy(*chest(left_height=0.4), WHOLE)
    assert (found.side(0.45), found.side(0.55)) == ("right", "left")
    for x in 0.3, 0.7:
        assert [found.zone(x, y) for y in (0, 0.25, 0.45, 0.7, 1)] == ["upper", "upper", "middle", "lower", "lower"]


@pytest.mark.parametrize("lost", [[0], [1], [0, 1, 2]])
def test_a_lung_that_is_not_found_gives_no_ratio_and_still_gives_zones(lost):
    picture, masks = chest()
    masks[lost] = -5
    found = read_anatomy(picture, masks, WHOLE)
    assert found.measurements == Measurements()
    assert found.lungs[0][2] <= found.midline <= found.lungs[1][0]
    assert found.zone(0.3, 0.75) == found.zone(0.7, 0.75) == "lower"
