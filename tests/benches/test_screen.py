import numpy as np

from films import write_png
from tksg.drafting.chest_check.check import ChestCheck
from tksg_bench.screen import Bench, cut_off
from tksg_calibration.chest_check.fit import accepting


def test_the_bench_counts_what_a_lenient_check_gets_wrong(tmp_path):
    for name in "other-site/a.png", "not-chest/hand.png":
        write_png(tmp_path / name)
    (tmp_path / "not-chest" / "notes.txt").write_text("No picture.")
    assert list(Bench(ChestCheck(accepting(ChestCheck.shipped())), tmp_path).rows()) == [
        ("other-site accepted as frontal", 1, 1),
        ("  not flagged as mirrored", 1, 1),
        ("  mirrored: flagged", 0, 1),
        ("hands refused", 0, 1),
    ]


def test_a_cut_loses_a_quarter_of_the_lungs_at_the_named_edge():
    lungs = np.zeros((200, 200))
    lungs[20:180, 40:160] = 1
    for edge, border in enumerate((np.s_[:, 0], np.s_[0], np.s_[:, -1], np.s_[-1])):
        rest = cut_off(lungs, lungs, edge)
        assert abs(rest.sum() / lungs.sum() - 0.75) < 0.01
        assert rest[border].any()


def test_kept_apart_films_meet_the_marks(data):
    bench = Bench(ChestCheck.shipped(), data)
    (shoulders,) = bench.other_part(data / "other-parts" / "shoulder")
    lungs, heart, whole, noticed, _ = bench.masks(data / "anatomy" / "jsrt")
    assert shoulders.value >= 0.97
    assert min(lungs.value, whole.value, noticed.value) >= 0.95
    assert heart.value >= 0.9
