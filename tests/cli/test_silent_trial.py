"""The guide's commands, from a DICOM export and an untidy RIS export to a verdict, with the real starter."""

import json
import os
import random
import re
import shlex
from datetime import date, timedelta
from pathlib import Path

import cv2
import pytest

from commands import tksg
from films import write_dicom
from tksg.datasets.labels import read_codes
from tksg.datasets.loading import read_split
from tksg.findings import TABLE
from tksg.tables import read_table, write_table

GUIDE = Path(__file__).parents[2] / "docs/your-archive.md"
STUDIES = int(os.environ.get("TKSG_TRIAL_STUDIES", "300"))
WORDING = {  # finding -> its MeSH code, and a sentence with and without it
    "Cardiomegaly": ("cardiomegaly", "The heart is enlarged.", "Heart size is normal."),
    "Pleural Effusion": ("pleural effusion", "There is a small pleural effusion.", "No pleural effusion."),
    "Atelectasis": ("pulmonary atelectasis", "There is basal atelectasis.", "No atelectasis."),
}
OTHER_PATIENT, UNREPORTED = "0000003", "0000004"
SIGNATURE = "Electronically signed by: A. Example, MD"


@pytest.fixture
def truth(data, tmp_path):
    """Writes the DICOM export, and returns each accession number's findings."""
    codes, found = read_codes(data / "iu-xray/sections.csv"), {}
    studies = random.Random(0).sample(read_split(data / "iu-xray", "test"), STUDIES)  # the normal ones come first
    for n, study in enumerate(studies):
        tags = {"StudyInstanceUID": f"1.2.{n}", "AccessionNumber": f"{n:07}", "PatientID": f"00{n}"}
        tags |= {"StudyDate": f"{date(2025, 3, 3) + timedelta(n // 8):%Y%m%d}", "PatientSex": "FM"[n % 2]}
        tags |= {"PatientBirthDate": f"{1935 + n % 60}0101", "ViewPosition": "PA" if n % 5 else "AP"}
        pixels = cv2.imread(str(study.images[0]), cv2.IMREAD_GRAYSCALE)
        write_dicom(tmp_path / f"export/{n}/IM0", pixels, seed=n, bits=8, **tags)
        found[f"{n:07}"] = {name for name, (code, *_) in WORDING.items() if code in codes[study.id]}
    return found


def write_ris(path, truth, addenda=()):
    rows = [[], ["Accession #", "MRN", "Exam", "Status", "Report Text"]]
    for accession, names in truth.items():
        n = int(accession)
        ids = [accession, "00999" if accession == OTHER_PATIENT else f"00{n}", "XR CHEST 1 VIEW"]
        findings = " ".join(there if name in names else absent for name, (_, there, absent) in WORDING.items())
        impression = ", ".join(sorted(names)) or "No acute disease"
        lines = ["HISTORY: Cough. Rule out effusion.", f"FINDINGS: {findings}", f"IMPRESSION: {impression}.", SIGNATURE]
        if n % 7 == 0:
            rows.append([*ids, "Preliminary", "Marked cardiomegaly. Large effusion."])
        if accession != UNREPORTED:
            rows += [[*ids, "Final", text] for text in (lines if n % 3 == 0 else ["\n".join(lines)])]
        if accession in addenda:
            rows.append([*ids, "Addendum", f"{addenda[accession]}\n{SIGNATURE}"])
        if n % 50 == 0:
            rows.append([f"9{n:06}", f"00{n}", "CT HEAD", "Final", "No hemorrhage."])
    write_table(path, ["Radiology reports, March 2025"], rows)


def test_the_guides_commands_lead_from_two_exports_to_a_verdict(truth, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")  # METEOR needs Java, and would take longer than all else
    block = re.search(r"```sh\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]
    commands = {words[1]: words[1:] for words in map(shlex.split, block.splitlines())}
    assert list(commands) == ["import", "report", "audit", "calibrate", "evaluate"]
    write_ris(tmp_path / "ris.xlsx", truth)

    assert OTHER_PATIENT in tksg(*commands["import"]).output
    imported = read_table(tmp_path / "archive.csv", ["accession", "report"])
    assert {row["accession"] for row in imported} == truth.keys() - {OTHER_PATIENT, UNREPORTED}
    assert not any("Example" in row["report"] for row in imported)

    tksg(*commands["report"])
    records = map(json.loads, (tmp_path / "drafts/reports.jsonl").read_text().splitlines())
    drafts = {r["accession"]: r for r in records if r["status"] == "reported"}
    drafts = {name: drafts[name] for name in sorted(drafts.keys() - {OTHER_PATIENT, UNREPORTED})}
    assert len(drafts) > 0.9 * STUDIES
    *_, planted, missed = min(  # the most urgent finding that a draft rules out, in a cleared study if there is one
        (record["triage"] != "likely normal", -TABLE[finding].urgency, name, finding)
        for name, record in drafts.items()
        for finding, found in record["findings"].items()
        if found["state"] == "absent" and TABLE[finding].disease
    )
    write_ris(tmp_path / "ris.xlsx", truth, {planted: TABLE[missed].present})
    truth[planted].add(missed)

    printed = tksg(*commands["audit"]).stdout
    rows = read_table(tmp_path / "audit/counts.csv", ["by"])
    counts = {row["finding"]: row for row in rows if row["by"] == "all"}
    for finding in WORDING:
        there = {name for name in drafts if finding in truth[name]}
        called = {name for name, record in drafts.items() if record["findings"][finding]["present"]}
        assert f"{finding}: found {len(there & called)} of {len(there)}; " in printed
        assert int(counts[finding]["wrong_calls"]) == len(called - there)
    page = (tmp_path / "audit/audit.html").read_text()
    first = page[page.index("<article") : page.index("</article")]
    for part in f"Accession {planted}", f"<q>{TABLE[missed].present}</q>", "data:image/jpeg":
        assert part in first
    studies = {row["accession"]: row for row in read_table(tmp_path / "audit/studies.csv", ["accession"])}
    assert "patient" in studies[OTHER_PATIENT]["reason"]
    assert {row["by"] for row in rows} == {"all", "projection", "sex", "age", "week"}

    assert "Cardiomegaly" in tksg(*commands["calibrate"]).stdout
    assert "Against the shuffled control" in tksg(*commands["evaluate"]).stdout
    scores = json.loads((tmp_path / "scores/scores.json").read_text())
    assert 0.1 * STUDIES < scores["studies"] < 0.3 * STUDIES
