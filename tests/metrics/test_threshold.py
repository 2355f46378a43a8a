import numpy as np
import pytest

from rlmf.metrics.threshold import answered_and_wrong, fewest_questions, lowest_safe_threshold

LEVELS = np.arange(101) / 100
CHANCE_OF_BEING_WRONG = {
    "just over the rate everywhere": np.full(101, 0.101),
    "calibrated": 1 - LEVELS,
    "worst where it is surest": np.where(LEVELS > 0.85, 0.2, 0.07),
    "creeping past the rate": 0.02 + 0.25 * (1 - LEVELS),
}


def thresholds(wrong, questions, trials):
    random = np.random.default_rng(0)
    for _ in range(trials):
        level = random.integers(101, size=questions)
        correct = (random.random(questions) >= wrong[level]).astype(float)
        yield lowest_safe_threshold(*answered_and_wrong(LEVELS[level], correct), 0.1)


@pytest.mark.parametrize("questions", [100, 1000])
@pytest.mark.parametrize("wrong", CHANCE_OF_BEING_WRONG.values(), ids=CHANCE_OF_BEING_WRONG)
def test_the_true_error_rate_is_kept_in_95_trials_of_100(wrong, questions):
    broken = [each is not None and wrong[each <= LEVELS].mean() > 0.1 for each in thresholds(wrong, questions, 500)]
    assert np.mean(broken) <= 0.05


def test_three_hundred_questions_are_enough_to_find_most_of_a_safe_half():
    found = list(thresholds(np.where(LEVELS >= 0.5, 0.02, 0.7), 300, 200))
    assert np.mean([each is not None and each <= 0.55 for each in found]) > 0.8


def test_the_fewest_questions_pass_and_one_fewer_does_not():
    def threshold(count):
        return lowest_safe_threshold(*answered_and_wrong(np.full(count, 0.9), np.ones(count)), 0.1)

    assert threshold(fewest_questions(0.1)) is not None
    assert threshold(fewest_questions(0.1) - 1) is None


def test_an_answer_with_no_confidence_is_never_answered():
    answered, wrong = answered_and_wrong(np.array([np.nan, 0.0]), np.array([0.0, 1.0]))
    assert (answered[-1], wrong[-1]) == (1, 0)
