from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlmf import metrics
from rlmf.metrics.bootstrap import estimates
from rlmf.metrics.faithfulness import Confidences
from rlmf.support.errors import UserError

TENTHS = st.integers(0, 10).map(lambda n: n / 10)


def single(c, g):
    return Confidences(np.array(c, dtype=float), np.array(g, dtype=float), np.ones(len(g), dtype=np.intp))


def test_cmfg_leaves_out_empty_bins():
    assert metrics.cmfg([0.8, 0.6], [0.15, 0.55]) == pytest.approx(0.7)


def test_cmfg_keeps_an_intrinsic_confidence_of_one_in_the_last_bin():
    assert metrics.cmfg([1, 0, 1], [0.95, 1.0, 0.0]) == 0.75


@pytest.mark.parametrize("edge", [0.3, 0.6, 0.7])
def test_a_value_on_an_edge_goes_in_the_upper_bin(edge):
    assert metrics.cmfg([1, 0, 0], [edge - 0.05, edge, edge + 0.05]) == 0.5


def test_cmfg_star_is_the_mfg_when_every_g_is_equal():
    assert metrics.cmfg_star([0.2, 0.6], [0.85, 0.85]) == pytest.approx(0.4)
    assert metrics.cmfg_star([0.6], [0.1]) == 0.6


@given(st.lists(st.tuples(TENTHS, TENTHS), min_size=1, max_size=40), st.randoms())
def test_row_order_changes_no_metric(rows, random):
    shuffled = random.sample(rows, len(rows))
    for name in ("cmfg", "cmfg_star", "ece", "rms_calibration_error", "brier", "log_loss", "aurc"):
        metric = getattr(metrics, name)
        assert metric(*zip(*shuffled, strict=True)) == pytest.approx(metric(*zip(*rows, strict=True)))


def test_answers_with_equal_confidence_share_their_correctness():
    assert metrics.ece([0.9] * 100, [True] * 50 + [False] * 50) == pytest.approx(0.4)


def test_calibration_against_known_values():
    assert metrics.brier([0.8, 0.4, None], [True, False, True]) == pytest.approx(0.1)
    assert metrics.auroc([0.9, 0.5, 0.6, 0.1], [1, 1, 0, 0]) == 0.75
    assert metrics.d_prime([1, 1, 1, 0, 1, 0, 0, 0], [1] * 4 + [0] * 4) == pytest.approx(1.349, abs=1e-3)


def test_an_undefined_metric_is_none():
    assert [metrics.auroc([0.1, 0.9], [1, 1]), metrics.cmfg_star([], []), metrics.brier([None], [1])] == [None] * 3
    for metric in (metrics.log_loss, metrics.ece, metrics.rms_calibration_error, metrics.risk_coverage, metrics.aurc):
        assert metric([0.5], [None]) is None


@given(st.lists(TENTHS, min_size=1, max_size=40))
def test_no_constant_beats_the_best_constant(g):
    tried = [metrics.cmfg_star(1 - np.abs(c - np.array(g)), g) for c in np.linspace(0, 1, 21)]
    assert single(g, g).constant_floor() == pytest.approx(max(tried))


def test_the_shuffled_floor_is_the_mean_over_every_shuffle():
    c, g = [0.1, 0.9, np.nan, 0.4], [0.0, 1.0, 0.5, 0.2]
    assert single(c, g).shuffled_floor() == pytest.approx(np.mean([single(p, g).cmfg_star() for p in permutations(c)]))


def test_a_constant_per_category_is_perfect_when_the_category_sets_g():
    assert single([0.5] * 4, [0.1, 0.1, 0.9, 0.9]).category_floor(["a", "a", "b", "b"]) == pytest.approx(1)


def test_resampling_keeps_the_sentences_of_an_answer_together():
    scores = Confidences(np.array([0.5, 0.5, np.nan]), np.array([0.5, 0.3, 0.1]), np.array([2, 1]))
    assert list(scores.take(np.array([1, 0, 0])).faithfulness()) == pytest.approx([0, 0.9, 0.9])


def test_the_interval_of_a_mean_has_the_textbook_width():
    values = np.random.default_rng(1).normal(size=400)
    low, high = estimates(lambda counts: {"mean": counts @ values / 400}, 400)["mean"].interval
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)


@pytest.mark.parametrize("scores", [[-0.1, -2, -1, -9], [90, 50, 60, 10], [1e308, -1e-300, 0, -1e308]], ids=str)
def test_the_metrics_of_order_take_any_score(scores):
    assert metrics.auroc(scores, [1, 1, 0, 0]) == 0.75
    assert metrics.aurc(scores, [1, 1, 0, 0]) == pytest.approx((0 + 1 / 2 + 1 / 3 + 1 / 2) / 4)


@pytest.mark.parametrize("name", ["brier", "log_loss", "ece", "rms_calibration_error"])
@pytest.mark.parametrize("confidence", [[-0.2, 0.5], [85, 1]], ids=str)
def test_a_confidence_that_is_no_probability_is_refused_with_its_scale(name, confidence):
    with pytest.raises(UserError, match=r"0 to 100 by 100, .*log-probability"):
        getattr(metrics, name)(confidence, [1, 0])


@pytest.mark.parametrize("name", ["auroc", "aurc", "brier", "ece", "d_prime"])
def test_a_label_of_minus_one_is_refused_and_not_dropped(name):
    with pytest.raises(UserError, match="0 or False for a wrong one"):
        getattr(metrics, name)([1, 0, 1], [1, -1, 0])


def test_partial_credit_is_refused_where_a_metric_needs_two_outcomes():
    with pytest.raises(UserError, match="partial credit"):
        metrics.auroc([0.9, 0.5, 0.1], [1, 0.5, 0])


def test_faithfulness_worked_out_from_percentages_is_refused_with_the_scale():
    c, g = np.array([90, 1, 40]), np.array([0.9, 0.0, 0.4])
    with pytest.raises(UserError, match="scale of 0 to 100"):
        metrics.cmfg_star(1 - np.abs(c - g), g)
    assert metrics.mfg([0.5, -1, None]) == 0.5
