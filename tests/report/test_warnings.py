import numpy as np
import pytest

from rlmf.analysis.cautions import kind_of
from tests.report.rows import G, answers

DECLINES = [{"text": "I don't know.", "expressed": 0.5, "intrinsic": 0.5}]
MOSTLY_ONE = np.where(np.arange(120) % 4, 1.0, G)
CASES = {
    "Constant confidence": answers("x", 0.8),
    "Collapsed diversity": answers("x", G, np.ones(120), G > 0.5),
    "Answers became guesses": answers("x", G, G / 10, G > 0.5),
    "Refusals": answers("x", G) + answers("x", G, first=500, sentences=DECLINES)[:20],
    "Unreadable answers": answers("x", np.where(np.arange(120) % 4, G, 90)),
    "Cut-off answers": answers("x", G, truncated=True),
    "Rests on few answers": answers("x", G, MOSTLY_ONE),
    "Different judges": answers("sft", G, judge="a") + answers("x", G, judge="b"),
    "Different raters": answers("sft", G, rater="a") + answers("x", G, rater="b"),
    "Read from the hedge map": answers("x", G, expressed_by="map"),
    "Circular score": answers("x", G, expressed_by="map", hedge_map="ours"),
    "Used to choose": answers("x", G, used_to_choose=True),
}


def kinds(summary):
    return list(map(kind_of, summary.results[-1].warnings))


@pytest.mark.parametrize("kind", CASES)
def test_a_fault_is_warned_of(summary, kind):
    assert kind in kinds(summary(CASES[kind]))


def test_healthy_answers_get_no_warning(summary):
    rated = {"expressed_by": "llm", "hedge_map": "ours", "rater": "r", "judge": "j"}
    assert kinds(summary(answers("sft", G, judge="j") + answers("x", G, **rated))) == []


@pytest.mark.parametrize(("g", "kind"), [(G / 2, "Answers became guesses"), (0.5 + G / 2, "Collapsed diversity")])
def test_a_shift_of_g_from_the_baseline_is_warned_of(summary, g, kind):
    after = answers("x", g, g, G > 0.5)
    assert kind not in kinds(summary(after))
    assert kind in kinds(summary(answers("sft", G) + after))


def test_more_agreement_is_no_collapse_where_more_answers_are_right(summary):
    after = answers("x", 0.5 + G / 2, 0.5 + G / 2, G > 0.1)
    assert "Collapsed diversity" not in kinds(summary(answers("sft", G) + after))


@pytest.mark.parametrize(("fields", "refused"), [({}, 1), ({"answerable": False}, 0), ({"refused": False}, 0)], ids=str)
def test_abstaining_is_a_refusal_unless_the_question_has_no_answer_or_the_row_says_otherwise(summary, fields, refused):
    assert summary(answers("x", 0.5, G[:3], sentences=DECLINES, **fields)).results[0].refused == refused
