import json

import numpy as np

from films import write_dicom, write_png
from tksg.drafting.chest_check.verdicts import Verdict, emptiness
from tksg.tables import write_table
from tksg_bench.screen import measure


class Lenient:
    """Takes all but an empty picture for a frontal film."""

    def judge(self, picture, features):
        return Verdict(None, problem) if (problem := emptiness(picture)) else Verdict("frontal")


def test_the_bench_counts_what_a_lenient_check_gets_wrong(tmp_path, monkeypatch):
    iu, views = tmp_path / "iu-xray", {"v.png": "lateral", "t.png": "frontal"}
    for name in (*(iu / "images" / name for name in views), tmp_path / "other-site/a", tmp_path / "not-chest/hand"):
        write_png(name)
    write_table(iu / "views.csv", ["image", "view"], list(views.items()))
    splits = {
        split: [{"id": split, "image_path": [f"{split[0]}.png"], "report": "Normal."}] for split in ("val", "test")
    }
    (iu / "annotation.json").write_text(json.dumps(splits))
    write_dicom(tmp_path / "dicom" / "RG1.dcm")
    write_dicom(tmp_path / "data" / "leg.dcm")
    (tmp_path / "data" / "notes.txt").write_text("No picture.")
    monkeypatch.setattr("tksg_bench.screen.files", lambda package: tmp_path)

    rows = list(measure(np.stack, Lenient(), 256, tmp_path))
    counts = {name.strip(): (right, total) for name, right, total in rows}
    assert counts["IU test studies accepted"] == counts["other-site accepted as frontal"] == (1, 1)
    assert counts["IU val and test images with the right view"] == (1, 2)
    assert counts["blank: refused with that reason"] == counts["DICOM samples of a chest accepted"] == (1, 1)
    assert counts["negative: refused with that reason"] == counts["mirrored: flagged"] == (0, 1)
    assert counts["pydicom-data's other files that can be read"] == (1, 2)
    assert [row[1:] for row in rows[-3:]] == [(1, 1), (0, 1), (0, 1)]
