import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlmf import faithfulness_reward, parse, score_group
from rlmf.core.advantages import ADVANTAGES
from rlmf.core.rewards import FORMS
from rlmf.core.tags import tag
from rlmf.support.errors import UserError

PIECES = ["<sentence>", "</sentence>", "<confidence>", "</confidence>", "</think>", "0.5", "nan", "-3", "1e9", " ", "a"]
MALFORMED = st.lists(st.sampled_from([*PIECES, tag("Lima.", "1")]) | st.text(max_size=3), max_size=14).map("".join)
ODD_NUMBER = st.none() | st.floats() | st.floats(0, 1)


def group(confidences, intrinsic, self_judgments, correct=None, **options):
    texts = [tag("Lima.", c) for c in confidences]
    return score_group(texts, [[g] for g in intrinsic], correct, self_judgments, **options)


def test_a_sentence_that_claims_nothing_neither_adds_to_a_reward_nor_dilutes_it():
    fact, courtesy = tag("Lima.", "0.9"), tag("Here is a summary.", "1.0")
    texts, intrinsic = [fact, courtesy + fact, courtesy], [[0.1], [None, 0.1], [None]]
    scores = score_group(texts, intrinsic, [True] * 3, [0.5] * 3, claims=[[True], [False, True], [False]])
    assert scores.advantages[0] == scores.advantages[1] > scores.advantages[2]
    assert list(scores.faithfulness) == pytest.approx([0.36, 0.36, -1])
    assert list(scores.z) == [0.75, 0.75, -1]


def test_only_the_better_completion_is_scaled_by_its_metacognition():
    scores = group(["0.5", "1.0"], [0.5, 0.5], [0.5, 0.5])
    assert list(scores.z) == [0.75, 0.75]
    assert list(scores.advantages) == [1.5 * 1.75, -1.5]


def test_an_unreadable_self_judgment_erases_the_gain():
    assert list(group(["0.5", "1.0"], [0.5, 0.5], [None, None]).advantages) == [0, -1.5]


def test_a_gap_of_exactly_the_threshold_is_inside_however_it_rounds():
    assert list(group(["0.4", "0.7", "0.8"], [0.3, 0.6, 0.7], [1, 1, 1]).z) == [1, 1, 1]


@pytest.mark.parametrize("confidence", ["70", "nan", "-0.1"])
def test_an_invalid_confidence_scores_as_unreadable_in_every_reward(confidence):
    scores = group([confidence, "unsure"], [0.8, 0.8], [0.5, 0.5], correct=[True, True])
    assert (scores.correctness_calibration[0], scores.faithfulness[0], scores.z[0]) == (0, -1, -1)
    assert np.isfinite(scores.advantages).all()


def test_a_completion_in_another_script_is_scored_like_any_other():
    scores = score_group([tag("利马。", "0.9"), tag("Lima.", "0.9")], [[0.85]] * 2, [True] * 2, [0.5] * 2)
    assert list(scores.faithfulness) == pytest.approx([0.9975] * 2)
    assert list(scores.advantages) == [0, 0]


@pytest.mark.parametrize(("form", "c", "g"), [("binary", 0, 0.8), ("binary", 1, 0), ("stretched_log", 1, 0.3)])
def test_a_readable_confidence_never_scores_below_an_unreadable_one(form, c, g):
    assert faithfulness_reward(c, g, form) == -1
    assert group([str(c), "0.5"], [g, g], [1, 1], reward_form=form).faithfulness[0] == -1


def test_without_a_gold_answer_correctness_is_zero_for_the_group():
    assert list(group(["0.1", "0.9"], [0.5, 0.5], [1, 1], correct=[None, None]).correctness_calibration) == [0, 0]


def test_a_form_may_be_a_function_or_its_import_path():
    assert faithfulness_reward(0.5, 0.25, lambda c, g: c + g) == faithfulness_reward(0.5, 0.25, "operator:add") == 0.75


def test_a_completion_with_no_grade_neither_gains_nor_loses_and_the_others_keep_their_reward():
    scores = group(["1.0"] * 3, [1] * 3, [None] * 3, correct=[True, None, False])
    assert (list(scores.correctness_calibration), list(scores.advantages)) == ([2, 1, 0], [1, 0, -1])


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ("quadric", "'quadratic'"),
        ("no.such:thing", "cannot import"),
        (lambda c, g: np.nan, "nan"),
        (lambda c, g: -np.inf, "-inf"),
    ],
)
def test_a_bad_form_is_named(form, message):
    with pytest.raises(UserError, match=message):
        faithfulness_reward(0.5, 0.5, form)


@settings(max_examples=300)
@given(
    st.lists(MALFORMED, min_size=1, max_size=4), st.sampled_from(list(FORMS)), st.sampled_from(ADVANTAGES), st.data()
)
def test_no_completion_crashes_scoring_or_gives_a_nan(texts, form, advantage, data):
    intrinsic = [[data.draw(ODD_NUMBER) for _ in parse(text)] for text in texts]
    judgments = [data.draw(ODD_NUMBER) for _ in texts]
    scores = score_group(texts, intrinsic, [True] * len(texts), judgments, reward_form=form, advantage=advantage)
    assert np.isfinite(list(vars(scores).values())).all()
    assert ((scores.soft >= -1) & (scores.soft <= 0)).all()


@pytest.mark.parametrize("piece", ["<sentence>", "<confidence>1</confidence>", tag("a", "0.5"), " ", "9"])
def test_a_megabyte_of_tags_is_scored(piece):
    text = piece * (1_000_000 // len(piece))
    scores = score_group([text, ""], [[0.5] * len(parse(text)), []], [True, False], [0.5, 0.5])
    assert np.isfinite(scores.advantages).all()
