import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from safetensors.numpy import save

from commands import tksg
from tksg.bundle.manifest import STUDIES, TRAINED, Bundle, hashed_id
from tksg.bundle.retrieval import ReportIndex
from tksg.datasets.examples import Example
from tksg.datasets.loading import read_dataset
from tksg.datasets.unseen import calibration_record, require_unseen, seen_studies, training_record
from tksg.errors import TksgError
from tksg.tables import write_table


@pytest.fixture(autouse=True)
def key(tmp_path, monkeypatch):
    monkeypatch.setenv("TKSG_SITE_KEY", str(tmp_path / "site.key"))
    return tmp_path / "site.key"


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("films")
    for n in range(9):
        coarse = np.random.default_rng(n).integers(30, 220, (48, 48), np.uint8)
        cv2.imwrite(str(folder / f"{n}.png"), cv2.resize(coarse, (256, 256), interpolation=cv2.INTER_CUBIC))
    return [Example(f"A{n}", (folder / f"{n}.png",), "", "", f"00{n}1") for n in range(9)]


@pytest.fixture
def site(studies, tmp_path):
    """Trained on the first three studies, and calibrated on the next three."""
    starter = Bundle.open()
    trained = starter.amend(tmp_path / "site", {TRAINED: training_record(starter.manifest.salt, studies[:3])})
    return trained.amend(trained.folder, calibration_record(trained, studies[3:6]))


def countable(bundle, names):
    """The names that anyone who holds the bundle can find in it."""
    held = {code for name in (TRAINED, STUDIES) for a in bundle.arrays(name).values() for code in a.ravel().tolist()}
    return [name for name in names if hashed_id(bundle.manifest.salt, name) in held]


def test_a_study_is_known_by_its_id_its_patient_or_a_copy_of_its_film(site, studies, tmp_path):
    film = cv2.resize(cv2.imread(str(studies[1].images[0]), 0), (700, 800))
    cv2.imwrite(str(tmp_path / "copy.jpg"), film)
    copy = Example("new", (tmp_path / "copy.jpg",), "", "", "other")
    later, fresh = replace(studies[6], patient="41"), studies[7:]
    with pytest.raises(TksgError) as error:
        require_unseen(site, [studies[0], copy, later, *fresh])
    assert "was trained on 1 of these studies (A0)" in str(error.value)
    assert "was trained on the films of 1 of these studies, under other ids (new)" in str(error.value)
    assert "was calibrated on the patients of 1 of these studies (A6)" in str(error.value)
    assert require_unseen(site, fresh) == []
    assert require_unseen(site, studies[3:], uses=["trained"]) == []


def test_a_bundle_that_has_left_the_site_gives_up_no_id_and_still_knows_its_films(site, studies, key):
    assert countable(site, [name for s in studies for name in (s.id, s.patient, s.patient.lstrip("0"))]) == []
    assert not any(key.read_bytes().strip() in path.read_bytes() for path in site.folder.glob("*.json"))
    key.unlink()
    assert list(seen_studies(site, studies)) == [study.id for study in studies[:6]]
    assert "patients could not be checked" in require_unseen(site, studies[6:])[0]


def test_a_bundle_of_format_1_refuses_its_studies_and_is_sealed_when_it_is_built_on(studies, tmp_path):
    starter = Bundle.open()
    codes = np.array([hashed_id(starter.manifest.salt, name) for name in ("A0", "0001")], np.uint64)
    nodes = starter.studies["nodes"]
    index = {"ids": codes[:1].repeat(len(nodes)), "patients": codes[1:].repeat(len(nodes)), "nodes": nodes}
    old = starter.amend(tmp_path / "old", {TRAINED: save({"ids": codes[:1]}), STUDIES: save(index)})
    new = old.amend(tmp_path / "new", calibration_record(old, studies[8:]))
    for bundle in old, new:
        assert list(seen_studies(bundle, [studies[0], replace(studies[1], patient="0001"), studies[2]])) == ["A0", "A1"]
    assert f"{codes[0]:016x}" not in ReportIndex(old).shown_ids(["A0"])
    assert (countable(old, ["A0", "0001"]), countable(new, ["A0", "0001"])) == (["A0", "0001"], [])


def test_a_public_bundle_is_checked_anywhere_and_takes_no_sites_patient_for_its_own(studies, tmp_path, monkeypatch):
    starter, nih = Bundle.open(), replace(studies[1], issuer="ChestX-ray14")
    with monkeypatch.context() as patch:
        patch.setenv("TKSG_SITE_KEY", "public")
        record = training_record(starter.manifest.salt, [studies[0], nih])
    public = starter.amend(tmp_path / "public", {TRAINED: record})
    asked = [replace(studies[2], id="A0"), replace(studies[3], patient=nih.patient, issuer=nih.issuer)]
    assert list(seen_studies(public, asked)) == ["A0", "A3"]
    assert require_unseen(public, [replace(studies[4], patient="0001"), replace(studies[5], patient="0011")]) == []


def test_an_index_holds_a_whole_manifest_and_two_builds_share_no_id(tmp_path, key):
    rows = [(f"A{n}", f"{n}.png", f"The heart is enlarged. A {n} mm nodule.", f"P{n}") for n in range(20)]
    write_table(tmp_path / "m.csv", ["study", "image", "report", "patient"], rows)
    shown = []
    for name in "ab":
        assert "holds 20 reports" in tksg("index", "build", tmp_path / "m.csv", "--out", tmp_path / name).stdout
        found = tksg("index", "search", "--text", "heart", "--count", 20, "--model", tmp_path / name, "--json")
        shown += [match["id"] for match in json.loads(found.stdout)]
    assert len(set(shown)) == 40
    bundle = Bundle.open(tmp_path / "a")
    assert countable(bundle, [name for row in rows for name in (row[0], row[3])]) == []
    index = ReportIndex(bundle)
    own, index.count = index.shown_ids(["A7"]), 20
    key.unlink()
    passed_over = {*shown[:20]} - {s.id for s in index.retrieve(np.ones(index.index.dim, np.float32), "P7")[1]}
    assert {*own} <= passed_over
    assert len(own) == 1 <= len(passed_over) <= 3


def test_a_patients_split_does_not_change_as_the_manifest_grows(tmp_path):
    def splits(count, zeros=""):
        rows = [(f"A{n}", f"{n}.png", "Clear lungs.", f"{zeros}{n + 1}") for n in range(count)]
        write_table(tmp_path / "m.csv", ["study", "image", "report", "patient"], rows)
        return [study.split for study in read_dataset(tmp_path / "m.csv", need_films=False)]

    whole = splits(400)
    assert all(splits(count) == whole[:count] for count in (1, 7, 50, 51))
    assert splits(50, "00") == whole[:50]
    assert [whole.count(name) / 400 for name in ("train", "val", "test")] == pytest.approx([0.7, 0.1, 0.2], abs=0.05)
