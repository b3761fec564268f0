import json
import subprocess
import sys

import numpy as np
import pytest

from commands import tksg
from tksg.arrays import unit
from tksg.bundle.manifest import INDEX, STUDIES, WEIGHTS, Bundle
from tksg.bundle.retrieval import ReportIndex, index_files
from tksg.datasets.examples import Example
from tksg.datasets.unseen import seen_studies
from tksg.errors import TksgError
from tksg.tables import write_table

GRANULOMA = "A granuloma lies in the left lung."
ROWS = [
    ["007", f"HISTORY: Mr Kowalczyk, cough.\nFINDINGS: {GRANULOMA}\nElectronically signed by Dr Who", "a"],
    ["008", "The heart is enlarged.", "b"],
    ["009", "Ohne Befund.", "c"],
]


@pytest.fixture
def table(tmp_path):
    write_table(tmp_path / "reports.csv", ["ID", "Report", "Patient"], ROWS)
    return tmp_path / "reports.csv"


def nearest(bundle, *query):
    return json.loads(tksg("index", "search", *query, "--model", bundle, "--json").stdout)


def test_a_site_adds_its_reports_with_no_torch_and_no_text(tiny_bundle, table, tmp_path):
    arguments = ["index", "add", str(table), "--model", str(tiny_bundle.folder), "--out", str(tmp_path / "site")]
    script = f"import sys; sys.modules['torch'] = None; from tksg_cli.main import app; app({arguments})"
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "holds 26 reports" in ended.stdout
    assert "vocabulary: 009" in ended.stdout
    assert "patient data" in ended.stderr
    site = Bundle.open(tmp_path / "site")
    assert site.manifest.files[WEIGHTS] == tiny_bundle.manifest.files[WEIGHTS]
    assert nearest(site.folder, "--text", GRANULOMA)[0] == {
        "id": next(iter(ReportIndex(site).shown_ids(["007"]))),
        "score": 1,
        "study": None,
        "report": None,
    }
    assert not any(GRANULOMA.encode() in path.read_bytes() for path in site.folder.iterdir())
    with pytest.raises(TksgError, match=r"already holds 2 of these reports \(007, 008\)"):
        tksg("index", "add", table, "--model", site.folder, "--out", tmp_path / "again")
    assert not (tmp_path / "again").exists()


def test_text_is_kept_only_on_request_and_a_new_index_drops_it(tiny_bundle, tiny_dataset, table, tmp_path):
    built = tksg("index", "build", table, "--model", tiny_bundle.folder, "--out", tmp_path / "a", "--with-text")
    assert "report text, which is patient data" in built.stderr
    found = nearest(tmp_path / "a", tiny_dataset.with_name("1-0.png"))
    assert {(match["study"], match["report"]) for match in found} == {("007", GRANULOMA), ("008", ROWS[1][1])}
    assert seen_studies(Bundle.open(tmp_path / "a"), [Example("s30", (), "", "", "new")])
    tksg("index", "build", tiny_dataset, "--model", tmp_path / "a", "--out", tmp_path / "b")
    assert not (tmp_path / "b" / "reports.json").exists()
    assert len(Bundle.open(tmp_path / "b").studies["ids"]) == 24


def test_an_index_that_grew_finds_what_brute_force_does_and_never_the_patients_own(tiny_bundle, tmp_path):
    random, salt = np.random.default_rng(0), tiny_bundle.manifest.salt
    vectors = unit(random.normal(size=(150, 8)))[random.integers(150, size=400)]
    ids, patients, old = [str(n) for n in range(400)], [f"p{n % 7}" for n in range(400)], None
    for part in slice(250), slice(250, 400):
        files = index_files(vectors[part], ids[part], patients[part], salt, old)
        assert set(files) == {INDEX, STUDIES}
        old = ReportIndex(tiny_bundle.amend(tmp_path / "grown", files))
    rows = {shown: int(study) for shown, study in old.shown_ids(ids).items()}
    assert old.index.element_count == len(np.unique(vectors, axis=0))
    for query in unit(random.normal(size=(30, 8))):
        mean, similar = old.retrieve(query, "p3")
        found = [rows[case.id] for case in similar]
        best = np.sort((vectors @ query)[np.array(patients) != "p3"])[::-1][:4]
        assert vectors[found] @ query == pytest.approx(best, abs=1e-5)
        assert mean == pytest.approx(vectors[found].mean(0), abs=1e-5)
        assert all(patients[row] != "p3" for row in found)
