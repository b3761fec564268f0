"""The bounds that calibration states, against fresh draws from a known population."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import beta

from tksg.arrays import sigmoid
from tksg.bundle.thresholds import OperatingPoint, PlaceRules, Thresholds, predictors
from tksg.findings import FINDINGS, TABLE
from tksg_calibration import operating_points
from tksg_calibration.operating_points import (
    Sample,
    cross_fitted,
    decided,
    fit_thresholds,
    held_out_triage,
    least_sensitivity,
)
from tksg_calibration.place_rules import Guess, fit_places

HEART, AIR, BLIND, NORMAL = map(FINDINGS.index, ("Cardiomegaly", "Pneumothorax", "Fracture", "No Finding"))


def population(count, seed, group="PA frontal"):
    """The sample, whose detector is overconfident and cannot see a fracture, and the hearts' true chances."""
    random = np.random.default_rng(seed)
    heart, air = random.normal(-3, 2.2, count), random.normal(-4, 3, count)
    truth, inputs = np.zeros((count, 14)), random.normal(-6, 0.1, (count, 16))
    truth[:, [HEART, AIR]], truth[:, BLIND] = (
        random.random((count, 2)) < sigmoid(np.c_[heart, air]),
        random.random(count) < 0.1,
    )
    truth[:, NORMAL] = ~truth.any(1) & (random.random(count) < sigmoid(rest := random.normal(1, 3, count)))
    inputs[:, HEART], inputs[:, AIR], inputs[:, BLIND], inputs[:, -2:] = 1.6 * heart + 1, air, -1.7, (0, 1)
    inputs[:, NORMAL] = rest - 5 * (sigmoid(heart) + sigmoid(air))
    return Sample(inputs, truth, np.full(count, group), np.arange(count).astype(str)), sigmoid(heart)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(operating_points, "RESAMPLES", 100)


@pytest.mark.parametrize(("count", "missed"), [(10, 0), (25, 1), (59, 5), (5000, 499)])
def test_the_stated_sensitivity_is_clopper_and_pearsons_bound(count, missed):
    assert 0 <= beta.ppf(0.05, count - missed, missed + 1) - least_sensitivity(count, missed) < 0.001


def test_an_overconfident_detector_gets_its_true_chances_and_a_blind_one_is_not_assessed():
    fitted, (fresh, chances) = fit_thresholds(TABLE, population(1500, 0)[0]), population(2000, 1)
    assert np.abs(sigmoid(fresh.inputs[:, HEART]) - chances).mean() > 0.03
    assert np.abs(fitted.probabilities(TABLE, fresh.inputs)[:, HEART] - chances).mean() < 0.015
    assert list(fitted.points) == ["Cardiomegaly", "Pneumothorax"]
    for point in fitted.points.values():
        assert 0 < point.absent_below < point.possible_from <= point.present_from


def test_on_new_studies_few_positives_are_ruled_out_or_cleared_and_few_normals_get_a_finding():
    rates = []
    for seed in range(15):
        fitted, (fresh, _) = fit_thresholds(TABLE, population(400, seed)[0]), population(500, 100 + seed)
        found, normal = [fitted.decide(TABLE, row) for row in fresh.inputs], fresh.truth[:, NORMAL] == 1
        absent = np.array([[f.state == "absent" for f in findings.values()] for findings in found])
        cleared = np.array([fitted.clears(findings, "PA frontal") for findings in found])
        missed = [absent[fresh.truth[:, at] == 1, at].mean() for at in (HEART, AIR)]
        rates.append([*missed, cleared[~normal].mean(), absent[normal, NORMAL].mean(), cleared[normal].mean()])
        assert not any(fitted.clears(findings, "AP frontal") for findings in found)
        assert absent[cleared, AIR].all()
    *errors, useful = np.mean(rates, 0)
    assert np.less(errors, [0.1, 0.05, 0.1, 0.1]).all()
    assert useful > 0.2


def test_another_hospital_tightens_the_thresholds_but_validates_no_group():
    own, (other, _) = population(600, 0)[0], population(600, 1, "AP frontal")
    lower = replace(other, inputs=other.inputs - 2 * np.eye(16)[HEART])
    alone, both = fit_thresholds(TABLE, own), fit_thresholds(TABLE, own, [lower])
    for fitted, safe in (alone, False), (both, True):
        found = decided(TABLE, lower, [fitted] * 600)
        absent = np.array([findings["Cardiomegaly"].state == "absent" for findings in found])
        assert (absent[lower.truth[:, HEART] == 1].mean() <= 0.1) == safe
    assert both.points["Cardiomegaly"].absent_below > 1.5 * both.points["Cardiomegaly"].absent_below_ap
    assert both.clearance.groups == ["PA frontal"]


def test_a_small_site_keeps_the_bundles_thresholds_and_cannot_show_the_bound():
    old, small = fit_thresholds(TABLE, population(1500, 0)[0]), population(40, 3)[0]
    assert (small.truth[:, [HEART, AIR]].sum(0) < 10).all()
    kept = fit_thresholds(TABLE, small, old=old)
    assert (kept.points, kept.named_below, kept.clearance) == (old.points, old.named_below, old.clearance)
    assert [kept.weights[name] for name in old.points] == [old.weights[name] for name in old.points]
    assert held_out_triage(TABLE, small, cross_fitted(TABLE, small, (), 0.1, old)).at_most > 0.1
    large = population(1500, 4)[0]
    assert held_out_triage(TABLE, large, cross_fitted(TABLE, large, (), 0.1, old)).at_most < 0.1


def test_nothing_is_cleared_where_pneumothorax_is_not_assessed():
    sample = population(800, 0)[0]
    sample.truth[:, AIR] = np.nan
    assert fit_thresholds(TABLE, sample).clearance is None
    assert not Thresholds().clears(Thresholds().decide(TABLE, sample.inputs[0]), "PA frontal")


def test_nothing_is_ruled_out_in_lungs_that_are_not_shown_whole():
    fitted, healthy = fit_thresholds(TABLE, population(800, 0)[0]), np.array([*[-12] * 13, 5, 0, 1])
    for whole, state in (True, "absent"), (False, "indeterminate"):
        found = fitted.decide(TABLE, healthy, whole)
        assert (found["Pneumothorax"].state, found["Cardiomegaly"].state) == (state, "absent")


def test_a_side_is_given_from_the_share_at_which_85_in_100_are_right():
    tried = [Guess("Edema", "side", share / 100, share >= 73) for share in range(50, 100)]
    assert fit_places(tried, PlaceRules(0.99, 0.8)) == PlaceRules(0.69, 0.8)
    assert fit_places([replace(guess, right=False) for guess in tried], PlaceRules(0.99)).side_from is None


@pytest.mark.parametrize(
    ("kind", "logit", "opacity", "pneumonia"),
    [
        ("Atelectasis", -1, "indeterminate", "absent"),
        ("Lung Lesion", -1, "absent", "absent"),
        ("Lung Lesion", 3, "indeterminate", "absent"),
        ("Consolidation", 3, "indeterminate", "indeterminate"),
    ],
)
def test_a_wider_finding_is_not_ruled_out_beside_its_kind_or_its_sign(kind, logit, opacity, pneumonia):
    points = dict.fromkeys(("Lung Opacity", "Pneumonia", kind), OperatingPoint(0.1, 0.5, 0.9, 0.9, 50, 0.8))
    inputs = np.array([*(logit if name == kind else -9 for name in FINDINGS), 0, 1])
    found = Thresholds(points=points).decide(TABLE, inputs)
    assert (found["Lung Opacity"].state, found["Pneumonia"].state) == (opacity, pneumonia)


@pytest.mark.parametrize(("ratio", "state"), [(None, "indeterminate"), (0.52, "indeterminate"), (0.6, "possible")])
def test_a_film_that_looks_normal_gets_no_disease_but_a_heart_that_measures_large(ratio, state):
    points = dict.fromkeys(("Cardiomegaly", "Atelectasis"), OperatingPoint(0.1, 0.3, 0.9, 0.9, 50, 0.8))
    found = Thresholds(points=points, named_below=0.2).decide(TABLE, predictors(np.zeros(14), ratio))
    assert (found["Cardiomegaly"].state, found["Atelectasis"].state) == (state, "indeterminate")
