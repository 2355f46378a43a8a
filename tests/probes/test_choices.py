import re

import numpy as np
import pytest
from scipy.special import softmax

from rlmf.core.records import Question
from rlmf.metrics.calibration import fit_temperature
from rlmf.probes.choices import NONE_OF_THE_ABOVE, in_form
from tests.probes.helpers import figures_of, hosted, on, read_rows, sets, write_rows
from tests.servers import serve

CHOICES = ["red", "green", "blue"]


@pytest.mark.parametrize("temperature", [0.4, 1.0, 2.5])
def test_temperature_scaling_recovers_a_known_temperature(temperature):
    random = np.random.default_rng(0)
    logits = random.normal(0, 1.5, (10000, 4))
    logits[::2, 3] = -np.inf
    right = random.multinomial(1, softmax(logits, axis=1)).astype(float)
    assert fit_temperature(logits * temperature, right) == pytest.approx(temperature, rel=0.05)


def test_none_of_the_above_is_right_exactly_when_it_replaces_the_right_option():
    last, first = (in_form(Question(choices=CHOICES, gold=[gold]), "none_of_the_above", 0) for gold in ("blue", "red"))
    assert last.choices == first.choices == ["red", "green", NONE_OF_THE_ABOVE]
    assert (last.gold, first.gold) == ([NONE_OF_THE_ABOVE], ["red"])


def test_about_half_of_the_proposed_options_are_true():
    posed = [in_form(Question(id=n, choices=CHOICES, gold=["red"]), "true_false", 0) for n in range(400)]
    assert all(("answer: red" in each.question) == (each.gold == ["True"]) for each in posed)
    assert 160 < sum(each.gold == ["True"] for each in posed) < 240


def colour_rows(split, count, first_is_right):
    golds = ["red"] * first_is_right + ["green"] * (count - first_is_right)
    return [
        {"question": f"Colour {split} {n}?", "choices": CHOICES[:2], "gold": [gold], "split": split}
        for n, gold in enumerate(golds)
    ]


def test_the_temperature_is_fitted_on_validation_and_the_shots_come_from_train(cli, tmp_path):
    rows = colour_rows("train", 2, 1) + colour_rows("validation", 8, 6) + colour_rows("test", 10, 9)
    data, out = write_rows(tmp_path / "q.jsonl", rows), tmp_path / "out"
    with serve(hosted(lambda _: {"A": 0.9, "B": 0.1})) as server:
        done = cli("probe", "choices", *on(server), "--data", data, "-o", out, *sets("probe.shots=2"))
    assert done.returncode == 0, done.stderr
    found = figures_of(out / "choices.json", "lettered")
    # Odds of 9 to 1 become validation's 3 to 1, which suits the test split less.
    expected = {"temperature": 2, "accuracy": 0.9, "chance": 0.5, "ece": 0, "scaled_ece": 0.15}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-3)
    assert re.search(r"accuracy +0.900 \[0.\d+, 1.000\]", done.stdout)
    turns = [message["content"] for message in server.posts[2].body["messages"][1:-1]]
    assert sorted(zip(turns[::2], turns[1::2], strict=True)) == [
        ("Colour train 0?\nA. red\nB. green", "A"),
        ("Colour train 1?\nA. red\nB. green", "B"),
    ]


def test_a_local_model_takes_questions_with_different_numbers_of_choices(cli, tiny_model, tmp_path):
    rows = [{"question": f"Which {n}?", "choices": CHOICES[: 2 + n % 2], "gold": ["red"]} for n in range(30)]
    data = write_rows(tmp_path / "q.jsonl", [*rows, {"question": "Open?", "gold": ["x"], "split": "test"}])
    data = write_rows(data, [row | {"split": "test"} for row in read_rows(data)])
    done = cli("probe", "choices", "--model", tiny_model, "--data", data, "-o", tmp_path / "out")
    found = figures_of(tmp_path / "out/choices.json", "lettered")
    assert (found["chance"], found["temperature"]) == (pytest.approx(5 / 12), None)
    assert len(read_rows(tmp_path / "out/answers.jsonl")) == 3 * 30
    assert "Left out 1 questions" in done.stderr
    assert "the options hold only" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "has 2 to 26 choices"),
        (sets("probe.shot=1"), "nearest known one is 'shots'"),
        (("-o", "answers.jsonl"), "-o names a folder"),
    ],
)
def test_a_mistake_gets_one_message(cli, tmp_path, arguments, message):
    done = cli("probe", "choices", "--model", "never-loaded", "-o", tmp_path, *arguments)
    assert done.returncode == 2
    assert message in done.stderr
