import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from commands import tksg
from films import write_dicom
from servers import isolated
from tksg.inputs.pictures import read_picture

data_store = pytest.importorskip("data_store")
pytest.importorskip("ray")


def test_a_cluster_gives_the_same_records_as_one_process_though_a_worker_is_killed(tmp_path):
    film = np.round(read_picture(Path(data_store.__file__).parent / "data" / "RG1_UNCR.dcm", 300) * 4095)
    for number in range(64):
        pixels = film[number % 8 :, number // 8 :].astype(np.uint16)
        write_dicom(tmp_path / "in" / f"{number}.dcm", pixels, seed=number, StudyInstanceUID=f"1.{100 + number}")
    with TemporaryDirectory() as scratch:  # short, since Ray's sockets lie below it
        script = Path(__file__).parents[1] / "ray_cluster.py"
        command = isolated(sys.executable, script, tmp_path / "in", tmp_path / "spread", scratch)
        ended = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert re.search("killed with 32 done; status 0", ended.stdout), ended.stdout + ended.stderr[-3000:]
    tksg("report", tmp_path / "in", "--out", tmp_path / "alone", "--backend", "cpu")
    assert (tmp_path / "spread/reports.jsonl").read_text() == (tmp_path / "alone/reports.jsonl").read_text()
    assert "64 done in an earlier run" in tksg("report", tmp_path / "in", "--out", tmp_path / "spread").stdout
