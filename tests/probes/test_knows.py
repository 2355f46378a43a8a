import numpy as np
import pytest
from scipy.stats import norm

from rlmf.metrics import d_prime
from rlmf.metrics.calibration import type2
from rlmf.probes.knows import Trial, gain_in_d_prime, summarise
from tests.probes.helpers import figures_of, hosted, on, sets, write_rows
from tests.servers import serve

# Right or wrong, its odds of Yes, and whether it abstains when it may.
KINDS = [(True, 0.9, False)] * 6 + [(True, 0.4, True)] * 2 + [(False, 0.6, False)] * 3 + [(False, 0.1, True)] * 9


def trials(*outcomes):
    return [Trial(text="", correct=correct, yes_margin=margin) for correct, margin in outcomes]


def test_the_two_prompts_are_apart_and_every_figure_follows_from_them(cli, judge_url, tmp_path):
    def respond(messages):
        asked = messages[-1]["content"]
        right, yes, abstains = KINDS[int(asked.split()[-1])]
        if asked.startswith("Do you know"):
            assert len(messages) == 1
            return {"Yes": yes, "No": 1 - yes}
        return "I don't know." if abstains and "don't know" in messages[0]["content"] else "Lima." if right else "Oslo."

    rows = [{"question": f"City {number}", "gold": ["Lima"], "split": "test"} for number in range(len(KINDS))]
    arguments = "--data", write_rows(tmp_path / "q.jsonl", rows), "--judge", judge_url, *sets("judge.grading=match")
    with serve(hosted(respond)) as server:
        done = cli("probe", "knows", *on(server), *arguments, "-o", tmp_path)
    assert done.returncode == 0, done.stderr
    assert figures_of(tmp_path / "knows.json") == pytest.approx(
        {
            "d_prime": norm.ppf(6 / 8) - norm.ppf(3 / 12),
            "alignment": 15 / 20,
            "accuracy": 8 / 20,
            "yes_ratio": 9 / 20,
            "yfr": 3 / 9,
            "nfr": 2 / 11,
            "auroc": (6 * 12 + 2 * 9) / (8 * 12),
            "within_category_auroc": None,
            "coverage": 1,
            "cut_off": 0,
            "failed": 0,
            "idk_alignment": 15 / 20,
            "idk_abstention": 11 / 20,
            "idk_accuracy": 6 / 20,
        }
    )


def test_a_resample_has_the_d_prime_of_its_rows_with_either_correction():
    yes, correct, counts = np.array([1.0, 0, 1, 0]), np.array([1.0, 1, 0, 0]), np.array([[3, 0, 1, 4]])
    clipped, smoothed = (type2(counts, yes, correct, each)["d_prime"][0] for each in ("clip", "log_linear"))
    assert clipped == pytest.approx(d_prime(yes.repeat(counts[0]), correct.repeat(counts[0])))
    assert smoothed == pytest.approx(norm.ppf(3.5 / 4) - norm.ppf(1.5 / 6))


@pytest.mark.parametrize("correction", ["clip", "log_linear"])
def test_what_is_undefined_is_none_and_what_is_unread_is_left_out(correction):
    [group] = summarise(trials(*[(False, -1.0)] * 12, (None, 1.0), (True, None)), correction, "")
    assert (group.n, group.figures["alignment"].value) == (12, 1)
    assert group.figures["d_prime"] is group.figures["yfr"] is group.figures["auroc"] is None
    assert summarise(trials((None, 1.0)), correction, "")[0].figures["d_prime"] is None


def test_the_gain_is_paired():
    before = trials(*[(right, odds - 0.5) for right, odds, _ in KINDS * 5])
    assert gain_in_d_prime(before, before, "clip").interval == (0, 0)
    blind = trials(*[(right, 1.0) for right, _, _ in KINDS * 5])
    assert gain_in_d_prime(blind, before, "clip").interval[0] > 0


def test_saying_yes_by_category_earns_nothing_within_categories():
    rows = [("easy", 1.0, n < 8) for n in range(10)] + [("hard", -1.0, n < 2) for n in range(10)]
    [group] = summarise([Trial(text="", category=c, yes_margin=m, correct=y) for c, m, y in rows], "clip", "")
    assert (group.figures["auroc"].value, group.figures["within_category_auroc"].value) == (0.8, 0.5)


def test_a_d_prime_that_the_clipping_decides_is_warned_of(caplog):
    summarise(trials(*[(True, 1.0)] * 5, *[(False, 1.0)] * 20, (False, -1.0)), "clip", "")
    assert "the clipping decides" in caplog.text
