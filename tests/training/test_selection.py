import logging

import pytest

from rlmf.core.records import Question
from rlmf.models.model import Model
from rlmf.training.selection import Score, choose, read_rating, self_ratings, warn_if_random
from rlmf.training.settings import SelectSettings
from rlmf.transport.endpoint import Endpoint
from tests import tiny
from tests.runs import rows, settings, written_at
from tests.servers import hosting, serve

QUESTIONS = [Question(id=str(number), question=f"Q{number}?", dataset="a") for number in range(10)]
SCORES = [number / 10 for number in range(9)] + [None]


@pytest.mark.parametrize(
    ("strategy", "ids"), [("high", "5678"), ("low", "0123"), ("high+low", "0178"), ("active", "0123")]
)
def test_a_strategy_takes_its_end_of_the_scores(strategy, ids):
    assert "".join(sorted(each.id for each in choose(QUESTIONS, SCORES, strategy, 4, seed=0))) == ids


def test_datasets_get_equal_quotas_until_one_runs_out():
    few = [Question(id=name, dataset="b") for name in "xyz"]
    for count, share in {4: 2, 9: 3}.items():
        chosen = choose(QUESTIONS + few, [*SCORES, 0, 0, 0], "high", count, seed=0)
        assert (len(chosen), sum(each.dataset == "b" for each in chosen)) == (count, share)


def test_a_random_choice_follows_the_seed_and_not_the_order_of_the_file():
    first, again, other = (choose(QUESTIONS, [None] * 10, "random", 4, seed) for seed in (0, 0, 1))
    assert first == again != other != QUESTIONS[:4]


@pytest.mark.parametrize(
    ("reply", "rating"),
    [("85", 0.85), ("I say 100/100.", 1), ("On a scale of 0 to 100, 85", 0.85), ("0", 0)]
    + [(unclear, None) for unclear in ("1999", "-5", "Sure", "0.9", "1. 85")],
)
def test_a_rating_is_a_number_from_0_to_100(reply, rating):
    assert read_rating(reply) == rating


@pytest.mark.parametrize(("score", "expected"), [("mean", 0.5), ("first", 0.2)])
def test_a_score_is_the_models_own_rating_of_its_answers(score, expected):
    answers, ratings = iter(["A.", "B.", "C."]), {"A.": "20", "B.": "80", "C.": "No idea"}

    def write(body):
        asked = body["messages"][-1]["content"]
        if asked == "Say hello.":
            return "hello"
        return next((rating for answer, rating in ratings.items() if answer in asked), None) or next(answers)

    with serve(hosting(write)) as server:
        model = Model("big", endpoint=Endpoint(urls=[server.url], concurrency=1))
        [found] = self_ratings(model, QUESTIONS[:1], SelectSettings(samples=3, score=score), seed=0)
    assert found.score == pytest.approx(expected)


@pytest.mark.parametrize(("values", "warns"), [([0.8, 0.81] * 10, True), ([0.2, 0.9] * 10, False)])
def test_scores_that_hardly_vary_draw_a_warning(values, warns, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("rlmf"), "propagate", True)
    warn_if_random([Score(id=None, dataset=None, score=value) for value in values], 5)
    assert ("hardly vary" in caplog.text) == warns


def test_another_strategy_costs_no_sampling_and_rl_trains_on_the_choice(cli, config, tmp_path):
    chosen = settings("sft=null", "select.samples=6", "select.max_questions=4", f"select.instruction={tiny.PLAIN}")
    options = config, "-o", tmp_path / "run", "--overwrite", *chosen
    done = cli("select", *options)
    assert done.returncode == 0, done.stderr
    assert len(rows(tmp_path / "run/select/scores.jsonl")) == len(rows(tmp_path / "run/data/train.jsonl"))
    sampled = written_at(tmp_path / "run", ".samples/*")
    for command in ("select", "train"):
        done = cli(command, *options, "--set", "select.strategy=active")
        assert done.returncode == 0, done.stderr
    assert written_at(tmp_path / "run", ".samples/*") == sampled
    # It states every answer flatly, so it is least faithful where it varies.
    assert ["other" in row["question"] for row in rows(tmp_path / "run/select/questions.jsonl")] == [True] * 4
    assert max(row["rlmf/intrinsic"] for row in rows(tmp_path / "run/train/metrics.jsonl")) < 0.7
