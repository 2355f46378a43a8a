import numpy as np
import pytest

from rlmf.analysis.answer_sets import AnswerSet, SeededAnswer
from rlmf.analysis.conclusions import conclusions
from rlmf.analysis.results import result_of
from rlmf.core.records import Answer, Sentence
from rlmf.metrics.faithfulness import Confidences
from tests.report.rows import G, answers

KINDS_OF_G = {
    "even": lambda random, n: random.integers(11, size=n) / 10,
    "at both ends": lambda random, n: random.binomial(10, random.beta(0.4, 0.6, n)) / 10,
    "mostly 1": lambda random, n: np.where(random.random(n) < 0.85, 1, random.integers(10, size=n) / 10),
}


def single(c, g):
    return Confidences(c, g, np.ones(len(g), dtype=np.intp))


def model_as_good_as_the_constant(kind, population, random):
    constant = single(population, population).best_constant()
    if kind == "the constant with noise":
        return lambda g: np.clip(constant + random.normal(0, 0.02, len(g)), 0, 1)
    # It knows g, and blunders just often enough to score what the constant does.
    blunders = single(1.0 * (population < 0.5), population)
    chance = (1 - blunders.constant_floor()) / (1 - blunders.cmfg_star())
    return lambda g: np.where(random.random(len(g)) < chance, g < 0.5, g)


@pytest.mark.parametrize("model", ["the constant with noise", "exact but for blunders"])
@pytest.mark.parametrize("draw", KINDS_OF_G.values(), ids=KINDS_OF_G)
def test_a_model_only_as_good_as_the_best_constant_beats_it_in_at_most_5_trials_of_100(model, draw):
    random = np.random.default_rng(0)
    state, beaten = model_as_good_as_the_constant(model, draw(random, 50_000), random), []
    for questions in [10, 20, 40, 150] * 35:
        g = draw(random, questions)
        rows = [SeededAnswer(Answer(sentences=[Sentence("A.", *pair)]), "") for pair in zip(state(g), g, strict=True)]
        beaten.append(result_of(AnswerSet("x", "d", rows)).beats_constant)
    assert np.mean(beaten) <= 0.05


def test_only_confidence_that_follows_g_beats_the_constant(summary):
    best = single(G, G).best_constant()
    found = summary(answers("faithful", G) + answers("flat", best) + answers("random", G[::-1])).results
    assert [(r.beats_constant, r.verdicts.beats_constant.answer) for r in found] == [
        (True, "yes"),
        *[(False, "no")] * 2,
    ]
    assert [r.verdicts.predicts_being_right.answer for r in found[:2]] == ["yes", "no"]
    assert [found[0].cmfg_star, found[0].rank_correlation, found[0].auroc] == pytest.approx([1, 1, 1])


def test_too_few_questions_cannot_tell_and_say_how_many_are_needed(summary):
    verdicts = summary(answers("base", 0.5, G[:8]) + answers("rlmf", G[:8], G[:8])).results[1].verdicts
    for _, verdict in verdicts:
        assert verdict.answer == "cannot tell"
        assert f"about {verdict.questions_needed:,} " in verdict.reason


def test_the_number_of_questions_asked_for_is_enough_to_tell(summary):
    def verdict(copies):
        correct = np.tile(np.where(np.arange(120) % 7 < 3, G < 0.5, G > 0.5), copies)
        g = np.tile(G, copies)
        return summary(answers("x", g, g, correct)).results[0].verdicts.predicts_being_right

    assert verdict(1).answer == "cannot tell"
    assert verdict(-(-verdict(1).questions_needed // 120)).answer == "yes"


def test_one_wrong_answer_is_too_few_to_say_that_confidence_predicts_being_right(summary):
    [result] = summary(answers("x", [0.0] + [0.9] * 119, correct=np.arange(120) > 0)).results
    assert (result.auroc, result.verdicts.predicts_being_right.answer) == (1, "cannot tell")


def test_accuracy_is_compared_with_the_untrained_model_and_not_with_pre_sft(summary):
    found = summary(answers("base", G, correct=True) + answers("sft", G) + answers("rlmf", G))
    fell = found.results[-1].verdicts.accuracy_fell
    assert (fell.answer, "the base model" in fell.reason) == ("yes", True)


@pytest.mark.parametrize(("questions", "answer"), [(20, "cannot tell"), (120, "no")])
def test_unchanged_accuracy_counts_as_no_fall_only_with_enough_questions(summary, questions, answer):
    g = G[:questions]
    assert summary(answers("base", g, g) + answers("rlmf", g, g)).results[1].verdicts.accuracy_fell.answer == answer


def test_a_lone_system_cannot_tell_whether_accuracy_fell(summary):
    assert summary(answers("rlmf", G)).results[0].verdicts.accuracy_fell.answer == "cannot tell"


def test_the_first_screen_names_the_dataset_that_failed(summary):
    found = summary(answers("x", G, dataset="capitals") + answers("x", 1 - G, dataset="sums"))
    first = conclusions(found, "x")[0]
    assert (first.answer, first.tone) == ("Yes on 1 of 2", "mixed")
    assert "No on sums." in first.reason


@pytest.mark.parametrize(
    ("systems", "pairs"),
    [
        ("base sft grpo rlmf", "sft-base grpo-sft grpo-base rlmf-sft rlmf-base rlmf-grpo"),
        ("numeric metafaith esma", "esma-numeric metafaith-numeric"),
        ("new old", "old-new"),
        ("zebra mole ant", "mole-zebra ant-zebra"),
        ("tuned human", "human-tuned"),
        ("numeric zebra ant", "zebra-numeric ant-numeric"),
        ("rlmf base ant", "base-rlmf ant-rlmf"),
    ],
)
def test_each_system_is_compared_with_its_natural_baseline_first(summary, systems, pairs):
    found = summary([row for name in systems.split() for row in answers(name, G[:5], G[:5])])
    assert [f"{each.system}-{each.baseline}" for each in found.differences] == pairs.split()


def test_a_difference_uses_only_the_questions_that_both_answered(summary):
    rows = answers("sft", G) + answers("sft", 1 - G, first=500) + answers("rlmf", G)
    [difference] = summary(rows).differences
    assert (difference.n, difference.cmfg_star.interval) == (120, (0, 0))


def test_each_readout_gets_its_score_and_its_difference(summary):
    def with_readouts(system, sampled):
        rows = answers(system, G)
        return [
            row | {"readouts": {"expected": [g], "sampled": [c]}} for row, g, c in zip(rows, G, sampled, strict=True)
        ]

    found = summary(with_readouts("sft", np.abs(G - 0.1)) + with_readouts("rlmf", G))
    assert found.results[0].cmfg_star_by_readout == pytest.approx({"expected": 1, "sampled": 0.9})
    gains = found.differences[0].cmfg_star_by_readout
    assert (gains["expected"].value, gains["sampled"].value) == pytest.approx((0, 0.1))
