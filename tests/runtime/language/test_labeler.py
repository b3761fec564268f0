import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

import tksg
from tksg.datasets.labels import read_labels
from tksg.datasets.loading import read_dataset
from tksg.errors import TksgError
from tksg.findings import CHEXPERT, FINDINGS
from tksg.language.labeler import Labeler, Mention, deciding
from tksg.language.labeler.sections import sections
from tksg.language.labeler.vocabulary import BUILT_IN, Vocabulary, check_names, read_vocabulary
from tksg.tables import read_table

LABELER = Labeler()
SIGNS = {"positive": "+", "negative": "-", "uncertain": "?"}
WORDS = sorted({word for phrase in Vocabulary().phrases for word in phrase})


def signed(text, labeler=LABELER):
    """The mentions in order, each as its sign and the last word of its finding."""
    mentions = [mention for sentence in labeler.sentences(text) for mention in sentence.mentions]
    return " ".join(SIGNS[m.state] + m.finding.split()[-1].lower() for m in mentions)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No edema, large effusion, or apical pneumothorax is found.", "-edema -effusion -pneumothorax"),
        ("No consolidation, effusion, pneumothorax.", "-consolidation -effusion -pneumothorax"),
        ("Neither effusion nor edema.", "-effusion -edema"),
        ("Edema, effusion, or fracture is not identified.", "-edema -effusion -fracture"),
        ("The effusion isn't seen.", "-effusion"),
        ("No opacity to suggest pneumonia.", "-opacity -pneumonia"),
        ("No effusion, mediastinal widening, or edema.", "-effusion -cardiomediastinum -edema"),
        ("No edema, small left effusion.", "-edema +effusion"),
        ("No edema, cardiomegaly is present.", "-edema +cardiomegaly"),
        ("No edema and the heart is enlarged.", "-edema +cardiomegaly"),
        ("No edema is seen and effusion persists.", "-edema +effusion"),
        ("No edema but there is a right effusion.", "-edema +effusion"),
        ("No edema, possible pneumonia.", "-edema ?pneumonia"),
        ("Cardiomegaly without edema, with small effusions.", "+cardiomegaly -edema +effusion"),
        ("No pneumothorax after placement of a PICC.", "-pneumothorax +devices"),
        ("The lobe is not fully expanded due to atelectasis.", "+atelectasis"),
    ],
)
def test_a_negation_covers_its_list_and_no_more(text, expected):
    assert signed(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No change in the left effusion.", "+effusion"),
        ("No significant interval change in cardiomegaly and atelectasis.", "+cardiomegaly +atelectasis"),
        ("No pneumothorax or increase in the effusion.", "-pneumothorax +effusion"),
        ("The effusion has resolved.", "-effusion"),
        ("The effusion has not resolved.", "+effusion"),
        ("The pneumothorax has nearly resolved.", "+pneumothorax"),
        ("Cardiomegaly, the effusion has resolved.", "+cardiomegaly -effusion"),
        ("Edema, effusions and atelectasis have resolved.", "-edema -effusion -atelectasis"),
        ("Cardiomegaly and resolved edema.", "+cardiomegaly -edema"),
        ("Resolution of the pneumothorax with a small effusion.", "-pneumothorax +effusion"),
        ("There is no longer a pneumothorax.", "-pneumothorax"),
        ("The drain has been removed.", "-devices"),
        ("A nodule was not seen on the prior film.", "+lesion"),
        ("Edema is worse than on the previous film.", "+edema"),
    ],
)
def test_a_change_is_read_and_marked_as_a_comparison(text, expected):
    assert signed(text) == expected
    assert LABELER.sentences(text)[0].compares


@pytest.mark.parametrize("text", ["Signs of prior sternotomy.", "Markings are increased.", "No prior film exists."])
def test_history_and_degree_are_not_comparisons(text):
    assert not LABELER.sentences(text)[0].compares


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Cannot exclude pneumonia.", "?pneumonia"),
        ("Can't rule out pneumonia.", "?pneumonia"),
        ("Basal opacity, pneumonia cannot be excluded.", "+opacity ?pneumonia"),
        ("Haziness may represent atelectasis, edema or pneumonia.", "+opacity ?atelectasis ?edema ?pneumonia"),
        ("Haziness likely represents atelectasis.", "+opacity +atelectasis"),
        ("Atelectasis vs. pneumonia.", "?atelectasis ?pneumonia"),
        ("Effusions, if any, are small.", "?effusion"),
        ("The heart is borderline enlarged.", "?cardiomegaly"),
        ("If there is concern for fracture, obtain rib films.", ""),
        ("A fracture may not be visible.", ""),
    ],
)
def test_a_hedge_is_uncertain_and_a_question_is_no_mention(text, expected):
    assert signed(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("heart size normal lungs clear", "-cardiomegaly -opacity"),
        ("Normal heart and mediastinal outline.", "-cardiomegaly -cardiomediastinum"),
        ("Normal mediastinum and enlarged heart.", "-cardiomediastinum +cardiomegaly"),
        ("The heart is stable, the mediastinum is widened.", "+cardiomediastinum"),
        ("The heart is stable but enlarged.", "+cardiomegaly"),
        ("The mediastinum is shifted and the heart is enlarged.", "+cardiomegaly"),
        ("No enlargement of the heart.", "-cardiomegaly"),
        ("The heart is hidden by a large effusion.", "+effusion"),
        ("Opacity in the left lung, heart normal.", "+opacity -cardiomegaly"),
        ("Ribs look intact.", "-fracture"),
        ("A pericardial effusion with mass effect.", ""),
    ],
)
def test_a_quality_belongs_to_its_own_part(text, expected):
    assert signed(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Tiny right effusion and mild atelectasis at the left base.",
            [("Pleural Effusion", "right", None, "small", None), ("Atelectasis", "left", "lower", None, "mild")],
        ),
        ("Left and right effusions.", [("Pleural Effusion", "bilateral", None, None, None)]),
        ("A small 1.5 x 2 cm nodule at the right apex.", [("Lung Lesion", "right", "upper", "1.5 x 2 cm", None)]),
        (
            "LLL opacity, likely pneumonia.",
            [("Lung Opacity", "left", "lower", None, None), ("Pneumonia", "left", "lower", None, None)],
        ),
        ("Fluid in the left pleural space.", [("Pleural Effusion", "left", None, None, None)]),
        ("Right apical capping.", [("Pleural Other", "right", "upper", None, None)]),
        ("Severe left ventricular enlargement.", [("Cardiomegaly", None, None, None, "severe")]),
    ],
)
def test_each_finding_gets_its_own_side_zone_size_and_severity(text, expected):
    assert list(LABELER.sentences(text)[0].mentions) == [Mention(m[0], "positive", *m[1:]) for m in expected]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "INDICATION: Cough. Pneumonia.\nFINDINGS: No edema.\nIMPRESSION: 1. Effusion. 2. Mass",
            "-edema +effusion +lesion",
        ),
        ("History: fever. pneumonia.\n\nCardiomegaly.", "+cardiomegaly"),
        ("Indication: pneumonia. Cardiomegaly.", "+cardiomegaly"),
        ("EXAM: Chest. HISTORY: pneumonia. Cardiomegaly.", "+cardiomegaly"),
        ("COMPARISON: None. Cardiomegaly. IMPRESSION: Edema.", "+cardiomegaly +edema"),
        (
            "Heart: normal\nPneumothorax: none\nEffusion: no\nEdema: mild",
            "-cardiomegaly -pneumothorax -effusion +edema",
        ),
        ("There is no\r\nconsolidation, pleural\r\neffusion or edema.", "-consolidation -effusion -edema"),
        ("No edema\nCardiomegaly\n- effusion", "-edema +cardiomegaly +effusion"),
        ("no edema . cardiomegaly .", "-edema +cardiomegaly"),
        ("No edema.Cardiomegaly.", "-edema +cardiomegaly"),
    ],
)
def test_headings_lists_and_wrapped_lines_are_followed(text, expected):
    assert signed(text) == expected


def test_sentences_keep_their_text():
    sentences = LABELER.sentences("FINDINGS: 1. A 1.5 cm mass, per Dr. Who.  2. Edema")
    assert [sentence.text for sentence in sentences] == ["A 1.5 cm mass, per Dr. Who.", "Edema"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No acute disease.", {"No Finding": "positive"}),
        ("A pacemaker. No edema.", {"Edema": "negative", "Support Devices": "positive", "No Finding": "positive"}),
        ("Scoliosis. No edema.", {"Edema": "negative", "No Finding": "negative"}),
        ("No edema. Possible edema.", {"Edema": "uncertain", "No Finding": "negative"}),
        ("Edema. Possible edema. No edema.", {"Edema": "positive", "No Finding": "negative"}),
        ("Kein Erguss.", {}),
        ("", {}),
    ],
)
def test_a_report_takes_its_strongest_mention_and_is_normal_only_if_it_says_so(text, expected):
    assert LABELER.label(text) == expected


def test_a_drafts_fields_and_request_claim_nothing():
    draft = (
        "TECHNIQUE: PA and lateral chest.\nINDICATION: Fever. Large mass? No edema.\nCOMPARISON: None reviewed.\n"
        "FINDINGS:\nLungs: Possible atelectasis in the left lower zone. No consolidation. [Nodule, edema: check.]\n"
        "Pleura: [There is a left pleural effusion.]\nLines and tubes: [Support device: check.]\n"
        "Heart: Enlarged, with a cardiothoracic ratio of 0.58.\n[Mediastinum, bones, lines and tubes: not assessed.]"
    )
    assert signed(draft) == "?atelectasis -consolidation +effusion +cardiomegaly"


def test_the_deciding_sentence_is_the_strongest_that_no_addendum_replaced():
    sentences = LABELER.sentences("No edema. Possible mass. A pneumothorax.\nADDENDUM: There is no pneumothorax.")
    decided = [deciding(sentences, name) for name in ("Pneumothorax", "No Finding", "Fracture")]
    assert [found and found.text for found in decided] == ["There is no pneumothorax.", "Possible mass.", None]


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("John Smith MRN 12345678\nDOB: 01/02/1950\nThe lungs are clear.\nDr. A. Rao, MD", "The lungs are clear."),
        ("Patient: DOE, JANE  Acc#: A99812\nEdema. Discussed with Dr Mary Jones.\nJohn Q. Public, M.D.", "Edema."),
        ("Mr Kowalczyk has a 12 mm nodule.", "XXXX has a 12 mm nodule."),
        ("Jane Doe (MRN 4455667) has no pneumothorax.", "XXXX (XXXX) has no pneumothorax."),
        ("SMITH^JOHN 00451234 The heart is enlarged.", "The heart is enlarged."),
        ("JANE DOE\nNO PNEUMOTHORAX\nLARGE EFFUSION\nROBERT BROWN", "NO PNEUMOTHORAX. LARGE EFFUSION"),
        ("jane doe\nLungs Are Clear. A Swan-Ganz catheter.", "Lungs Are Clear. A Swan-Ganz catheter."),
        ("Reported by: Jo Port\nFINDINGS: Edema.\nSigned by Jo Port\nADDENDUM: A mass.", "Edema.\n\nADDENDUM: A mass."),
        ("XXXX XXXX are intact. A tube in the SVC XXXX.", "XXXX XXXX are intact. A tube in the SVC XXXX."),
        ("Kein Erguss. Keine Stauung.", "Kein Erguss. Keine Stauung."),
    ],
)
def test_names_and_numbers_stay_out_of_what_a_model_learns(text, kept):
    assert sections(text).whole == kept


def test_a_finding_that_is_added_to_the_table_alone_is_labelled(tmp_path):
    shutil.copytree(Path(tksg.__file__).parent, tmp_path / "tksg", ignore=shutil.ignore_patterns("starter"))
    with (tmp_path / "tksg" / "findings.toml").open("a") as table:
        table.write('\n["Rib Break"]\nnoun = "rib fracture"\n[Goitre]\nnoun = "goitre or goiter"\n')
    (tmp_path / "l.csv").write_text("id,Goitre\na,1\n")
    script = (
        "from pathlib import Path; from tksg.datasets.labels import read_labels;"
        "from tksg.language.labeler import Labeler;"
        "print(Labeler().label('No goiter. Rib fractures.'), read_labels(Path('l.csv'))['a'][-2:])"
    )
    said = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    labels = {"Fracture": "positive", "No Finding": "negative", "Rib Break": "positive", "Goitre": "negative"}
    assert said.stdout == f"{labels} [nan  1.]\n"


@given(st.lists(st.sampled_from(WORDS) | st.sampled_from([",", "no", "or", "is", "edema", "heart"]) | st.text()))
def test_any_text_can_be_labelled(words):
    assert set(LABELER.label(" ".join(words))) <= set(FINDINGS)
    assert set(LABELER.label(sections("\n".join(words)).whole)) <= set(FINDINGS)


def test_the_built_in_vocabulary_names_only_what_it_defines():
    built_in = read_vocabulary(*BUILT_IN)
    check_names(BUILT_IN[0], built_in, built_in)
    assert list(built_in.findings) == list(CHEXPERT[:-1])


def test_a_site_adds_and_overrides_words(tmp_path):
    path = tmp_path / "site.toml"
    path.write_text('version = 1\nfindings.Edema = ["wet lung"]\ncues = {denies = ["nil"], ignore = ["collapse"]}')
    assert signed("Wet lungs. Nil effusion. Collapse. Edema.", Labeler(path)) == "+edema -effusion +edema"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('version = 1\nfindings.Oedema = ["x"]', "unknown name 'Oedema'"),
        ('version = 1\nparts.heart.enlarged = ["Big"]', "unknown name 'Big'"),
        ('version = 1\nfindings.Edema = "x"', "findings.Edema"),
        ("version = 2", "version"),
        (f'version = 1\ncues.denies = ["{"a|b " * 30}"]', "over 10,000 spellings"),
        ("version =", "not TOML"),
    ],
)
def test_a_faulty_site_vocabulary_is_refused(tmp_path, content, message):
    (tmp_path / "site.toml").write_text(content)
    with pytest.raises(TksgError, match=f"site.toml.*{message}"):
        Labeler(tmp_path / "site.toml")


@pytest.mark.parametrize("counted", [{"positive"}, {"positive", "uncertain"}], ids=["asserted", "named"])
def test_held_out_reports_agree_with_their_mesh_codes(data, counted):
    folder = data / "iu-xray"
    held_out = {study.id for study in read_dataset(folder / "annotation.json") if study.split != "train"}
    codes = read_labels(folder / "sections.csv")
    rows = [r for r in read_table(folder / "sections.csv", ["id"]) if r["id"] in held_out and codes[r["id"]][0] >= 0]
    labels = LABELER.label_all([f"{row['findings']} {row['impression']}" for row in rows])
    scores = [
        f1_score(
            [codes[row["id"]][FINDINGS.index(name)] for row in rows],
            [found.get(name) in counted for found in labels],
        )
        for name in ("Cardiomegaly", "Pleural Effusion", "Atelectasis", "Edema", "Fracture")
    ]
    assert np.mean(scores) >= 0.85
