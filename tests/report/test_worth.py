"""Each read-out's gain, what training buys, and the self-judgment."""

import numpy as np
import pytest
from scipy.stats import spearmanr

from rlmf.metrics.bootstrap import ResampledRankCorrelation
from tests.report.rows import G, answers


def noisy(spread, seed=0):
    return np.clip(G + np.random.default_rng(seed).normal(0, spread, len(G)), 0, 1).round(2)


def read_as(system, more=None, **readouts):
    """The first is the one that the sentences hold."""
    held = {name: np.broadcast_to(values, len(G)).tolist() for name, values in readouts.items()}
    first = next(iter(held))
    rows = answers(system, held[first], readout=first, **more or {})
    return [row | {"readouts": {name: [each[n]] for name, each in held.items()}} for n, row in enumerate(rows)]


def test_each_read_out_has_the_figures_that_it_would_have_as_the_reported_one(summary):
    readouts = {"expected": noisy(0.1), "sampled": noisy(0.3, 1), "tokens": noisy(0.5, 2), "ideas:flat": 0.9}
    [result] = summary(read_as("rlmf", **readouts)).results
    for name, figures in result.readouts.items():
        [alone] = summary(read_as("rlmf", **{name: readouts[name]} | {"tokens": readouts["tokens"]})).results
        assert figures.cmfg_star.value == pytest.approx(alone.cmfg_star)
        assert figures.cmfg_star.interval == alone.intervals["cmfg_star"]
        assert figures.gain_over_constant == alone.gain_over_constant
        assert (figures.shuffled_cmfg_star, figures.gain_over_tokens) == (
            alone.shuffled_cmfg_star,
            alone.gain_over_tokens,
        )
    assert result.readouts.keys() == readouts.keys()
    scores, gap = result.cmfg_star_by_readout, result.sampled_less_expected
    assert (gap.value, gap.is_below_zero) == (pytest.approx(scores["sampled"] - scores["expected"]), True)


@pytest.mark.parametrize(
    ("sampled", "beats", "ending"),
    [
        (noisy(0.02), True, "With the sampled read-out, it gains more than the floor"),
        (noisy(0.133, 3), True, "log-probabilities, training is not shown to be worth its cost."),
        (noisy(0.25, 3), True, "log-probabilities, training is not worth its cost."),
        (0.9, False, "So training is not worth its cost."),
    ],
)
def test_training_is_held_against_the_best_read_out_of_the_untrained_model(summary, sampled, beats, ending):
    base = read_as("base", fitted=noisy(0.15, 2), tokens=noisy(0.6, 1))
    found = summary(base + read_as("sft", sampled=sampled))
    [floor], [lead], trained = found.token_floors, found.over_the_floor, found.results[-1]
    assert (floor.readout, floor.cmfg_star) == ("fitted", found.results[0].cmfg_star_by_readout["fitted"])
    assert lead.by_readout["sampled"].value == pytest.approx(
        trained.gain_over_constant.value - floor.gain_over_constant
    )
    assert f"samples {'beats' if beats else 'loses to'} the best constant" in found.what_training_buys
    assert ending in found.what_training_buys
    assert summary(base).what_training_buys == ""


def test_the_read_outs_on_both_sides_of_the_floor_are_chosen_on_validation(summary):
    good, bad, validation = noisy(0.05), noisy(0.5, 1), {"split": "validation", "first": 1000}
    rows = read_as("base", tokens=good, fitted=bad) + read_as("base", validation, tokens=bad, fitted=good)
    rows += read_as("sft", sampled=good, tokens=bad) + read_as("sft", validation, sampled=bad, tokens=good)
    found = summary(rows)
    assert (found.token_floors[0].readout, found.over_the_floor[0].readout) == ("fitted", "tokens")
    assert "With the tokens read-out, it is not shown to gain more than the floor: +0.000" in found.what_training_buys
    assert "is not shown to be worth its cost" in found.what_training_buys, "another read-out may yet gain"
    assert summary(read_as("base", tokens=bad, fitted=good)).token_floors[0].readout == "tokens"


def test_an_own_read_out_is_scored_with_the_values_that_stand_in_for_it(summary):
    rows = read_as("rlmf", tokens=noisy(0.1))
    [result] = summary([row | {"readouts": row["readouts"] | {"ideas:shy": [None]}} for row in rows]).results
    assert result.cmfg_star_by_readout["ideas:shy"] == result.cmfg_star_by_readout["tokens"]


def test_one_answer_does_not_make_a_correlation_more_than_chance(summary):
    rows = answers("rlmf", np.where(np.arange(len(G)) % 2, 2, G).clip(0, 1))
    [result] = summary([row | {"self_judgment": 0.5 if n else 0.9} for n, row in enumerate(rows)]).results
    assert result.intervals["self_judgment_correlation"][0] <= 0 < result.self_judgment_correlation


def test_the_self_judgment_is_held_against_the_sampled_numbers(summary, report):
    sampled = noisy(0.2)
    gold = np.abs(sampled - G) <= 0.1 + 1e-9
    predicted = np.clip(0.3 + 0.3 * gold + np.random.default_rng(1).normal(0, 0.2, len(G)), 0, 1).round(1)
    rows = read_as("rlmf", expected=G, sampled=sampled)
    rows = [row | {"self_judgment": each} for row, each in zip(rows, [None, *predicted[1:].tolist()], strict=True)]
    stored, printed, page = report(rows)
    [result] = stored["results"]
    value, (low, high) = result["self_judgment_correlation"], result["intervals"]["self_judgment_correlation"]
    assert (value, result["self_judgment_n"]) == (pytest.approx(spearmanr(predicted[1:], gold[1:]).statistic), 119)
    assert 0.3 < low < value < high < 0.8
    assert all(f"[{low:.3f}, {high:.3f}]" in text for text in (printed, page))

    [lenient] = summary([row | {"self_judgment_threshold": 1} for row in rows]).results
    assert lenient.self_judgment_correlation is None
    assert "the same in all" in lenient.reasons["self_judgment_correlation"]


def test_a_resampled_rank_correlation_is_that_of_the_drawn_rows():
    random = np.random.default_rng(0)
    x, y, question = random.integers(0, 5, 40) / 4, random.random(40), np.arange(40) // 2
    counts = random.integers(0, 3, (4, 20))
    drawn = [np.repeat(np.arange(40), each[question]) for each in counts]
    found = ResampledRankCorrelation(x, y, question)(counts.astype(float))
    assert found == pytest.approx([spearmanr(x[rows], y[rows]).statistic for rows in drawn])
