"""The bounds that calibration states, against fresh draws from a known population."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import beta

from tksg.arrays import sigmoid
from tksg.findings import FINDINGS
from tksg_calibration import operating_points
from tksg_calibration.operating_points import Sample, fit_reading, least_sensitivity

HEART, BLIND = FINDINGS.index("Cardiomegaly"), FINDINGS.index("Fracture")


def population(count, seed, group="PA frontal"):
    """The sample, whose detector is overconfident and sees only hearts and normality, and the hearts' true chances."""
    random = np.random.default_rng(seed)
    heart = random.normal(-3, 2.2, count)
    truth, logits = np.zeros((count, 14)), random.normal(-6, 0.1, (count, 14))
    truth[:, HEART], truth[:, BLIND] = random.random(count) < sigmoid(heart), random.random(count) < 0.15
    truth[:, -1] = ~truth.any(1) & (random.random(count) < sigmoid(rest := random.normal(1, 2, count)))
    logits[:, HEART], logits[:, -1], logits[:, BLIND] = 1.6 * heart + 1, rest - sigmoid(heart) * 5, -1.7
    return Sample(logits, truth, np.full(count, group)), sigmoid(heart)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(operating_points, "RESAMPLES", 100)


@pytest.mark.parametrize(("count", "missed"), [(10, 0), (25, 1), (59, 5), (5000, 499)])
def test_the_stated_sensitivity_is_clopper_and_pearsons_bound(count, missed):
    assert 0 <= beta.ppf(0.05, count - missed, missed + 1) - least_sensitivity(count, missed) < 0.001


def test_an_overconfident_detector_gets_its_true_chances_and_a_blind_one_is_not_assessed():
    reading, (fresh, chances) = fit_reading(population(1500, 0)[0]), population(2000, 1)
    assert np.abs(sigmoid(fresh.logits[:, HEART]) - chances).mean() > 0.03
    assert np.abs(reading.probabilities(fresh.logits)[:, HEART] - chances).mean() < 0.012
    assert list(reading.points) == ["Cardiomegaly"]


def test_on_new_studies_few_positives_are_denied_or_cleared_and_few_normals_get_a_finding():
    rates = []
    for seed in range(25):
        reading, (fresh, _) = fit_reading(population(300, seed)[0]), population(600, 100 + seed)
        found = [reading.decide(row) for row in fresh.logits]
        states = np.array([findings["Cardiomegaly"].present for findings in found], float)
        cleared, normal = np.array([reading.clears(f, "PA frontal") for f in found]), fresh.truth[:, -1] == 1
        denied = (states[fresh.truth[:, HEART] == 1] == 0).mean()
        rates.append([denied, cleared[~normal].mean(), (states[normal] == 1).mean(), cleared[normal].mean()])
        assert not any(reading.clears(findings, "AP frontal") for findings in found)
    *errors, useful = np.mean(rates, 0)
    assert max(errors) < 0.11
    assert useful > 0.2


def test_another_hospital_tightens_the_thresholds_but_validates_no_group():
    own, (other, _) = population(600, 0)[0], population(600, 1, "AP frontal")
    alone, both = fit_reading(own), fit_reading(own, [replace(other, logits=other.logits - 2)])
    assert both.points["Cardiomegaly"].deny_below < alone.points["Cardiomegaly"].deny_below / 2
    assert both.clearance.groups == ["PA frontal"]
