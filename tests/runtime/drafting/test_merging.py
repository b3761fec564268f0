from dataclasses import replace
from itertools import product

import pytest

from tksg.drafting.merging import IN_PARTS, merged
from tksg.findings import FINDINGS, NO_FINDING
from tksg.language.labeler import Labeler
from tksg.records import Finding, Image, Measurements, Model, Record

EFFUSION = "Pleural Effusion"
BY_WORRY = ["absent", "not assessed", "indeterminate", "possible", "present"]


def part(name, triage="review", findings=(), **fields):
    findings = (
        dict.fromkeys(FINDINGS, Finding(0.01, "absent")) | {NO_FINDING: Finding(0.9, "indeterminate")} | dict(findings)
    )
    record = Record(
        **dict.fromkeys(["study_uid", "patient_issuer", "accession", "study_datetime", "reason"]),
        study="s",
        patient_id="007",
        status="reported",
        images=[Image(name, "frontal", True, digest=name)],
        duplicates=[],
        report="No pleural effusion.",
        impression="No pleural effusion.",
        triage=triage,
        findings=findings,
        not_assessed=[name for name, finding in findings.items() if finding.state == "not assessed"],
        keywords=[],
        similar=[],
        flags=[],
        model=Model("m", "0"),
        backend="cpu",
        fingerprint=name,
    )
    return replace(record, **fields)


def refused(name):
    fields = {"status": "refused", "reason": "There is no frontal film.", "report": None, "impression": None}
    return replace(part(name, None, images=[Image(name, "lateral", digest=name)], **fields), findings={})


def test_each_finding_keeps_its_more_worrying_state_in_the_record_and_in_the_text():
    labeler = Labeler()
    for states in product(BY_WORRY, repeat=2):
        first, second = (
            part(name, "abnormal" if Finding(0.5, state).present else "review", {EFFUSION: Finding(0.5, state)})
            for name, state in zip("ab", states, strict=True)
        )
        record, worse = merged(first, second), max(states, key=BY_WORRY.index)
        assert (record.findings[EFFUSION].state, EFFUSION in record.not_assessed) == (worse, worse == "not assessed")
        assert (record.triage == "abnormal") == (worse in ("possible", "present"))
        said = {m.state for s in labeler.sentences(record.report) for m in s.mentions if m.finding == EFFUSION}
        assert ("negative" in said, bool(said - {"negative"})) == (worse == "absent", EFFUSION in record.present)
        assert (record.fingerprint, {image.path for image in record.images}) == ("b", {"a", "b"})


@pytest.mark.parametrize("late", [part("b", "likely normal"), refused("b")], ids=["normal", "lateral"])
def test_a_late_film_neither_lowers_the_triage_nor_leaves_a_study_cleared(late):
    sick = part("a", "abnormal", {EFFUSION: Finding(0.9, "present"), NO_FINDING: Finding(0.1, "absent")})
    for record in merged(sick, late), merged(late, sick):
        assert (record.status, record.triage, record.present) == ("reported", "abnormal", [EFFUSION])
        assert record.findings[NO_FINDING].state == "absent"
        assert IN_PARTS in record.flags
    assert merged(part("a", "likely normal"), late).triage == "review"


def test_parts_that_were_both_refused_stay_refused():
    record = merged(refused("a"), refused("b"))
    assert (record.status, record.report, len(record.images)) == ("refused", None, 2)


def test_boxes_lie_on_the_first_film_and_a_disputed_side_is_left_unsaid():
    box = [0.1, 0.6, 0.4, 0.9]
    left = part("a", "abnormal", {EFFUSION: Finding(0.9, "present", "left", "lower", (box,))}, priority=0.8)
    right = part(
        "b",
        "abnormal",
        {EFFUSION: Finding(0.7, "possible", "right", "lower"), "Cardiomegaly": Finding(0.9, "present", boxes=(box,))},
        priority=0.3,
        measurements=Measurements(0.6, box, box),
    )
    record = merged(left, right)
    assert (record.images[0].path, record.priority, record.measurements) == ("a", 0.8, Measurements(0.6))
    assert record.findings[EFFUSION] == Finding(0.9, "present", None, "lower", (box,))
    assert record.findings["Cardiomegaly"] == Finding(0.9, "present")


def test_a_part_that_comes_again_changes_nothing():
    once = merged(part("a", "abnormal", {EFFUSION: Finding(0.9, "present")}), part("b"))
    assert merged(once, part("b")) == once
