import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
from typer.testing import CliRunner

import stand_in
from films import write_dicom, write_png
from tksg import reporter
from tksg.errors import TksgError
from tksg.records import NOTICE
from tksg_cli.main import app

STUDIES = 150


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("in")
    for seed in range(STUDIES):
        write_png(folder / f"{seed}.png", seed)
    (folder / "notes.txt").touch()
    return folder


@pytest.fixture(scope="module")
def unbroken(folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    assert finish(folder, out).returncode == 0
    return contents(out)


@pytest.fixture
def tksg(monkeypatch):
    monkeypatch.setattr(reporter, "load_pipeline", stand_in.load_pipeline)
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def command(folder, out):
    return [*stand_in.COMMAND, "report", folder, "--out", out, "--format", "csv,txt,html"]


def finish(folder, out, **options):
    return subprocess.run(command(folder, out), capture_output=True, text=True, **options)


@contextmanager
def running(folder, out, seconds=0.03):
    """The command in a process group of its own, as in a terminal, with a drafter that takes its time."""
    with subprocess.Popen(
        command(folder, out),
        env=os.environ | {"STAND_IN_SECONDS": str(seconds)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def done(out):
    """The studies whose line is whole."""
    with suppress(FileNotFoundError):
        return [json.loads(line)["study"] for line in (out / "reports.jsonl").read_bytes().split(b"\n")[:-1]]
    return []


def wait_for(process, out, studies):
    assert "stand-in" in process.stderr.readline()
    while len(done(out)) < studies:
        assert process.poll() is None
        time.sleep(0.005)


def contents(out):
    return {path.relative_to(out): path.read_bytes() for path in out.rglob("*") if path.is_file()}


def test_the_summary_accounts_for_every_file_and_names_no_patient(tksg, tmp_path):
    write_dicom(tmp_path / "in/Doe Jane/1", seed=1)
    write_dicom(tmp_path / "in/Doe Jane/2", seed=2)
    shutil.copy(tmp_path / "in/Doe Jane/2", tmp_path / "in/Doe Jane/3")
    write_dicom(tmp_path / "in/leg", StudyInstanceUID="1.4", BodyPartExamined="LEG")
    os.truncate(write_dicom(tmp_path / "in/cut", StudyInstanceUID="1.5"), 9000)
    result = tksg("report", tmp_path / "in", "--out", tmp_path / "out", "--format", "CSV")
    assert result.exit_code == 1
    assert [line for line in result.stdout.splitlines() if not line.startswith("    ")] == [
        "5 files, 3 studies",
        "  reported 1 study (2 files)",
        "  refused  1 study (1 file)",
        "  failed   1 study (1 file)",
        "  skipped  1 file",
        "If the body part in the tags is wrong, use --ignore-tag body-part.",
        f"In {tmp_path / 'out'}: reports.jsonl, reports.csv, skipped.jsonl",
        f"To read the drafts: tksg review {tmp_path / 'out'}",
        NOTICE,
    ]
    assert result.stdout.count("              A1\n") == 2  # the studies that were not read are named
    assert "Doe" not in result.output
    assert tksg("report", tmp_path / "in/leg", "--out", tmp_path / "out", "--ignore-tag", "body-part").exit_code == 0


def test_nothing_to_do_is_status_2_with_the_cause(tksg, tmp_path):
    with pytest.raises(TksgError, match="No image was found"):
        tksg("report", tmp_path, "--out", tmp_path / "out")
    result = finish(tmp_path / "gone", tmp_path / "out")
    assert (result.returncode, result.stderr) == (2, f"tksg: {tmp_path / 'gone'} does not exist.\n")


def test_the_demo_prints_a_draft_of_rg1_and_writes_nothing(tksg, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = tksg("demo")
    assert result.exit_code == 0
    assert all(part in result.stdout for part in (NOTICE, "FINDINGS: ", "RG1_UNCR.dcm (frontal, used)"))
    assert not list(tmp_path.iterdir())


def test_the_command_line_starts_without_the_heavy_libraries():
    script = "import sys, tksg_cli.main; print({'numpy', 'cv2', 'pydicom', 'onnxruntime', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_run_killed_at_20_random_moments_ends_like_an_unbroken_one(folder, unbroken, tmp_path):
    chance, before, readers = random.Random(0), [], []
    # While it starts, while it drafts, and while it writes the formats
    for studies in [None] * 2 + [0] + sorted(chance.sample(range(STUDIES), 13)) + [STUDIES] * 4:
        with running(folder, tmp_path) as process:
            if studies is not None:
                wait_for(process, tmp_path, studies)
            readers += psutil.Process(process.pid).children()
            time.sleep(chance.uniform(0, 0.3 if studies is None else 0.04))
        assert process.returncode == -signal.SIGKILL or studies == STUDIES
        now = done(tmp_path)
        assert (now[: len(before)], len(set(now))) == (before, len(now))
        before = now
    assert f"({STUDIES} done in an earlier run)" in finish(folder, tmp_path).stdout
    assert contents(tmp_path) == unbroken
    assert readers
    for reader in readers:
        with suppress(psutil.NoSuchProcess):
            assert reader.status() == psutil.STATUS_ZOMBIE


def test_ctrl_c_stops_quietly_and_the_same_command_resumes(folder, unbroken, tmp_path):
    with running(folder, tmp_path, seconds=0.5) as process:
        wait_for(process, tmp_path, 1)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(30) == 130
        assert process.stderr.read() == "Stopped. The same command resumes from here.\n"
    earlier = len(done(tmp_path))
    assert f"({earlier} done in an earlier run)" in finish(folder, tmp_path).stdout
    assert contents(tmp_path) == unbroken


def test_a_full_disk_leaves_nothing_half_written_and_the_same_command_resumes(folder, unbroken, tmp_path):
    journal = next(content for path, content in unbroken.items() if path.name == "reports.jsonl")
    for room in (100, len(journal) // 2, len(journal) - 1):  # full at the first picture, in the journal, at its end
        result = finish(
            folder, tmp_path, preexec_fn=lambda room=room: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        )
        assert result.returncode == 2
        assert "the same command resumes" in result.stderr
        for path, content in contents(tmp_path).items():
            assert content == b"".join(unbroken[path].splitlines(keepends=True)[: len(content.splitlines())])
    assert STUDIES // 2 < len(done(tmp_path)) < STUDIES
    assert finish(folder, tmp_path).returncode == 0
    assert contents(tmp_path) == unbroken


def test_a_second_run_on_the_same_output_folder_is_turned_away(folder, unbroken, tmp_path):
    with running(folder, tmp_path) as first:
        wait_for(first, tmp_path, 1)
        first.send_signal(signal.SIGSTOP)
        second = finish(folder, tmp_path)
        first.send_signal(signal.SIGCONT)
        assert first.wait(60) == 0
    assert second.returncode == 2
    assert "Another run is writing" in second.stderr
    assert contents(tmp_path) == unbroken
