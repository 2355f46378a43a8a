import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

from tests.report.rows import G, answers

P = np.clip(G + np.random.default_rng(1).normal(0, 0.3, 120), 0.01, 1)


def with_signals(tokens=None, **signals):
    return [
        row | {"signals": {name: each[number] for name, each in signals.items()}, "signal_tokens": tokens}
        for number, row in enumerate(answers("x", G))
    ]


def test_a_log_probability_and_an_entropy_are_scored_as_probabilities(report, tmp_path):
    rows = with_signals({"p_true": 40, "stated": 4}, p_true=P, log_probability=np.log(P), sample_entropy=-np.log(P))
    summary, _, page = report(rows)
    found = {each["signal"]: each for each in summary["signals"]}
    assert list(found) == ["stated", "intrinsic", "p_true", "log_probability", "sample_entropy"]
    for signal in list(found.values())[2:]:
        assert signal["auroc"]["value"] == pytest.approx(roc_auc_score(G > 0.5, P))
        assert signal["brier"]["value"] == pytest.approx(brier_score_loss(G > 0.5, P))
        assert signal["ece"]["interval"][0] <= signal["ece"]["value"] < signal["ece"]["interval"][1]
    assert [each["tokens"] for each in found.values()] == [4, None, 40, None, None]
    assert "P(True)" in page
    for name in ("roc", "right-against-wrong"):
        assert "Sample entropy" in (tmp_path / f"out/report-plots/d-x-{name}.svg").read_text()


def test_a_signal_that_is_no_probability_gets_only_an_auroc(summary):
    margin = summary(with_signals(margin=10 * P - 5)).signals[-1]
    assert (margin.auroc.value, margin.brier, margin.ece) == (pytest.approx(roc_auc_score(G > 0.5, P)), None, None)
    assert "not from 0 to 1" in margin.reasons["brier"]


def test_every_signal_is_scored_on_the_same_answers(summary):
    found = summary(with_signals(p_true=[None] * 20 + list(P[20:]), p_ik=[None] * 120)).signals
    assert {each.signal: each.n for each in found} == {"stated": 100, "intrinsic": 100, "p_true": 100, "p_ik": 0}
