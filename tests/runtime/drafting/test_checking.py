import numpy as np
import pytest

from tksg.bundle.thresholds import OperatingPoint, Reading
from tksg.bundle.tokenizer import Vocabulary
from tksg.drafting.checked_text import checked_text, impression
from tksg.findings import FINDINGS, TABLE
from tksg.language.labeler import Labeler, strongest

LABELER = Labeler()


@pytest.mark.parametrize("name", [name for name, row in TABLE.items() if row.noun])
@pytest.mark.parametrize("present", [True, False])
def test_a_plain_sentence_reads_as_its_finding_alone(name, present):
    text = checked_text("", {name: present}, LABELER, "abnormal")
    assert strongest(LABELER.sentences(text)) == {name: "positive" if present else "negative"}


@pytest.mark.parametrize(
    "sentence",
    [
        "The heart is normal in size.",
        "There is a small left pleural effusion.",
        "Stable cardiomegaly.",
        "No pneumothorax.",
        "The lungs are clear.",
        "No acute disease.",
        "The spine is degenerative.",
    ],
)
def test_a_sentence_that_no_detector_backs_is_dropped(sentence):
    decisions = {"Cardiomegaly": True, "Pleural Effusion": True, "Lung Opacity": False}
    assert checked_text(sentence, decisions, LABELER, "abnormal") == checked_text("", decisions, LABELER, "abnormal")


def test_the_decoder_words_what_is_backed_and_the_impression_names_what_is_open():
    decisions = {"Cardiomegaly": False, "Atelectasis": None, "Pleural Effusion": True}
    assert checked_text("Heart size is normal.", decisions, LABELER, "abnormal") == (
        "There is a pleural effusion. Heart size is normal. Other findings are indeterminate or were not assessed."
    )
    assert impression(decisions, "abnormal") == "Pleural effusion. Indeterminate: atelectasis."


def test_opacity_is_not_denied_beside_one_of_its_kinds():
    points = dict.fromkeys(("Lung Opacity", "Atelectasis"), OperatingPoint(0.1, 0.5, 0.8, 20, 0.8))
    findings = Reading(points=points).decide(np.where(np.array(FINDINGS) == "Atelectasis", 3.0, -9))
    assert [findings[name].present for name in (*points, "Fracture", "No Finding")] == [None, True, None, False]


@pytest.mark.parametrize("decisions", [{}, {"Cardiomegaly": False}, {"Cardiomegaly": False, "Edema": None}])
def test_a_draft_for_review_never_reads_as_normal(decisions):
    labels = LABELER.label(checked_text("The heart is normal in size.", decisions, LABELER, "review"))
    assert labels["No Finding"] == "negative"
    assert set(labels.values()) == {"negative"}
    assert impression(decisions, "review").startswith("Needs review. ")


def test_text_keeps_decimals_units_and_sides_and_loses_placeholders():
    report = "A 1.5 cm nodule (right upper lobe), near T12. No XXXX pneumothorax."
    vocabulary = Vocabulary.learn([("a", report)], 1)
    assert vocabulary.decode(vocabulary.encode(report)) == report.replace("XXXX ", "")
