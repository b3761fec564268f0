"""Receivers that refuse, abort or go away, a full disk, and films that crash the drafter."""

import os
import sys
import time

import pytest
from pydicom import uid

from commands import tksg
from films import film as picture
from pacs_objects import film
from servers import InterfaceEngine, Pacs, Service, current, dicom_settings, free_port, send, until, words
from stand_in import StandInDrafter
from tksg.drafting.drafts import StudyPictures
from tksg.errors import TksgError
from tksg.service.crashes import CRASHED, CrashGuard
from tksg.service.mllp import judge


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    port = free_port()
    with Pacs() as pacs, InterfaceEngine() as engine:
        hl7 = f'[hl7]\nhost = "127.0.0.1"\nport = {engine.port}\nretry_seconds = 0.2'
        settings = dicom_settings(port, pacs.port, "max_waiting_mib = 0.3", hl7)
        with Service(tmp_path_factory.mktemp("site"), settings) as service:
            yield port, pacs, engine, service


def queue(service, *arguments):
    return tksg("queue", *arguments, "--config", service.settings).stdout


def test_a_refused_report_holds_up_no_other_and_waits_for_the_operator(site):
    port, pacs, engine, service = site
    pacs.answers = {"1.2.1": "abort", "1.2.2": 0xA900, "1.2.3": 0xC000, "1.2.4": 0x0111, "1.2.5": 0xA700}
    engine.answers = {"p6": "AE"}
    assert send(port, *map(film, range(1, 8))) == [0] * 7
    until(lambda: len(service.events("set aside")) == 4 and pacs.tries["1.2.5"] > 3 and pacs.of("1.2.7"))
    assert [pacs.tries[f"1.2.{study}"] for study in (1, 2, 3, 4, 6, 7)] == [3, 1, 3, 1, 1, 1]
    assert all(part in service.reasons() for part in ("set aside: 4", "sent again: 1"))
    assert "1.2." not in service.reasons()
    listed = queue(service, "list")
    assert (
        'set aside  sr       1.2.2  The PACS answered A900 (Data Set Does Not Match SOP Class). It says: "Not today".'
        in listed
    )
    assert all(part in listed for part in ("waiting    sr       1.2.5", "1.2.1  The PACS aborted", "No such order"))
    status = service.get("v1/status").json()
    assert (status["queues"]["Set aside"], status["queues"]["Results waiting for the PACS"]) == (4, 1)
    assert any("1.2.2" in failure["what"] and "Not today" in failure["reason"] for failure in status["failures"])

    pacs.answers, engine.answers = {}, {}
    with pytest.raises(TksgError, match="does not show typo"):
        queue(service, "discard", "1.2.2", "typo")
    queue(service, "discard", "1.2.3")
    assert send(port, film(2, 1)) == [0]  # its new SR takes the place of the refused one
    until(lambda: pacs.of("1.2.2") and "1.2.2" not in queue(service, "list"))
    queue(service, "retry", "--all")
    until(lambda: service.idle() and not service.reasons())
    assert [len(pacs.of(f"1.2.{study}")) for study in (1, 2, 3, 5)] == [1, 1, 0, 1]
    assert [message[1][3] for message in engine.messages].count("p6") == 2


def test_health_says_what_is_wrong_with_the_pacs_and_an_outage_never_stops_the_intake(site):
    port, pacs, _, service = site
    pacs.stop()
    until(lambda: "does not answer" in service.reasons())
    for first in range(10, 25, 5):  # more than max_waiting_mib in all
        assert send(port, *map(film, range(first, first + 5))) == [0] * 5
        until(lambda: not service.images())
    pacs.title = "OTHER"
    pacs.start()
    until(lambda: "Called AE title not recognised" in service.reasons())
    assert "set aside" not in service.reasons()
    pacs.stop()
    pacs.title, pacs.classes = "PACS", [uid.CTImageStorage]
    pacs.start()
    until(service.idle)
    assert queue(service, "list").count("rejects the presentation context of Basic Text SR") == 15
    pacs.stop()
    pacs.classes = [uid.BasicTextSRStorage]
    pacs.start()
    queue(service, "retry", "--all")
    until(lambda: service.idle() and not service.reasons())
    assert all(len(pacs.of(f"1.2.{study}")) == 1 for study in range(10, 25))


def test_a_study_that_cannot_be_drafted_is_set_aside_and_can_be_taken_back(site):
    port, pacs, _, service = site
    known = set((service.folder / "ledger").iterdir())
    send(port, film(30))
    until(service.idle)
    (entry,) = set((service.folder / "ledger").iterdir()) - known
    content = entry.read_bytes()
    entry.write_text("{")
    send(port, film(30, 1), film(31))
    until(lambda: "is damaged" in queue(service, "list") and pacs.of("1.2.31"))
    entry.write_bytes(content)
    queue(service, "retry", "--all")
    until(lambda: len(pacs.of("1.2.30")) == 2 and not service.reasons())


def test_while_the_audit_log_cannot_be_written_each_sr_is_sent_once_and_no_line_is_lost(site):
    port, pacs, _, service = site
    log = service.folder / "audit.jsonl"
    log.unlink()
    log.mkdir()
    send(port, film(40), film(41))
    until(service.idle)
    assert service.reasons() == "The audit log cannot be written: Is a directory."
    assert (pacs.tries["1.2.40"], pacs.tries["1.2.41"]) == (1, 1)
    log.rmdir()
    until(lambda: len(service.events("delivered")) == 4 and not service.reasons())


CRASHING = """
import os, stand_in
from tksg import reporter
from tksg_cli.main import main
draft = stand_in.StandInDrafter.draft
def crashing(self, studies, *more, **options):
    patients = {study.patient for study in studies}
    if "p1" in patients:
        os._exit(1)
    if "p2" in patients:
        raise ValueError("Doe")
    return draft(self, studies, *more, **options)
stand_in.StandInDrafter.draft, reporter.load_pipeline = crashing, stand_in.load_pipeline
main()
"""


def test_a_study_that_crashes_the_drafter_is_set_aside_and_the_others_are_drafted(tmp_path):
    port = free_port()
    with (
        Pacs() as pacs,
        Service(tmp_path, dicom_settings(port, pacs.port), command=[sys.executable, "-c", CRASHING]) as service,
    ):
        send(port, film(3), film(2), film(1))
        for _ in range(3):
            service.process.wait(60)
            service.start()
        until(service.idle)
        assert [CRASHED in words(*current(pacs.of(f"1.2.{study}"))) for study in (1, 2, 3)] == [True, True, False]
        assert "crashed the drafter" in queue(service, "list")
        assert "Doe" not in service.log.read_text()


def test_a_drafter_that_has_stopped_working_stops_the_service_and_fails_no_study(tmp_path):
    (tmp_path / "attempts").mkdir()
    drafter, calls, studies = StandInDrafter(), [], [StudyPictures([picture().astype("f4")])]
    guard = CrashGuard(drafter, tmp_path, "model", lambda: calls.append("stop"))
    assert guard.draft(studies)[0].status == "reported"
    drafter.draft = None
    with pytest.raises(TksgError, match="stopped working"):
        guard.draft(studies * 2)
    assert (calls, list((tmp_path / "attempts").iterdir())) == (["stop"], [])


def test_only_what_is_older_than_the_retention_setting_is_deleted(tmp_path):
    port = free_port()
    settings = f"silent = true\n[dicom]\nport = {port}\nstill_seconds = 0.1\nkeep_images = true\n[retention]\n"
    with Service(tmp_path, f"{settings}ledger_days = 30\nimages_days = 7") as service:
        send(port, film(1), film(2))
        until(service.idle)
        service.kill()
        for name in "ledger", "kept", "pictures":
            for path, days in zip((service.folder / name).iterdir(), (10, 40 * (name == "ledger")), strict=True):
                os.utime(path, (time.time() - days * 86_400,) * 2)
        service.start()
        until(lambda: len(service.events("expired")) == 3)
        assert [event["files"] for event in service.events("expired")] == [1, 1, 1]


@pytest.mark.parametrize(
    ("answer", "tries"),
    [("MSA|AA|7", 0), ("MSA|CA|7|", 0), ("MSA|AE|7", 1), ("MSA|CR|7", 1), ("MSA|AR|7", 3), ("MSA|AA|8", 3), ("", 3)],
)
def test_only_an_acceptance_of_this_very_message_is_a_delivery(answer, tries):
    refusal = judge(f"\x0bMSH|^~\\&|\r{answer}\r\x1c\r", "7")
    assert (refusal.tries if refusal else 0) == tries
