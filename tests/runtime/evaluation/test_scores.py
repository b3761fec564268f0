"""Each score against another implementation, on the studies as they are and on a resample written out in full."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.rouge.rouge import Rouge
from rouge_score.rouge_scorer import RougeScorer
from scipy.stats import binom, binomtest
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score, roc_curve

from tksg.datasets.loading import Example, read_dataset
from tksg.evaluation.bootstrap import draw_weights, estimate, mean
from tksg.evaluation.clinical import GROUPS, Marks, auroc, calibration_error, clinical_scores
from tksg.evaluation.controls import best_wording, shuffled
from tksg.evaluation.intervals import area, f1, share
from tksg.evaluation.meteor import start_meteor
from tksg.evaluation.plots import plot
from tksg.evaluation.predictions import Prediction, System, read_predictions
from tksg.evaluation.protocols import PROTOCOLS, Protocol, tokenize
from tksg.evaluation.results import Evaluation
from tksg.evaluation.text import overlap_scores, r2gen_scores

STUDIES = 60
WEIGHTS = draw_weights([str(n) for n in range(STUDIES)], 1)
rows = pytest.mark.parametrize("row", [0, 1], ids=["as they are", "resampled"])
needs_java = pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java")


def drawn(values, row):
    return np.repeat(values, WEIGHTS[row].astype(int), axis=0)


def texts(seed):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(["no", "heart", "lung", "clear"], rng.integers(1, 15))) for _ in range(STUDIES)]


def for_coco(references, candidates):
    return [{at: [str(text)] for at, text in enumerate(side)} for side in (references, candidates)]


@pytest.fixture(scope="module")
def published(data):
    """The test references, a published model's reports for them, and the training reports."""
    dataset = read_dataset(data / "iu-xray/annotation.json")
    test = [study for study in dataset if study.split == "test"]
    system = read_predictions(data / "iu-xray/cvt2distilgpt2_test.csv", test)
    training = [study.report for study in dataset if study.split == "train"]
    return [study.report for study in test], [prediction.text for prediction in system.predictions], training


@pytest.fixture(scope="module")
def meteor():
    with start_meteor() as running:
        yield running


@rows
def test_bleu_and_rouge_match_coco_and_google(row):
    references, candidates = texts(0), ["", *texts(1)[1:]]
    ours = {name: series[row] for name, series in overlap_scores(references, candidates, WEIGHTS).items()}
    pair = drawn(references, row), drawn(candidates, row)
    expected = {f"bleu_{n + 1}": score for n, score in enumerate(Bleu(4).compute_score(*for_coco(*pair))[0])}
    expected["rouge_l"] = Rouge().compute_score(*for_coco(*pair))[0]
    google = list(map(RougeScorer(["rouge1", "rouge2"]).score, *pair))
    expected |= {f"rouge_{n}": np.mean([score[f"rouge{n}"].fmeasure for score in google]) for n in (1, 2)}
    assert ours == pytest.approx(expected)


def test_a_published_model_gets_its_published_bleu_and_rouge(published):
    scores = r2gen_scores(*published)
    expected = {"bleu_1": 0.4734, "bleu_2": 0.3036, "bleu_3": 0.2240, "bleu_4": 0.1752, "rouge_l": 0.3761}
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-4)


@needs_java
def test_a_published_model_gets_its_published_meteor(published, meteor):
    references, candidates, training = published
    references = PROTOCOLS["r2gen"].references(references, training)
    score = meteor(references, [tokenize(text) for text in candidates], np.ones((1, len(references))))
    assert score[0] == pytest.approx(0.1999, abs=1e-4)


@needs_java
def test_a_resample_of_meteor_is_the_programs_own_corpus_score(meteor):
    references = texts(0)
    candidates = ["", *references[1:20], *texts(1)[20:]]
    ours = meteor(references, candidates, WEIGHTS)[1]
    stats = [meteor.ask(f"SCORE ||| {r} ||| {c}").strip() for r, c in drawn(np.c_[references, candidates], 1)]
    meteor.ask(" ||| ".join(["EVAL", *stats]))
    assert ours == pytest.approx([float(meteor.process.stdout.readline()) for _ in stats][-1])


def test_the_papers_cut_references_and_hide_rare_words_but_the_default_does_not():
    report, training = "1. A well-seen 1.5 cm mass. 2. Rare, (odd) mass.", ["a mass."] * 3
    assert Protocol().references([report], training) == ["a well-seen 15 cm mass . rare odd mass ."]
    assert Protocol("cut", 3, 6).references([report], training) == ["a <unk> <unk> <unk> mass ."]
    assert tokenize("a <unk> . mass .") == "a <unk> . mass ."


@rows
@pytest.mark.parametrize("size", GROUPS)
def test_clinical_scores_match_scikit_learn(row, size):
    rng = np.random.default_rng(0)
    truth, said = (Marks(*np.array([draw < 0.3, draw < 0.2], float)) for draw in rng.random((2, STUDIES, 14)))
    probabilities = rng.random((STUDIES, 14)).round(1)  # with ties
    ours, _ = clinical_scores(truth, said, probabilities, WEIGHTS, keep_empty=True)

    def part(values):
        return drawn(values, row)[:, GROUPS[size]]

    for kind, average, reading in (
        ("micro", "micro", "named"),
        ("macro", "macro", "named"),
        ("study", "samples", "asserted"),
    ):
        pair = (part(getattr(marks, reading)) for marks in (truth, said))
        expected = precision_recall_fscore_support(*pair, average=average, zero_division=0)[:3]
        assert [ours[f"{kind}_{name}_{size}"][row] for name in ("precision", "recall", "f1")] == pytest.approx(expected)
    assert ours[f"auroc_{size}"][row] == pytest.approx(roc_auc_score(part(truth.named), part(probabilities)))


def test_unknown_truth_counts_neither_for_nor_against():
    assert auroc([0, 1, np.nan, 1], [0.2, 0.9, 0.1, 0.2]) == 0.75
    assert np.isnan([auroc([1, 1, np.nan], [0.1, 0.2, 0.3]), auroc([], [])]).all()
    truth = np.full((2, 14), np.nan)
    truth[0, 1] = 1
    said = np.ones((2, 14))
    scores, _ = clinical_scores(Marks(truth, truth), Marks(said, said), said * np.nan, np.ones((1, 2)), False)
    assert scores["micro_f1_14"] == scores["macro_f1_14"] == scores["study_f1_14"] == 1


def test_curves_and_calibration_error_match_scikit_learn():
    rng = np.random.default_rng(0)
    probability = rng.random(200).round(2) * 0.99 + 0.0033
    truth = (rng.random(200) < probability**2).astype(float)
    drawn_plot = plot(truth, probability)
    np.testing.assert_allclose(np.transpose(drawn_plot.roc), roc_curve(truth, probability, drop_intermediate=False)[:2])
    frequency, confidence = calibration_curve(truth, probability, n_bins=10)
    counts = np.histogram(probability, 10, (0, 1))[0]
    np.testing.assert_allclose(np.transpose(drawn_plot.reliability), [confidence, frequency, counts])
    expected = np.average(abs(frequency - confidence), weights=counts)
    assert calibration_error(truth, probability, np.ones((1, 200)))[0] == pytest.approx(expected)


@pytest.mark.parametrize("visits", [1, 4])
def test_the_interval_of_a_share_is_the_binomial_one_over_patients(visits):
    patients = np.repeat(np.arange(200), visits)
    found = estimate(mean(draw_weights(list(map(str, patients)), 4000), (patients < 60).astype(float)))
    assert found.value == 0.3
    assert [found.low, found.high] == pytest.approx(np.array(binom.interval(0.95, 200, 0.3)) / 200, abs=0.006)


@pytest.mark.parametrize(("hits", "total"), [(0, 1), (1, 1), (21, 31), (0, 40), (40, 40)])
@pytest.mark.parametrize("visits", [1, 3])
def test_a_share_has_wilsons_interval_over_its_patients(hits, total, visits):
    patients = np.repeat(np.arange(total), visits)
    found = share((patients < hits).astype(float), np.ones(len(patients)), patients)
    expected = binomtest(hits, total).proportion_ci(method="wilson")
    assert [found.value, found.low, found.high] == pytest.approx([hits / total, *expected], abs=1e-6)


def test_one_positive_gives_a_wide_interval_or_none():
    patients, truth = np.arange(100), (np.arange(100) == 99).astype(float)
    assert area(truth, patients / 100, patients).low < 0.6
    assert f1(truth, 0 * truth, patients).low < 0.4
    assert estimate(mean(draw_weights(list(map(str, patients)), 1000), np.where(truth, 1, np.nan))).low is None


def test_the_interval_of_an_auroc_holds_the_true_one_19_times_in_20():
    rng, truth = np.random.default_rng(0), (np.arange(100) < 12).astype(float)
    found = [area(truth, rng.normal(truth * 1.19), np.arange(100)) for _ in range(400)]  # an AUROC of 0.8
    assert 0.92 < np.mean([each.low <= 0.8 <= each.high for each in found]) < 0.99


def test_the_scores_file_of_release_0_1_0_opens_whole():
    stored = gzip.decompress(Path(__file__).with_name("scores-0.1.0.json.gz").read_bytes())
    assert Evaluation.model_validate_json(stored).model_dump(mode="json", exclude_unset=True) == json.loads(stored)


def test_the_constant_wording_is_the_best_by_brute_force():
    references, candidates = [tokenize(text) for text in texts(0)], texts(1)
    scores = [Bleu(4).compute_score(*for_coco(references, [tokenize(c)] * STUDIES))[0][3] for c in candidates]
    assert best_wording(candidates, references) == candidates[np.argmax(scores)]


def test_shuffling_gives_every_study_another_patients_report():
    studies = [Example(str(n), (), "", "test", patient) for n, patient in enumerate("abacadaeab")]
    system = System("s", [Prediction(study=s.id, report=s.patient + s.id) for s in studies])
    moved = [prediction.text for prediction in shuffled(studies, system).predictions]
    assert sorted(moved) == sorted(prediction.text for prediction in system.predictions)
    assert all(report[0] != study.patient for report, study in zip(moved, studies, strict=True))
