import hashlib
import json
import os
import re
import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import stand_in
from commands import tksg
from films import write_dicom, write_png
from tksg.bundle.preprocessing import Preprocessing
from tksg.datasets.loading import read_dataset
from tksg.drafting.drafts import Draft
from tksg.errors import TksgError
from tksg.evaluation.drafting import study_pictures
from tksg.records import Finding, Similar
from tksg.tables import read_table, write_table
from tksg.workers import Workers

NORMAL, SICK = "Both lungs look clear and the heart looks normal.", "Marked cardiomegaly with a small left effusion."
TEST = {f"test{n}": SICK if n % 3 == 0 else NORMAL for n in range(30)}


@pytest.fixture
def dataset(tmp_path):
    """Every third study is sick, and only its image is bright on the left."""
    (tmp_path / "images").mkdir()
    splits = {}
    for split, count in ("train", 6), ("val", 6), ("test", 30):
        for n in range(count):
            ramp = np.tile(np.arange(256, dtype=np.uint8), (256, 1))
            cv2.imwrite(str(tmp_path / f"images/{split}{n}.png"), ramp if n % 3 else ramp[:, ::-1])
            study = {"id": f"{split}{n}", "report": NORMAL if n % 3 else SICK, "image_path": [f"{split}{n}.png"]}
            splits.setdefault(split, []).append(study)
    (tmp_path / "annotation.json").write_text(json.dumps(splits))
    return tmp_path / "annotation.json"


@pytest.fixture
def drafter(monkeypatch):
    """Stands in for the starter's drafter: it reads the bright side, and its chest check refuses sick studies."""
    calls = []

    def draft(studies, text, screen):
        calls.append((text, screen, [study.patient for study in studies]))
        drafts = []
        for study in studies:
            sick = bool(study.pictures[0][0, 0] > 0.5)
            similar = [Similar(f"#{study.patient}", 1.0), Similar("#train1", 0.9)]
            findings = {"Cardiomegaly": Finding(0.8 if sick else 0.1, "present" if sick else "absent")}
            reported = Draft("reported", [], report=SICK if sick else NORMAL, findings=findings, similar=similar)
            drafts.append(Draft("refused", [], "Not a chest film.") if sick and screen else reported)
        return drafts

    index = SimpleNamespace(shown_ids=lambda studies: {f"#{study}": study for study in studies})
    monkeypatch.setattr("tksg.evaluation.drafting.ReportIndex", lambda bundle: index)
    monkeypatch.setattr("tksg.evaluation.drafting.require_unseen", lambda *_: [])
    monkeypatch.setattr(
        "tksg.evaluation.drafting.Drafter",
        lambda bundle, backend: SimpleNamespace(draft=draft, manifest=bundle.manifest),
    )
    return calls


def run(dataset, *options):
    return tksg("evaluate", dataset, "--no-meteor", "--resamples", 200, *options).stdout


def result(dataset, *options):
    return json.loads(run(dataset, "--json", *options))


def table(dataset, rows, name="predictions.csv"):
    write_table(dataset.with_name(name), ["id", "report"], rows.items() if isinstance(rows, dict) else rows)
    return dataset.with_name(name)


def test_a_system_that_reads_the_image_beats_the_blind_controls(dataset):
    found = result(dataset, "--predictions", table(dataset, TEST))
    perfect = ["bleu_4", "rouge_l", "micro_f1_14", "macro_f1_14", "study_f1_14", "coverage"]
    assert [found["scores"][name] for name in perfect] == pytest.approx([1] * 6)
    assert all(found["controls"]["constant"]["beaten"].values())
    assert all(found["controls"]["shuffled"]["beaten"].values())
    assert found["controls"]["nearest"]["scores"]["micro_f1_14"] == 1  # the pixels tell all here
    assert (found["labeler"], found["positives"]["Cardiomegaly"]) == ("built-in", 10)


def test_a_blind_system_is_exposed_in_plain_words(dataset):
    path = table(dataset, dict.fromkeys(TEST, NORMAL + " Nothing new."))
    scores = result(dataset, "--predictions", path)["scores"]
    assert [scores[name] for name in ("distinct_reports", "abnormal_called_normal", "invented_comparisons")] == [1] * 3
    printed = run(dataset, "--predictions", path)
    assert "Cardiomegaly: found 0 of 10; it made no call." in printed
    assert "do not show that it reads the image" in printed
    assert "Against the nearest control: In content and in wording, the control is better." in printed
    assert "BERTScore is left out" in printed
    assert "ROUGE-2" not in printed
    assert "ROUGE-2" in run(dataset, "--predictions", path, "--all-scores")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (list(TEST.items())[1:], r"1 missing \(test0\)"),
        ([*TEST.items(), ("val0", SICK)], r"1 extra \(val0\)"),
        ([*TEST.items(), ("test7", SICK)], "repeated ids: test7"),
    ],
)
def test_wrong_ids_are_named_and_nothing_is_scored(dataset, rows, message):
    with pytest.raises(TksgError, match=f"predictions.csv.*{message}"):
        run(dataset, "--predictions", table(dataset, rows))


@pytest.mark.parametrize(
    "line",
    ["{", '{"study": "test0"}', '{"study": "a", "report": "", "findings": {"Edema": {"probability": 2}}}'],
)
def test_a_faulty_line_is_named(dataset, line):
    dataset.with_name("reports.jsonl").write_text(f"\n{line}\n")
    with pytest.raises(TksgError, match=r"reports\.jsonl, line 2"):
        run(dataset, "--predictions", dataset.with_name("reports.jsonl"))


def test_a_paired_comparison_sees_a_small_steady_gain(dataset):
    worse = {study: report.replace("look clear", "are clear") for study, report in TEST.items()}
    found = result(dataset, "--predictions", table(dataset, TEST), "--compare", table(dataset, worse, "other.csv"))
    other = found["compared"]
    assert other["differences"]["bleu_4"]["value"] == pytest.approx(1 - other["scores"]["bleu_4"])
    assert (other["beaten"]["bleu_4"], other["beaten"]["micro_f1_14"]) == (True, False)
    assert (other["standings"]["bleu_4"], other["standings"]["micro_f1_14"]) == ("better", "unclear")
    assert found["verdicts"][-1].endswith("In content, no clear difference; in wording, predictions.csv is better.")


def test_a_certain_loss_is_told_from_a_tie_and_two_files_of_one_name_by_their_paths(dataset):
    dataset.with_name("old").mkdir()
    write_table(old := dataset.with_name("old") / "predictions.csv", ["id", "report"], TEST.items())
    new = table(dataset, dict.fromkeys(TEST, NORMAL))
    found = result(dataset, "--predictions", new, "--compare", old)
    standings = found["compared"]["standings"]
    assert [standings[score] for score in ("macro_f1_14", "abnormal_called_normal")] == ["worse"] * 2
    assert found["verdicts"][-1].startswith(f"{new} against {old}: worse on findings right")
    assert found["verdicts"][-1].endswith(f"{old} is better.")
    assert found["findings"]["Cardiomegaly"]["precision"]["value"] is None


@pytest.fixture
def archive(tmp_path):
    """Makes a manifest of (signed report, draft) pairs, and returns it with the options that score the drafts."""

    def make(*pairs):
        for n in range(len(pairs)):
            write_png(tmp_path / f"{n}.png", n)
        rows = [(f"s{n}", f"00{n}", f"{n}.png", signed) for n, (signed, _) in enumerate(pairs)]
        write_table(tmp_path / "archive.csv", ["study", "accession", "image", "report"], rows)
        drafts = table(tmp_path / "archive.csv", {f"s{n}": draft for n, (_, draft) in enumerate(pairs)})
        return tmp_path / "archive.csv", "--split", "all", "--predictions", drafts

    return make


def test_the_truth_is_the_whole_signed_report_and_one_that_cannot_be_read_is_not_normal(archive, tmp_path):
    clear = "FINDINGS: The lungs are clear.\nIMPRESSION: "
    manifest, *options = archive(
        (f"{clear}Small right pneumothorax.", "No pneumothorax."),
        (f"{clear}Normal chest.\n\nADDENDUM: There is a left apical pneumothorax.", "Possible pneumothorax."),
        ("Ausgedehnter Erguss links.", "Pneumothorax."),
        (f"{clear}Normal chest.", "[Pneumothorax: check.]"),
    )
    found = result(manifest, *options)
    assert [found["positives"][name] for name in ("Pneumothorax", "No Finding")] == [2, 1]
    assert [found["findings"]["Pneumothorax"][name]["value"] for name in ("recall", "precision")] == [0.5, 1]
    assert "takes nothing from them: s2" in found["notes"][0]

    tksg("rate", "sheet", manifest, options[-1], "--split", "all", "--out", tmp_path / "rating")
    sheet = {row["accession"]: row["reference"] for row in read_table(tmp_path / "rating/sheet.csv", ["accession"])}
    assert "right pneumothorax" in sheet["000"]
    assert "apical pneumothorax" in sheet["001"]


def test_what_a_reader_need_not_edit_is_counted_item_by_item(archive):
    found = result(
        *archive(
            ("Left effusion. No pneumothorax.", "Pleura: Left pleural effusion. No pneumothorax."),
            ("Left effusion. No pneumothorax.", "Pleura: Possible right pleural effusion. [Pneumothorax: check.]"),
            ("Right lower lobe opacity. Scoliosis. No edema.", "Atelectasis. Cardiomegaly."),
            ("No consolidation. No acute disease.", "The lungs are clear."),
        )
    )
    expected = {"findings_right": 2 / 4, "calls_right": 2 / 4, "negatives_right": 2 / 4}
    expected |= {"side_given": 2 / 3, "side_right": 1 / 2}
    assert {name: found["scores"][name] for name in expected} == pytest.approx(expected)
    assert expected.keys() <= found["controls"]["shuffled"]["scores"].keys()


def test_the_page_puts_a_missed_pneumothorax_before_any_number_of_false_alarms(archive, tmp_path):
    alarms = [("The lungs are clear.", "Cardiomegaly. Edema. Atelectasis.")] * 25
    missed = [
        ("Tiny pneumothorax.", "Normal heart size."),
        ("Old rib fracture. Large pneumothorax.", "No pneumothorax."),
    ]
    run(*archive(*alarms, *missed), "--out", tmp_path / "out")
    page = (tmp_path / "out/evaluation.html").read_text()
    assert re.findall(r"Accession (\d+)", page)[:2] == ["0026", "0025"]
    first = page[page.index("Ruled out but present: 1 study") : page.index("Left open but present: 1 study")]
    assert "<q>Large pneumothorax.</q>" in first
    assert "data:image/jpeg" in first


@pytest.mark.parametrize("name", ["", "reports.jsonl", "reports.csv"])
def test_the_outputs_of_tksg_report_are_scored_under_a_manifests_ids(name, tmp_path):
    for n in range(4):
        tags = {"StudyInstanceUID": f"1.{n}", "AccessionNumber": f"00{n}" if n else None, "PatientID": f"P{n}"}
        write_dicom(tmp_path / f"films/{n}", seed=n, **tags)
    with stand_in.make_reporter(Workers(1)) as reporter:
        drafts = [
            record.report for record in reporter.report(tmp_path / "films", out=tmp_path / "out", formats=["csv"])
        ]
    (tmp_path / "films/1").rename(tmp_path / "films/moved")
    rows = [(f"s{n}", f"films/{film}", drafts[n]) for n, film in enumerate(["0", "moved", "2"])]
    write_table(tmp_path / "archive.csv", ["study", "image", "report"], rows)
    command = tmp_path / "archive.csv", "--split", "all", "--predictions", tmp_path / "out" / name
    found = result(*command)
    assert found["scores"]["rouge_l"] == pytest.approx(1)
    assert "Fracture" in found["agreement"]["not_assessed"]

    write_dicom(tmp_path / "films/2", seed=2, AccessionNumber="002", PatientID="another")
    with pytest.raises(TksgError, match=r"1 missing \(s2\)"):
        run(*command)


def test_a_table_of_labels_replaces_the_labelers_truth(dataset):
    truth = dataset.with_name("truth.csv")
    write_table(truth, ["id", "Cardiomegaly"], [("spare", 0), *((study, 1) for study in TEST)])
    found = result(dataset, "--predictions", table(dataset, TEST), "--truth", truth)
    assert (found["scores"]["micro_precision_14"], found["scores"]["micro_recall_14"]) == pytest.approx((1, 1 / 3))
    assert (found["truth"], found["positives"]["Edema"]) == ("truth.csv", None)


def test_what_the_data_or_machine_do_not_allow_is_left_out_with_its_reason(dataset, monkeypatch):
    dataset.write_text(json.dumps({"test": json.loads(dataset.read_text())["test"]}))
    monkeypatch.setenv("PATH", "")
    found = result(dataset, "--predictions", table(dataset, TEST), "--meteor")
    assert list(found["controls"]) == ["shuffled"]
    assert "meteor" not in found["scores"]
    for reason in "no java", "no val split", "train split":
        assert reason in " ".join(found["notes"])


def test_saved_results_are_private_inert_and_score_the_same_again(dataset):
    path, out = table(dataset, TEST | {"test0": "<script>alert(1)</script>"}), dataset.with_name("out")
    run(dataset, "--predictions", path, "--out", out)
    page, saved = (out / "evaluation.html").read_text(), json.loads((out / "scores.json").read_text())
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert saved["source"]["predictions_sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert saved["sha256"] == {"dataset": hashlib.sha256(dataset.read_bytes()).hexdigest()}
    assert result(dataset, "--predictions", out / "predictions.jsonl")["scores"] == saved["scores"]
    assert os.name != "posix" or {file.stat().st_mode & 0o777 for file in out.iterdir()} == {0o600}


def test_refused_and_unreadable_studies_score_as_empty_reports(dataset, drafter):
    dataset.with_name("images").joinpath("test1.png").write_bytes(b"broken")
    found = result(dataset)
    assert found["scores"]["coverage"] == pytest.approx(19 / 30)
    assert found["scores"]["rouge_l"] == pytest.approx(19 / 30)
    assert found["findings"]["Cardiomegaly"]["recall"]["value"] == 0
    assert "test0: Not a chest film" in found["notes"][0]
    assert drafter[0][:2] == ("checked", True)


def test_the_papers_protocol_scores_every_study_on_the_raw_text(dataset, drafter):
    found = result(dataset, "--protocol", "r2gen", "--out", dataset.with_name("out"))
    assert found["scores"]["coverage"] == found["findings"]["Cardiomegaly"]["auroc"]["value"] == 1
    assert drafter[0][:2] == ("raw", False)
    assert [patient for call in drafter for patient in call[2]] == list(TEST)
    assert found["controls"]["nearest"]["scores"]["abnormal_called_normal"] == 1  # train1's report, never its own
    assert "ROC curve of Cardiomegaly" in dataset.with_name("out").joinpath("evaluation.html").read_text()


def test_patients_that_the_starter_was_trained_on_are_refused_under_new_ids(data, tmp_path):
    train = json.loads((data / "iu-xray/annotation.json").read_text())["train"][0]
    film = data / "iu-xray/images" / train["image_path"][0]
    rows = [(train["id"], "P1", film, NORMAL, "test"), ("new", "P1", write_png(tmp_path / "new.png"), NORMAL, "test")]
    write_table(tmp_path / "archive.csv", ["study", "patient", "image", "report", "split"], rows)
    with pytest.raises(TksgError, match=r"trained on the patients of 1 of these studies \(new\)"):
        run(tmp_path / "archive.csv")


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"ViewPosition": "PA"}, ("PA", True)),
        ({"StudyDescription": "CHEST AP PORTABLE"}, ("AP", True)),
        ({"ViewPosition": "PA", "SeriesDescription": "Left decubitus"}, ("PA", False)),
    ],
)
def test_a_manifests_patient_column_hides_no_tag_from_triage(tags, expected, tmp_path):
    write_dicom(tmp_path / "film", **tags)
    write_table(tmp_path / "archive.csv", ["study", "patient", "image", "report"], [("s", "007", "film", NORMAL)])
    study = study_pictures(read_dataset(tmp_path / "archive.csv")[0], Preprocessing(picture_side=16))
    assert (study.projection, study.routine) == expected


def test_a_split_with_no_readable_image_is_an_error_and_not_a_score(dataset, drafter):
    shutil.rmtree(dataset.with_name("images"))
    with pytest.raises(TksgError, match=r"No study could be drafted.*test0\.png"):
        run(dataset)


def test_the_nearest_control_never_takes_a_patients_own_report(dataset):
    splits = json.loads(dataset.read_text())
    for study in splits["train"]:
        study["report"] = f"Only {study['id']}"
    dataset.write_text(json.dumps(splits))
    own = table(dataset, {study["id"]: study["report"] for study in splits["train"]})
    scores = result(dataset, "--split", "train", "--predictions", own)["controls"]["nearest"]["scores"]
    assert scores["rouge_1"] == pytest.approx(2 / 3)  # "only" and the full stop, and never the id


def test_a_refused_line_scores_as_empty_whatever_its_text_and_cannot_steer_the_terminal(dataset):
    lines = [{"id": s, "report": r, "findings": {"Cardiomegaly": {"probability": 0.5}}} for s, r in TEST.items()]
    lines[0] |= {"status": "refused", "reason": "\x1b[2J"}
    path = dataset.with_name("reports.jsonl")
    path.write_text("\n".join(map(json.dumps, lines)))
    assert result(dataset, "--predictions", path)["scores"]["rouge_l"] == pytest.approx(29 / 30)
    printed = run(dataset, "--predictions", path)
    assert "cover only the 29 studies" in printed
    assert "\x1b" not in printed
