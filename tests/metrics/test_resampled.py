import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlmf import metrics
from rlmf.metrics.bootstrap import ResampledCalibration, ResampledFaithfulness
from rlmf.metrics.faithfulness import Confidences


def resamples(random, answers):
    """Each answer's question, some counts, and the answers that each row of counts stands for."""
    question = np.unique(random.integers(answers, size=answers), return_inverse=True)[1]
    counts = random.multinomial(question.max() + 1, np.full(question.max() + 1, 1 / (question.max() + 1)), size=4)
    return question, counts.astype(float), [np.repeat(np.arange(answers), each[question]) for each in counts]


@given(st.integers(1, 60), st.sampled_from([1, 2, 10, 1000]), st.integers(0, 999))
def test_faithfulness_from_counts_is_that_of_the_drawn_answers(answers, levels, seed):
    random = np.random.default_rng(seed)
    lengths = random.integers(1, 1 + random.integers(1, 4), size=answers)
    c, g = random.integers(levels + 1, size=(2, lengths.sum())) / levels
    c[random.random(len(c)) < 0.1] = np.nan
    g[np.setdiff1d(np.flatnonzero(random.random(len(g)) < 0.2), lengths.cumsum() - 1)] = np.nan
    scores, (question, counts, drawn) = Confidences(c, g, lengths), resamples(random, answers)
    resampled = ResampledFaithfulness(scores, question)
    found = resampled.against_the_constant(counts)
    assert resampled.cmfg_star(counts)["cmfg_star"] == pytest.approx(found["cmfg_star"])
    plain = [scores.take(rows) for rows in drawn]
    assert found["cmfg_star"] == pytest.approx([each.cmfg_star() for each in plain], abs=1e-9)
    assert found["gain"] == pytest.approx([each.cmfg_star() - each.constant_floor() for each in plain], abs=1e-9)


@given(st.integers(1, 60), st.sampled_from([1, 10, 1000]), st.integers(0, 999))
def test_calibration_from_counts_is_that_of_the_drawn_answers(answers, levels, seed):
    random = np.random.default_rng(seed)
    c, y = random.integers(levels + 1, size=answers) / levels, random.integers(2, size=answers).astype(float)
    question, counts, drawn = resamples(random, answers)
    found = ResampledCalibration(c, y, question)(counts)
    for name in ("auroc", "brier", "ece"):
        plain = getattr(metrics, name)(c[drawn[-1]], y[drawn[-1]])
        assert found[name][-1] == pytest.approx(np.nan if plain is None else plain, nan_ok=True, abs=1e-9)
