import numpy as np
import pytest

from tksg.datasets.examples import Example
from tksg.datasets.labels import read_labels, write_labels
from tksg.datasets.truth import covered
from tksg.errors import TksgError
from tksg.findings import FINDINGS


def read(tmp_path, content):
    (tmp_path / "labels.csv").write_text(content)
    return read_labels(tmp_path / "labels.csv")


def test_written_labels_are_read_back_with_uncertain_as_unknown(tmp_path):
    write_labels(tmp_path / "l.csv", {"007": {"Edema": "positive", "Fracture": "uncertain", "Pneumonia": "negative"}})
    expected = [{"Edema": 1, "Fracture": np.nan}.get(name, 0) for name in FINDINGS]
    np.testing.assert_array_equal(read_labels(tmp_path / "l.csv")["007"], expected)


def test_a_finding_with_no_column_is_unknown(tmp_path):
    labels = read(tmp_path, "id;EDEMA;Fracture\na;1,0;0.0\n")["a"]
    np.testing.assert_array_equal(labels, [{"Edema": 1, "Fracture": 0}.get(name, np.nan) for name in FINDINGS])


def test_mesh_codes_give_findings_and_unindexed_studies_are_unknown(tmp_path):
    labels = read(tmp_path, 'id,Problems\na,"Fractures, Bone; cardiac shadow;Spine"\nb,No Indexing\nc,\n')
    assert [FINDINGS[at] for at in np.flatnonzero(labels["a"])] == ["Cardiomegaly", "Fracture"]
    assert np.isnan([labels["b"], labels["c"]]).all()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,Edema\na,maybe\n", "study a has 'maybe' under Edema"),
        ("id,Edema\na,0.7\n", "'0.7'"),
        ("id,Edema\na,1\na,0\n", "repeated ids: a"),
        ("id,Edema\n,1\n", "has no id"),
        ("id,Edema\n", "no study"),
        ("id,Oedema\na,1\n", "columns named"),
    ],
)
def test_a_faulty_table_is_refused(tmp_path, content, message):
    with pytest.raises(TksgError, match=f"labels.csv.*{message}"):
        read(tmp_path, content)


def test_yes_and_no_under_chestx_ray14s_names_are_read_and_may_cover_a_part(tmp_path):
    labels = read(
        tmp_path,
        "Image ID,Patient ID,Abnormal,Effusion,Mass,Nodule,Pleural Thickening,Infiltration\n"
        "a.jpg,1,YES,NO,NO,YES,YES,NO\nb.jpg,2,NO,NO,NO,NO,NO,NO\n",
    )
    known = {study: {n: v for n, v in zip(FINDINGS, row, strict=True) if v >= 0} for study, row in labels.items()}
    assert known["a"] == {"No Finding": 0, "Pleural Effusion": 0, "Lung Lesion": 1, "Pleural Other": 1}
    assert known["b"] == {"No Finding": 1, "Pleural Effusion": 0, "Lung Lesion": 0, "Pleural Other": 0}
    studies = [Example(name, (), "", "", name) for name in "bc"]
    assert covered(studies, tmp_path / "labels.csv") == studies[:1]
