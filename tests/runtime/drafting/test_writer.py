import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tksg.bundle.tokenizer import Vocabulary
from tksg.drafting.drafts import Draft
from tksg.drafting.priority import priority
from tksg.drafting.question import unanswered
from tksg.drafting.style import read_style
from tksg.drafting.writer import Facts, Writer
from tksg.errors import TksgError
from tksg.findings import TABLE
from tksg.language.labeler import Labeler
from tksg.outputs.wording import Part, parts
from tksg.records import Finding
from tksg_bench.plans import checks

LABELER = Labeler()
WRITER = Writer(TABLE, LABELER)
OPACITY, EFFUSION, LESION = "Lung Opacity", "Pleural Effusion", "Lung Lesion"
ASSESSED = ["Cardiomegaly", OPACITY, LESION, "Edema", "Consolidation", "Atelectasis", "Pneumothorax", EFFUSION]


def facts(changes=(), triage="abnormal", **fields):
    """Each change is a state, or a state with its side and zone."""
    states = dict.fromkeys(TABLE, "not assessed") | dict.fromkeys(ASSESSED, "absent") | dict(changes)
    findings = {name: Finding(0.5, *(s if isinstance(s, tuple) else (s,))) for name, s in states.items()}
    return Facts(findings, triage, **{"views": ["frontal"], "projection": "PA"} | fields)


def line(region, study, raw=""):
    return next(text for text in WRITER.write(study, raw).report.split("\n") if text.startswith(region))


def test_a_draft_has_its_parts_and_the_most_urgent_finding_first():
    changes = {
        "Cardiomegaly": "present",
        OPACITY: "indeterminate",
        LESION: "indeterminate",
        "Atelectasis": ("possible", "left", "lower"),
        EFFUSION: ("present", "left", "lower"),
        "Pneumothorax": ("possible", "right"),
    }
    written = WRITER.write(facts(changes, views=["frontal", "lateral"], ratio=0.578, indication="Fever\r\nand cough."))
    assert written.draft == (
        "TECHNIQUE: PA and lateral chest radiographs. [Lateral film: not assessed.]\n"
        "INDICATION: Fever and cough.\n"
        "COMPARISON: None reviewed.\n"
        "FINDINGS:\n"
        "Lungs: Possible left lower zone atelectasis. No pulmonary edema or consolidation. "
        "[Lung nodule or mass: check.]\n"
        "Pleura: There is a left pleural effusion. Possible right pneumothorax.\n"
        "Heart: The heart is enlarged. The cardiothoracic ratio is 0.58.\n"
        "[Mediastinum, bones, lines and tubes, pneumonia, pleural thickening: not assessed.]\n"
        "IMPRESSION:\n"
        "1. Possible right pneumothorax.\n"
        "2. Left pleural effusion.\n"
        "3. Cardiomegaly.\n"
        "4. Possible left lower zone atelectasis."
    )
    assert written.chain["location"] == "Atelectasis: left lower; pleural effusion: left; pneumothorax: right."
    assert written.chain["size"] == "Enlarged heart. Cardiothoracic ratio 0.58."


def test_the_labeler_reads_any_draft_as_its_record():
    draw = random.Random(0)
    states = ["present", "possible", "absent", "absent", "indeterminate", "not assessed"]
    places = [None, "left", "right", "bilateral"], [None, "upper", "middle", "lower"]
    for _ in range(300):
        found = {name: Finding(0.5, draw.choice(states), *map(draw.choice, places)) for name in TABLE}
        for name, row in TABLE.items():  # as the thresholds see to
            if row.parent and found[name].present and found[row.parent].state == "absent":
                found[row.parent] = Finding(0.5, "indeterminate")
        study = Facts(found, "review", ratio=draw.choice([None, 0.42, 0.6]), indication="Pneumothorax? Line position.")
        written = WRITER.write(study)
        draft = Draft("reported", [], draft=written.draft, report=written.report, findings=found)
        assert not [check for check, passed in checks(draft, TABLE, LABELER) if not passed], written.report
        assert "pneumothora" in written.report.lower()
        assert "bones" in written.report.lower()


def test_the_decoder_words_what_it_words_rightly_and_never_gives_the_number():
    study = facts({EFFUSION: ("present", "left")}, ratio=0.44)
    raw = "Left-sided pleural effusion is noted. There is no pneumothorax. Heart size is normal. CTR _ratio_."
    written = WRITER.write(study, raw)
    assert "Pleura: Left-sided pleural effusion is noted. There is no pneumothorax.\n" in written.report
    assert "Heart: Heart size is normal. CTR 0.44.\n" in written.report
    assert (written.own, written.sentences) == (3, 5)
    assert WRITER.write(study, raw, checked=False).report == raw.replace("_ratio_", "0.44")


@pytest.mark.parametrize(
    "sentence",
    [
        "There is a right pleural effusion.",
        "There is a pleural effusion.",
        "There is a small left pleural effusion.",
        "Possible left pleural effusion.",
        "There is a loculated left pleural effusion.",
        "Left empyema.",
        "Stable left pleural effusion.",
        "Right upper zone atelectasis.",
        "Right lower lobe atelectasis.",
        "There is a lung mass.",
        "No large pneumothorax.",
        "No left pneumothorax.",
        "No pneumothorax or fracture.",
        "The heart is normal in size and contour.",
        "The cardiothoracic ratio is 0.5.",
        "The lungs are clear.",
        "No acute disease.",
        "The spine is degenerative.",
    ],
)
def test_a_sentence_that_says_more_or_less_than_the_record_is_replaced(sentence):
    changes = {EFFUSION: ("present", "left"), "Atelectasis": ("present", "right", "lower"), LESION: "present"}
    study = facts(changes | {OPACITY: "present"}, ratio=0.44)
    assert WRITER.write(study, sentence) == WRITER.write(study)


@pytest.mark.parametrize(
    ("opacity", "atelectasis", "text"),
    [
        (("present", "left"), ("present", "left"), "There is left-sided atelectasis."),
        ("possible", "possible", "Possible atelectasis."),
        (
            ("present", "left", "lower"),
            "possible",
            "There is left lower zone airspace opacity, which may represent atelectasis.",
        ),
        (("present", "left"), "present", "There is left-sided airspace opacity, consistent with atelectasis."),
        (
            ("present", "left"),
            ("possible", "right"),
            "There is left-sided airspace opacity. Possible right-sided atelectasis.",
        ),
        ("absent", "present", "There is atelectasis."),
    ],
)
def test_a_wider_finding_is_named_only_where_it_adds_something(opacity, atelectasis, text):
    study = facts({OPACITY: opacity, "Atelectasis": atelectasis})
    assert line("Lungs", study) == f"Lungs: {text} No pulmonary edema, consolidation, lung nodule or mass."


def test_the_lungs_are_clear_only_when_every_kind_of_opacity_is_ruled_out():
    assert "clear" in line("Lungs", facts({"Pneumonia": "absent"}))
    assert "clear" not in line("Lungs", facts({"Pneumonia": "absent", LESION: "indeterminate"}), "The lungs are clear.")


@pytest.mark.parametrize(("state", "ratio"), [("absent", 0.56), ("present", 0.45), ("possible", 0.45)])
def test_a_ratio_that_speaks_against_the_heart_is_left_to_the_reader(state, ratio):
    assert line("Heart", facts({"Cardiomegaly": state}, ratio=ratio)).endswith(f"ratio {ratio}: check.]")


def test_only_a_likely_normal_draft_reads_as_normal():
    normal = WRITER.write(facts({LESION: "indeterminate"}, "likely normal"))
    assert normal.impression == "1. No acute cardiopulmonary abnormality identified.\n[Lung nodule or mass: check.]"
    assert LABELER.label(normal.report)["No Finding"] == "positive"
    unsure = facts({"Pneumothorax": "indeterminate", "Edema": "indeterminate"}, "review")
    assert WRITER.write(unsure).impression == "1. Needs review.\n[Pneumothorax: check.]"
    assert "No acute" not in WRITER.write(facts({"Pneumothorax": "not assessed"}, "likely normal")).draft
    for study in facts((), "review"), facts({"Support Devices": "present"}, "review"), Facts({}, "review"):
        written = WRITER.write(study)
        assert LABELER.label(written.report)["No Finding"] == "negative"
        assert written.impression.startswith("1. Needs review.")


@pytest.mark.parametrize(
    ("indication", "left"),
    [
        ("Fall. Rib fracture?", {"fracture": False}),
        ("LEFT RIB PAIN", {"fracture": False}),
        ("s/p MVA", {"fracture": False}),
        ("Check line position", {"position of lines and tubes": False}),
        ("NGT placement", {"position of lines and tubes": False}),
        ("r/o free air", {"air outside the lung": False}),
        ("Haemoptysis, smoker", {"lung nodule or mass": True}),
        ("Rippenfraktur?", {"the question in the request": False}),
        ("Cough. Rule out Kartagener", {"the question in the request": False}),
        ("?PTX", {}),
        ("CHF?", {}),
        ("Chest pain ?cause", {}),
        ("Fever and cough.", {}),
        ("", {}),
        (None, {}),
    ],
)
def test_a_question_is_unanswered_if_its_finding_is_open_or_not_assessed(indication, left):
    study = facts({LESION: "indeterminate", "Support Devices": "absent"})
    assert unanswered(indication, study.findings, TABLE) == left


def test_an_unanswered_question_comes_first_and_claims_nothing():
    study = facts((), "review")
    written = WRITER.write(replace(study, indication="Fall. Rib fracture?"))
    assert written.report == "[Asked about fracture: not assessed.]\n" + WRITER.write(study).report
    assert written.impression.startswith("[Asked about fracture: not assessed.]\n1. ")
    assert "Fracture" not in LABELER.label(written.draft)


def test_a_doubt_about_pneumothorax_is_read_before_certain_everyday_findings():
    certain = dict.fromkeys(["Cardiomegaly", "Atelectasis", EFFUSION], Finding(0.99, "present"))
    doubt, unvalidated = ({"Pneumothorax": Finding(0.1, state)} for state in ("indeterminate", "not assessed"))
    assert 1 > priority(doubt, TABLE) > priority(certain, TABLE) > priority(unvalidated, TABLE) == 0


def styled(tmp_path, text):
    (tmp_path / "style.toml").write_text(text, "utf-8-sig")
    return Writer(TABLE, LABELER, read_style(tmp_path / "style.toml"))


def test_a_sites_words_replace_the_decoders_and_reach_the_documents(tmp_path):
    writer = styled(
        tmp_path,
        """
        ratio = "CTR {ratio}"
        headings = {indication = "Clinical details:", impression = "Conclusion", pleura = "Pleural spaces"}
        sentences."Pleural Effusion".present = "A pleural effusion is evident."
        sentences.Edema.absent = "No oedema"
        """,
    )
    written = writer.write(facts({EFFUSION: ("present", "bilateral")}, ratio=0.4), "Bilateral pleural effusions.")
    assert written.report.split("\n")[:3] == [
        "Lungs: No airspace opacity. No oedema. No consolidation, atelectasis, lung nodule or mass.",
        "Pleural spaces: Bilateral pleural effusions are evident. No pneumothorax.",
        "Heart: The heart is not enlarged. CTR 0.40.",
    ]
    found = parts(written)
    assert list(found) == ["Technique", "Indication", "Comparison", "Findings", "Impression"]
    assert found["Indication"] == Part("Clinical details", ["None given."])
    assert found["Impression"] == Part("Conclusion", ["1. Bilateral pleural effusions."])
    assert list(parts(SimpleNamespace(draft=None, report="A.", impression="B."))) == ["Findings", "Impression"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('sentences.Pneumothorax.absent = "There is a pneumothorax."', "does not read"),
        ('sentences.Pneumothorax.absent = "No pneumothorax or fracture."', "does not read"),
        ('sentences.Pneumothorax.present = "There is a small pneumothorax."', "does not read"),
        ('sentences.Pneumothorax.present = "There is pleural air."', "must hold the words 'pneumothorax'"),
        ('sentences.Cardiomegaly.present = "Stable cardiomegaly."', "does not read"),
        ('sentences.Pneumothorax.maybe = "Possible pneumothorax."', "Pneumothorax.maybe"),
        ('sentences.Effusion.absent = "No effusion."', "no finding 'Effusion'"),
        ('headings.lung = "Lungs"', "no heading 'lung'"),
        ('headings.lungs = "Left lung"', "misreads"),
        ('headings.findings = "History"', "misreads"),
        ('headings.technique = "Pneumothorax"', "names a finding"),
        ('headings.heart = "A\\nB"', "one line"),
        ('ratio = "The ratio is 0.5."', "holds {ratio} once"),
        ("headings = [", "not TOML"),
    ],
)
def test_a_style_that_would_change_a_drafts_meaning_is_refused(tmp_path, text, message):
    with pytest.raises(TksgError, match=rf"style\.toml.*{message}"):
        styled(tmp_path, text)


def test_text_keeps_decimals_units_and_sides_and_loses_placeholders():
    report = "A 1.5 cm nodule (right upper lobe), near T12. No XXXX pneumothorax."
    vocabulary = Vocabulary.learn([("a", report)], 1)
    assert vocabulary.decode(vocabulary.encode(report)) == report.replace("XXXX ", "")
