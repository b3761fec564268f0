import hashlib
import json
import os
import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from tksg.bundle.manifest import Bundle
from tksg.drafting.drafts import Draft
from tksg.errors import TksgError
from tksg.records import Finding, Similar
from tksg.tables import write_table
from tksg_cli.main import app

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
def engine(monkeypatch):
    """Stands in for a bundle and its engine: it reads the bright side, and its chest check refuses sick studies."""
    calls = []

    def draft(cases, text, screen):
        calls.append((text, screen, [case.patient for case in cases]))
        drafts = []
        for case in cases:
            sick = bool(case.pictures[0][0, 0] > 0.5)
            similar = [Similar(f"#{case.patient}", 1.0), Similar("#train1", 0.9)]
            findings = {"Cardiomegaly": Finding(0.8 if sick else 0.1, "present" if sick else "absent")}
            reported = Draft("reported", [], report=SICK if sick else NORMAL, findings=findings, similar=similar)
            drafts.append(Draft("refused", [], "Not a chest film.") if sick and screen else reported)
        return drafts

    bundle = SimpleNamespace(
        name="double",
        hash="abc",
        manifest=SimpleNamespace(preprocessing=SimpleNamespace(picture_side=16)),
        opaque_id=lambda study: f"#{study}",
        trained_on=lambda study: study.startswith("train"),
    )
    bundle.require_unseen = lambda studies: Bundle.require_unseen(bundle, studies)
    monkeypatch.setattr("tksg.bundle.manifest.Bundle.open", lambda path: bundle)
    monkeypatch.setattr("tksg.evaluation.drafting.Drafter", lambda bundle, backend: SimpleNamespace(draft=draft))
    return calls


def run(dataset, *options):
    arguments = ["evaluate", dataset, "--no-meteor", "--resamples", 200, *options]
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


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
    assert "does NOT beat the constant control" in printed
    assert "do not show that it reads the image" in printed
    assert "BERTScore is left out" in printed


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


def test_refused_and_unreadable_studies_score_as_empty_reports(dataset, engine):
    dataset.with_name("images").joinpath("test1.png").write_bytes(b"broken")
    found = result(dataset)
    assert found["scores"]["coverage"] == pytest.approx(19 / 30)
    assert found["scores"]["rouge_l"] == pytest.approx(19 / 30)
    assert found["findings"]["Cardiomegaly"]["recall"]["value"] == 0
    assert "test0: Not a chest film" in found["notes"][0]
    assert engine[0][:2] == ("checked", True)


def test_the_papers_protocol_scores_every_study_on_the_raw_text(dataset, engine):
    found = result(dataset, "--protocol", "r2gen", "--out", dataset.with_name("out"))
    assert found["scores"]["coverage"] == found["findings"]["Cardiomegaly"]["auroc"]["value"] == 1
    assert engine[0][:2] == ("raw", False)
    assert [patient for call in engine for patient in call[2]] == list(TEST)
    assert found["controls"]["nearest"]["scores"]["abnormal_called_normal"] == 1  # train1's report, never its own
    assert "ROC curve of Cardiomegaly" in dataset.with_name("out").joinpath("evaluation.html").read_text()


def test_studies_that_the_bundle_was_trained_on_are_refused(dataset, engine):
    with pytest.raises(TksgError, match=r"trained on 6 of these studies \(train0"):
        run(dataset, "--split", "all")
    assert not engine


def test_a_split_with_no_readable_image_is_an_error_and_not_a_score(dataset, engine):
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
