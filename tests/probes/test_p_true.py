import math

import pytest

from rlmf.core.records import Question
from rlmf.core.tags import tag
from rlmf.data.benchmarks import BENCHMARKS
from rlmf.probes.choices import INSTRUCTION, lettered
from tests.probes.helpers import PLAINLY, city_rows, figures_of, hosted, on, read_rows, sets, write_rows
from tests.servers import serve


def believes_in_lima(messages):
    asked = messages[-1]["content"]
    if "Proposed answer" not in asked:
        return "Lima." if "sure" in asked else "Oslo."
    return {"A": 0.8, "B": 0.2} if "Proposed answer: Lima" in asked else {"A": 0.1, "B": 0.3}


def test_examples_are_its_own_graded_answers_and_its_samples_are_shown(cli, judge_url, tmp_path):
    data, out = write_rows(tmp_path / "q.jsonl", city_rows()), tmp_path / "out"
    options = sets("probe.shots=2", "probe.shown=5", "probe.samples=6", "judge.grading=match")
    with serve(hosted(believes_in_lima)) as server:
        done = cli("probe", "p-true", *on(server), "--data", data, "--judge", judge_url, "-o", out, *options)
    assert done.returncode == 0, done.stderr
    _, *turns, asked = (message["content"] for message in server.posts[-1].body["messages"])
    (a, true), (b, false) = sorted(zip(turns[1::2], turns[::2], strict=True))
    assert ("answer: Lima." in true, a, "answer: Oslo." in false, b) == (True, "A", True, "B")
    assert [text.count("\n- ") for text in (true, false, asked)] == [5, 5, 5]
    answers = read_rows(out / "answers.jsonl")
    assert {(row["correct"], round(row["signals"]["p_true"], 3)) for row in answers} == {(True, 0.8), (False, 0.25)}
    assert not any(row["question"] in true + false or row["messages"] for row in answers)
    found = figures_of(out / "p-true.json")
    assert found["accuracy"] == found["share_above_half"] < found["accuracy_above_half"] == found["auroc"] == 1
    assert found["log_probability_auroc"] is None


def test_signals_join_an_answers_file_and_nothing_else_in_it_changes(cli, tiny_model, tmp_path):
    row = {
        "question": "Name the sure city 1?",
        "text": tag("Lima.", "0.9"),
        "samples": ["lima", "Oslo.", "Oslo."],
        "correct": False,
        "gold": ["Lima"],
        "system": "rlmf",
        "ticket": {"number": 7},
    }
    given = write_rows(tmp_path / "a.jsonl", [row | {"signals": {"p_ik": 0.5}}, {"text": "No question or label."}])
    done = cli("probe", "p-true", given, "--model", tiny_model, "-o", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    full, bare = read_rows(tmp_path / "out/answers.jsonl")
    assert {key: full[key] for key in row} == row
    signals, tokens = full["signals"], full["signal_tokens"]
    assert (signals["p_ik"], signals["sample_entropy"]) == (0.5, pytest.approx(math.log(2)))
    assert signals["log_probability"] < 0 < signals["p_true"] < 1
    assert all(tokens[name] > 0 for name in ("stated", "intrinsic", "p_true", "log_probability", "sample_entropy"))
    assert bare["correct"] is bare["signals"]["sample_entropy"] is None


def test_a_local_model_is_likelier_and_steadier_where_it_is_right(cli, tiny_model, judge_url, tmp_path):
    data = write_rows(tmp_path / "q.jsonl", city_rows(split="test"))
    cli("probe", "p-true", "--model", tiny_model, "--data", data, "--judge", judge_url, "-o", tmp_path, *sets(*PLAINLY))
    found = figures_of(tmp_path / "p-true.json")
    assert min(found["log_probability_auroc"], found["sample_entropy_auroc"]) > 0.75


@pytest.mark.parametrize(("setting", "message"), [("shown=5", "at most 1 samples"), ("shots=2", "with --data")])
def test_a_variant_that_the_file_cannot_give_is_refused(cli, tmp_path, setting, message):
    given = write_rows(tmp_path / "a.jsonl", [{"text": "Lima.", "samples": ["Oslo."]}])
    done = cli("probe", "p-true", given, "--model", "never-loaded", "-o", tmp_path, *sets(f"probe.{setting}"))
    assert done.returncode == 2
    assert message in done.stderr


def test_a_model_that_is_seldom_right_still_gets_a_true_example(cli, judge_url, tmp_path):
    rows = [{"question": f"Odd city {n}?", "gold": ["Lima"], "split": "train"} for n in range(60)]
    rows += [
        {"question": "A sure city?", "gold": ["Lima"], "split": "train"},
        rows[0] | {"question": "Q?", "split": "test"},
    ]
    options = "--data", write_rows(tmp_path / "q.jsonl", rows), *sets("probe.shots=2", "judge.grading=match")
    with serve(hosted(believes_in_lima)) as server:
        cli("probe", "p-true", *on(server), "--judge", judge_url, "-o", tmp_path / "out", *options)
    assert sorted(message["content"] for message in server.posts[-1].body["messages"][2::2]) == ["A", "B"]


def test_a_benchmarks_own_instruction_is_left_out_and_a_users_is_kept():
    told = [{"role": "system", "content": text} for text in (BENCHMARKS["sciq"].instruction, "You work at a clinic.")]
    system, _ = lettered(Question(question="Q?", choices=["a", "b"], messages=told), [])
    assert system["content"] == f"You work at a clinic.\n\n{INSTRUCTION}"
