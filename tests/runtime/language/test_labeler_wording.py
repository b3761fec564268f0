"""Model-written, model-labelled reports in other hospitals' styles. `tksg_bench.labeler` describes the case files."""

from pathlib import Path

import pytest

from tksg.language.labeler import Labeler
from tksg.language.labeler.sections import sections
from tksg_bench.labeler import read_cases

LABELER = Labeler()
FOLDER = Path(__file__).with_name("labeler_cases")
CASES = {name: read_cases(FOLDER / f"{name}.txt") for name in ("plain", "comparing", "styles", "kept_apart")}


@pytest.mark.parametrize("name", ["plain", "comparing", "styles"])
def test_other_hospitals_wording_is_read(name):
    assert [case.text for case in CASES[name] if not case.met_by(LABELER.label(case.text))] == []


@pytest.mark.parametrize("name", ["plain", "comparing"])
def test_comparisons_are_marked(name):
    marked = {case.text: any(sentence.compares for sentence in LABELER.sentences(case.text)) for case in CASES[name]}
    assert [text for text, compares in marked.items() if compares != (name == "comparing")] == []


def test_nine_in_ten_of_the_reports_that_were_kept_apart_are_wholly_right():
    assert sum(case.met_by(LABELER.label(case.text)) for case in CASES["kept_apart"]) >= 90


def test_a_report_has_the_same_labels_once_its_sections_are_taken_out():
    texts = [case.text for name in ("plain", "comparing", "styles") for case in CASES[name]]
    assert [text for text in texts if LABELER.label(sections(text).whole) != LABELER.label(text)] == []
