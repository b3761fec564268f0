"""`tksg audit` on made-up records, so that every count is known. test_silent_trial.py runs the real model."""

import json
import re
import tarfile
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest

import stand_in
from commands import tksg
from films import write_dicom
from tksg.errors import TksgError
from tksg.evaluation.drift import drift_warnings
from tksg.records import Finding
from tksg.tables import read_table, write_table
from tksg.workers import Workers
from tksg_cli.audit import stored_drafts

NORMAL = "FINDINGS: The lungs are clear. No pneumothorax.\nIMPRESSION: Normal chest."
ASSESSED = ("Cardiomegaly", "Pneumothorax", "Pleural Effusion")
HEADER = ["Accession #", "MRN", "Report Text"]


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    """Makes study `n`'s record. Each assessed finding is absent, unless it is given a state."""
    with stand_in.make_reporter(Workers(1)) as reporter:
        (template,) = reporter.report(write_dicom(tmp_path_factory.mktemp("in") / "film"))

    def make(n, triage="review", projection="PA", week=0, p=0.1, **states):
        findings = {name: Finding(p, states.pop(name.split()[-1].lower(), "absent")) for name in ASSESSED}
        fields = {"study": f"1.{n}", "accession": f"{n:06}", "patient_id": f"P{n}", "fingerprint": f"f{n}"}
        fields |= {"study_datetime": f"{date(2025, 1, 1) + timedelta(weeks=week)}T08:00:00", "triage": triage}
        images = [replace(template.images[0], projection=projection)]
        return replace(template, findings=findings, images=images, **fields | states)

    return make


@pytest.fixture
def audit(tmp_path):
    """Stores records and signed reports, each under its record's ids, and returns what runs the audit."""

    def store(*pairs, extra=()):
        (tmp_path / "drafts").mkdir(exist_ok=True)
        (tmp_path / "drafts/reports.jsonl").write_text("".join(record.to_json() + "\n" for record, _ in pairs))
        rows = [(record.accession, record.patient_id, text) for record, text in pairs if text]
        write_table(tmp_path / "ris.csv", HEADER, [*rows, *extra])
        command = "audit", tmp_path / "drafts", "--reports", tmp_path / "ris.csv", "--out", tmp_path / "audit"
        return lambda *options: tksg(*command, *options).stdout

    return store


def table(tmp_path, name):
    return read_table(tmp_path / "audit" / name, ["accession" if name != "counts.csv" else "finding"])


def test_each_groups_counts_are_those_of_a_plain_loop(audit, record, tmp_path):
    rng, pairs = np.random.default_rng(0), []
    for n in range(120):
        state = str(rng.choice(["present", "possible", "indeterminate", "absent"]))
        person = {"sex": str(rng.choice(["F", "M"])), "age": int(rng.choice([39, 40, 80]))}
        made = record(n, projection=str(rng.choice(["AP", "PA"])), week=n % 3, cardiomegaly=state, **person)
        pairs.append((made, str(rng.choice(["Mild cardiomegaly.", "Possible cardiomegaly.", NORMAL]))))
    printed = audit(*pairs)()
    groups = {
        ("all", "all"): lambda r: True,
        ("projection", "AP"): lambda r: r.images[0].projection == "AP",
        ("sex", "F"): lambda r: r.sex == "F",
        ("age", "18 to 39"): lambda r: r.age == 39,
        ("age", "80 or more"): lambda r: r.age == 80,
        ("week", "2025-01-06"): lambda r: r.study_datetime.startswith("2025-01-08"),
    }
    rows = {(row["by"], row["group"]): row for row in table(tmp_path, "counts.csv") if row["finding"] == "Cardiomegaly"}
    for group, member in groups.items():
        cells = [(text != NORMAL, "Cardiomegaly" in r.present) for r, text in pairs if member(r)]
        tp, fn, fp, tn = (cells.count((there, called)) for there in (True, False) for called in (True, False))
        for name, hits, rest in ("sensitivity", tp, fn), ("specificity", tn, fp), ("ppv", tp, fp), ("npv", tn, fn):
            expected = [hits / (hits + rest), *binomtest(hits, hits + rest).proportion_ci(method="wilson")]
            found = [float(rows[group][name + end]) for end in ("", "_low", "_high")]
            assert found == pytest.approx(expected, abs=1e-4)
        if group == ("all", "all"):
            assert f"Cardiomegaly: found {tp} of {tp + fn}; {fp} of its {tp + fp} calls were wrong." in printed
    assert len(printed.splitlines()) < 12


def test_the_dangerous_disagreements_come_first(audit, record, tmp_path):
    audit(
        (record(1, "abnormal", pneumothorax="present"), NORMAL),
        (record(2, pneumothorax="indeterminate"), "Left pneumothorax."),
        (record(3), "Cardiomegaly."),
        (record(4), "Heart size is normal. Small right pneumothorax."),
        (record(5, "likely normal"), "Scoliosis. <script>"),
        (record(6, "likely normal"), f"{NORMAL}\n\nADDENDUM: There is a small left pneumothorax."),
        (record(7, "likely normal"), NORMAL),
    )()
    rows = table(tmp_path, "disagreements.csv")
    assert [(int(row["accession"]), row["disagreement"]) for row in rows] == [
        *((n, "cleared but abnormal") for n in (6, 5)),
        *((n, "ruled out but present") for n in (4, 3)),
        (2, "left open but present"),
        (1, "wrong call"),
    ]
    assert rows[2]["deciding sentence"] == "Small right pneumothorax."
    page = (tmp_path / "audit/audit.html").read_text()
    assert list(map(int, re.findall(r"Accession (\d+)", page))) == [6, 5, 4, 3, 2, 1]
    assert "<script" not in page
    assert {file.stat().st_mode & 0o777 for file in (tmp_path / "audit").iterdir()} == {0o600}


def test_nothing_unmatched_undrafted_or_unreadable_counts_as_agreement(audit, record, tmp_path):
    refused = replace(record(4, None, status="refused", reason="Not a chest film."), findings={})
    run = audit(
        (record(1, "likely normal"), "Ausgedehnter Erguss links."),
        (record(2), None),
        (record(3), None),
        (refused, "Large pneumothorax."),
        (record(5, "abnormal", pneumothorax="present"), "Pneumothorax."),
        (record(5, "likely normal", study="1.55"), None),
        extra=[("000003", "P99", "Pneumothorax."), ("000009", "P9", NORMAL)],
    )
    found = json.loads(run("--json"))
    outcomes = {int(row["accession"]): (row["outcome"], row["signed"]) for row in table(tmp_path, "studies.csv")}
    assert outcomes == {
        1: ("likely normal", "unknown"),
        **dict.fromkeys((2, 3, 9), ("left out", "")),
        4: ("refused", "abnormal"),
        5: ("abnormal", "abnormal"),
    }
    first = found["agreement"]["counts"][0]
    assert (first["finding"], first["studies"], first["found"]) == ("Pneumothorax", 1, 1)
    assert found["agreement"]["triage"]["likely normal"]["normal"] == 0
    assert "No draft: 1 study, 1 of them abnormal." in run()


def test_a_readers_verdicts_correct_the_truth_and_are_never_lost(audit, record, tmp_path):
    pairs = [(record(1, "likely normal"), "Left pneumothorax."), (record(2, "abnormal", effusion="present"), NORMAL)]
    run = audit(*pairs)
    run()
    rows = table(tmp_path, "disagreements.csv")

    def fill(path, *verdicts):  # as a spreadsheet saves it
        cells = ([row["item"], int(row["accession"]), said, "AB"] for row, said in zip(rows, verdicts, strict=True))
        write_table(path, ["Item", "Accession", "Verdict", "Reader"], cells)
        return path

    with pytest.raises(TksgError, match=r"'wrong'.*present, possible, absent, unknown"):
        run("--verdicts", fill(tmp_path / "copy.csv", "wrong", ""))
    fill(tmp_path / "audit/disagreements.csv", "Absent", "")
    assert "Of 1 study called likely normal, 0 were abnormal." in run()
    assert "Pleural Effusion: found 1 of 1" in run("--verdicts", fill(tmp_path / "copy.xlsx", "", "present"))
    assert json.loads(run("--json", "--xlsx"))["verdicts"] == 2
    assert not list((tmp_path / "audit").glob("*.csv"))

    changed = audit((pairs[0][0], "Large left pneumothorax."), pairs[1])()
    assert "Of 1 study called likely normal, 1 was abnormal." in changed
    assert "kept but not used" in changed
    kept = [(row["verdict"], row["reader"]) for row in table(tmp_path, "disagreements.xlsx")]
    assert sorted(kept) == [("", ""), ("absent", "AB"), ("present", "AB")]


def test_it_overwrites_no_file_of_the_users_and_says_when_nothing_matches(audit, record, tmp_path):
    with pytest.raises(TksgError, match="No draft in drafts has a signed report"):
        audit((record(1), None), extra=[("000002", "P2", NORMAL)])()
    with pytest.raises(TksgError, match="holds no drafts"):
        tksg("audit", tmp_path, "--reports", tmp_path / "ris.csv", "--out", tmp_path / "audit")
    (tmp_path / "audit").mkdir()
    (tmp_path / "audit/studies.csv").write_text("mine")
    with pytest.raises(TksgError, match="would be lost"):
        audit((record(1), NORMAL))()
    assert (tmp_path / "audit/studies.csv").read_text() == "mine"


@pytest.mark.parametrize("folder", ["drafts", "service/state"])
def test_the_folders_of_release_0_1_0_are_audited_and_left_as_they_are(folder, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "released/0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    before = {path: path.read_bytes() for path in (tmp_path / folder).rglob("*") if path.is_file()}
    orders = {(record.accession, record.patient_id) for record in stored_drafts(tmp_path / folder)[0]}
    rows = [(accession, patient, "Cardiomegaly.") for accession, patient in orders if accession]
    write_table(tmp_path / "ris.csv", HEADER, rows)
    printed = tksg("audit", tmp_path / folder, "--reports", tmp_path / "ris.csv", "--out", tmp_path / "audit", "--json")
    assert json.loads(printed.stdout)["studies"] == len(rows) > 0
    assert before == {path: path.read_bytes() for path in (tmp_path / folder).rglob("*") if path.is_file()}


def steady(record, seed, weeks=6):
    rng = np.random.default_rng(seed)
    triages = rng.choice(["abnormal", "review", "likely normal"], 50 * weeks).tolist()
    return [record(n, triage, week=n // 50, p=rng.beta(1, 4)) for n, triage in enumerate(triages)]


def test_steady_weeks_raise_no_warning_and_one_week_tells_nothing(record):
    assert [drift_warnings(steady(record, seed)) for seed in range(10)] == [[]] * 10
    assert drift_warnings(steady(record, 0, weeks=1)) is None


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"status": "refused", "triage": None}, r"refused or failed went from 0% .* to 50% in the week of 2025-02-03"),
        ({"triage": "abnormal"}, r"triaged abnormal went from"),
        ({"findings": {"Pneumothorax": Finding(0.9, "absent")}}, r"week of 2025-02-03: .*Pneumothorax from 0\.\d+ to"),
    ],
)
def test_a_change_in_the_last_week_is_named(audit, record, change, warning):
    every = 2 if "status" in change else 1
    records = [replace(r, **change) if n >= 250 and n % every == 0 else r for n, r in enumerate(steady(record, 0))]
    assert re.search(warning, audit(*((r, NORMAL if n < 5 else None) for n, r in enumerate(records)))())
