"""The shipped bundle, on real films."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from films import write_dicom
from tksg import Reporter
from tksg.backends.cpu import LONE_RUNS, CpuBackend
from tksg.bundle.manifest import STARTER, Bundle
from tksg.datasets.loading import read_splits
from tksg.drafting.drafter import Drafter
from tksg.findings import KINDS
from tksg.inference.stages import Inference, Request
from tksg.inputs.pictures import read_picture
from tksg.language.labeler import Labeler, strongest
from tksg_bench.card import measure

data_store = pytest.importorskip("data_store")
RG1 = Path(data_store.__file__).parent / "data" / "RG1_UNCR.dcm"
SAID = {"present": "positive", "possible": "uncertain", "absent": "negative"}


@pytest.fixture(scope="module")
def reporter():
    with Reporter(backend="cpu") as reporter:
        yield reporter


def test_it_fits_its_budget():
    assert sum(path.stat().st_size for path in STARTER.iterdir()) <= 30 << 20


def test_the_demo_opens_no_socket_and_imports_no_torch():
    script = """
import sys
seen = []
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and seen.append(event))
from tksg_cli.main import app
status = app(["demo", "--backend", "cpu"], standalone_mode=False)
print(status, seen, "torch" in sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "IMPRESSION:\n1. " in output
    assert output.splitlines()[-1] == "0 [] False"


def test_one_film_saved_six_ways_gives_the_same_probabilities(reporter, tmp_path):
    film = read_picture(RG1, 512).astype(float)
    eight, twelve = np.round(film * 255).astype(np.uint8), np.round(film * 4095).astype(np.uint16)
    Image.fromarray(eight).save(tmp_path / "8.png")
    Image.fromarray(eight).convert("RGBA").save(tmp_path / "rgba.png")
    Image.fromarray(twelve).save(tmp_path / "12.png")
    Image.fromarray(np.round(film * 65535).astype(np.uint16)).save(tmp_path / "16.png")
    for seed, (name, pixels) in enumerate((("MONOCHROME2", twelve), ("MONOCHROME1", 4095 - twelve))):
        write_dicom(tmp_path / name, pixels, seed=seed, StudyInstanceUID=f"1.{seed}", PhotometricInterpretation=name)
    found = np.array([[f.probability for f in record.findings.values()] for record in reporter.report(tmp_path)])
    assert found.shape == (6, 14)
    assert np.ptp(found, axis=0).max() < 0.02


def test_an_int8_study_does_not_depend_on_its_batch(data):
    starter = Bundle.open()
    inference, studies = Inference(starter, CpuBackend(starter)), read_splits(data / "iu-xray")[1][:16]
    pictures = [read_picture(path, 256) for study in studies for path in study.images[:2]]
    views = inference.encode(pictures)
    assert np.array_equal(inference.encode(pictures[5:6])[0].features, views[5].features)
    requests = [Request(views[start : start + 2]) for start in range(0, len(views), 2)]
    for request, batched in zip(requests, inference.answer(requests), strict=True):
        (alone,) = inference.answer([request])
        assert alone.hypothesis.tokens == batched.hypothesis.tokens
        assert np.array_equal(alone.detection.maps, batched.detection.maps)


def test_each_draft_says_what_its_findings_say_and_no_more(reporter, data):
    folders = [study.images[0].parent for study in read_splits(data / "iu-xray")[1][:40]]
    records = [record for record in reporter.report(folders, group="folder") if record.status == "reported"]
    assert len(records) >= 38
    for record in records:
        said = strongest(Labeler().sentences(record.report))
        for name, finding in record.findings.items():
            if name not in ("No Finding", *KINDS):  # a wider finding is left to its kind
                assert said.get(name) == SAID.get(finding.state), (name, record.report)
        assert any("not validated at this site" in flag for flag in record.flags)
        assert not {"<", "XXXX"} & set(record.report.replace("<", "< ").split())


def test_it_has_the_figures_of_its_model_card(data):
    """On another processor, int8 may move a few studies across a threshold."""
    rows, whole = measure(Drafter(Bundle.open(), "cpu"), data / "iu-xray", data / "iu-xray/sections.csv", "test")
    card = (STARTER / "README.md").read_text("utf-8").partition("| iu-xray |")[2]
    stated = {cells[0]: cells[1:] for line in card.splitlines()[::-1] if (cells := line.strip("| ").split(" | "))}
    for name, positives, area, *_ in rows:
        assert (int(positives), float(area)) == pytest.approx(tuple(map(float, stated[name][:2])), abs=0.021)
    for name, tolerance in ("Mean AUROC", 0.005), ("Mean F1", 0.03):
        assert float(whole[name]) == pytest.approx(float(stated[name][0]), abs=tolerance)
    for name in whole.keys() - {"Mean AUROC", "Mean F1"}:
        assert int(whole[name].split()[0]) == pytest.approx(int(stated[name][0].split()[0]), abs=8)


def test_a_lone_study_takes_more_threads_and_gives_the_same_bits():
    starter = Bundle.open()
    backend = CpuBackend(starter)
    backend.threads, picture = 2, read_picture(RG1, 256)
    inference = Inference(starter, backend)
    found = [inference.answer([Request(inference.encode([picture]))])[0].detection.maps for _ in range(LONE_RUNS + 1)]
    assert backend.lone_session("encode").session.get_session_options().intra_op_num_threads == 2
    assert np.array_equal(found[0], found[-1])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_drafting_wakes_none_of_numpys_threads():
    """They would spin on the model's cores for 0.1 s after each study."""
    script = f"""
import os, time, numpy, psutil
def spent():
    time.sleep(0.5)
    return sum(t.user_time + t.system_time for t in psutil.Process().threads() if t.id in theirs)
theirs = {{thread.id for thread in psutil.Process().threads()}} - {{os.getpid()}}
import tksg
reporter = tksg.Reporter(backend="cpu")
before = spent()
reporter.report({str(RG1)!r})
print(spent() - before)
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    assert float(subprocess.check_output([sys.executable, "-c", script], env=environment)) == 0
