import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from rlmf import metrics
from rlmf.metrics.bootstrap import ResampledCalibration, ResampledMean, estimates
from rlmf.metrics.calibration import reliability

RANDOM = np.random.default_rng(0)
SMOOTH = RANDOM.random(500)
TIED = SMOOTH.round(1)
RIGHT = (RANDOM.random(500) < SMOOTH**2).astype(float)


@pytest.mark.parametrize("c", [SMOOTH, TIED], ids=["smooth", "with ties, 0 and 1"])
def test_brier_log_loss_and_auroc_agree_with_scikit_learn(c):
    assert metrics.brier(c, RIGHT) == pytest.approx(sk.brier_score_loss(RIGHT, c))
    assert metrics.log_loss(c, RIGHT) == pytest.approx(sk.log_loss(RIGHT, c))
    resampled = ResampledCalibration(c, RIGHT, np.arange(500))(np.ones((1, 500)))
    assert resampled["auroc"] == pytest.approx(sk.roc_auc_score(RIGHT, c))


def test_auroc_is_the_statistic_of_mann_and_whitney():
    right, wrong = TIED[RIGHT == 1], TIED[RIGHT == 0]
    expected = stats.mannwhitneyu(right, wrong).statistic / (len(right) * len(wrong))
    assert metrics.auroc(TIED, RIGHT) == pytest.approx(expected)


def test_the_reliability_diagram_agrees_with_scikit_learn():
    accuracy, confidence = calibration_curve(RIGHT, SMOOTH, n_bins=10, strategy="quantile")
    ours = reliability(SMOOTH, RIGHT)
    assert (ours.accuracy, ours.confidence) == (pytest.approx(accuracy), pytest.approx(confidence))


def test_calibration_errors_are_the_mean_and_the_root_mean_square_of_scikit_learns_gaps():
    gaps = np.subtract(*calibration_curve(RIGHT, SMOOTH, n_bins=10, strategy="quantile"))
    assert metrics.ece(SMOOTH, RIGHT) == pytest.approx(np.abs(gaps).mean())
    assert metrics.rms_calibration_error(SMOOTH, RIGHT) == pytest.approx(np.sqrt(np.mean(gaps**2)))


def test_risk_is_one_less_the_precision_of_scikit_learn():
    precision, _, thresholds = sk.precision_recall_curve(RIGHT, TIED)
    curve = metrics.risk_coverage(TIED, RIGHT)
    assert curve.threshold == pytest.approx(thresholds[::-1])
    assert curve.risk == pytest.approx(1 - precision[-2::-1])
    assert curve.coverage == pytest.approx([np.mean(each <= TIED) for each in curve.threshold])


def test_the_area_under_risk_against_a_worked_example():
    assert metrics.aurc([0.9, 0.5, 0.5, 0.1], [1, 1, 0, 0]) == pytest.approx(0.25 * 0 + 0.5 / 3 + 0.25 * 0.5)


def test_an_interval_agrees_with_scipys_bootstrap():
    theirs = stats.bootstrap((SMOOTH,), np.mean, method="percentile", n_resamples=2000, random_state=1)
    mean = ResampledMean(SMOOTH, np.arange(500))
    ours = estimates(lambda counts: {"mean": mean(counts)}, 500)["mean"]
    assert ours.interval == pytest.approx(tuple(theirs.confidence_interval), abs=0.003)
