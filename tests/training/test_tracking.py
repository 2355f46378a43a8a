"""The rank correlation of F_pred and F_gold, and the alarm that rests on it."""

import numpy as np
import pytest
from scipy.stats import spearmanr

from rlmf.training.rl.alarms import why_z_is_empty
from rlmf.training.rl.tracking import JudgmentWindow, rank_correlations

RANK, WITHIN = "rlmf/self_judgment_rank", "rlmf/self_judgment_rank_within"


def steps_of(predict, seed, steps=25):
    """Four groups of eight, with one sentence an answer, so that F_gold is 0 or 1."""
    random = np.random.default_rng(seed)
    for _ in range(steps):
        ease_q1 = random.random((4, 1))
        gold_qg = (random.random((4, 8)) < ease_q1).astype(float)
        predicted_qg = predict(gold_qg, ease_q1, random.normal(size=(4, 8))) + np.zeros((4, 8))
        yield np.stack([predicted_qg, gold_qg], -1).tolist()


def first_alarm(predict, seed):
    window, logs = JudgmentWindow(), []
    for step, groups in enumerate(steps_of(predict, seed), start=1):
        logs.append({"rlmf/self_judgment": 0.5} | window.add(groups, 25))
        if why_z_is_empty(logs, 25):
            return step
    return None


def test_it_is_spearmans_and_the_part_within_groups_ignores_what_the_question_tells():
    groups = [group for step in steps_of(lambda gold, ease, noise: ease, 0, 5) for group in step]
    found = rank_correlations(groups)
    assert found[RANK] == pytest.approx(spearmanr(np.concatenate(groups)).statistic)
    assert (found[RANK] > 0.4, found[WITHIN]) == (True, 0)
    one = [(0.1, 0), (0.4, 1), (0.3, 0.5), (0.9, 0.5)]
    assert rank_correlations([one, [(0.2, 1), (0.7, 1)], []])[WITHIN] == pytest.approx(spearmanr(one).statistic)
    assert rank_correlations([[(0.2, 1), (0.7, 1)]]) == {}


@pytest.mark.parametrize(
    ("predict", "by"),
    [
        (lambda gold, ease, noise: 0.4, 5),
        (lambda gold, ease, noise: 0.4 + gold / 1000, 5),
        (lambda gold, ease, noise: ease, 5),
        (lambda gold, ease, noise: 0.5 + (noise - gold) / 10, 5),
        (lambda gold, ease, noise: 0.5 + noise / 10, 25),
    ],
    ids=["constant", "nearly constant", "by the question alone", "backwards", "noise"],
)
def test_a_useless_self_judgment_raises_the_alarm(predict, by):
    assert sum(5 <= (first_alarm(predict, seed) or 99) <= by for seed in range(10)) >= 9


def test_a_weak_but_real_one_does_not():
    def predict(gold, ease, noise):
        return 0.5 + (0.55 * gold + noise) / 10

    assert 0.2 < rank_correlations([group for step in steps_of(predict, 0) for group in step])[WITHIN] < 0.35
    assert [first_alarm(predict, seed) for seed in range(10)] == [None] * 10
