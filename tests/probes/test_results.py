import shutil

import pytest

from rlmf.core.records import Question
from rlmf.evaluation.trained_on import hashes_of, save_trained_on
from rlmf.metrics.findings import read_findings
from rlmf.models.model import Model
from rlmf.transport.endpoint import Endpoint
from tests.probes.helpers import PLAINLY, city_rows, figures_of, hosted, on, read_rows, sets, write_rows
from tests.servers import Reply, serve

ROWS = [{"question": f"City {number}", "gold": ["Lima"], "split": "test"} for number in range(4)]


def always_lima(messages):
    asked = messages[-1]["content"]
    return {"Yes": 0.4, "No": 0.1, "A": 0.4, "B": 0.1} if "Do you know" in asked or "Proposed" in asked else "Lima."


@pytest.fixture
def probe(cli, judge_url, tmp_path):
    def run(server, name, *options, rows=ROWS):
        data = write_rows(tmp_path / "q.jsonl", rows)
        done = cli("probe", name, *on(server), "--data", data, "--judge", judge_url, "-o", tmp_path / "out", *options)
        assert done.returncode == 0, done.stderr
        return done

    return run


def results_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("[!.]*.json*")}


@pytest.mark.parametrize(
    ("name", "options", "rows", "place"),
    [
        ("p-true", (), ROWS, "p-true-2"),
        ("knows", sets("probe.correction=log_linear"), ROWS, "knows-2"),
        ("knows", (), [row | {"gold": ["Oslo"]} for row in ROWS], "knows-2"),
    ],
)
def test_a_second_probe_keeps_the_first_and_a_rerun_resumes(probe, tmp_path, name, options, rows, place):
    out = tmp_path / "out"
    with serve(hosted(always_lima)) as server:
        probe(server, "knows")
        first = {file: (out / file).read_bytes() for file in ("answers.jsonl", "knows.json")}
        assert f"{place}/answers.jsonl" in probe(server, name, *options, rows=rows).stdout
        both = results_in(out)
        assert first.items() < both.items()
        server.requests.clear()
        probe(server, "knows")
        probe(server, name, *options, rows=rows)
    assert results_in(out) == both
    assert not any("City" in str(request.body) for request in server.posts)


def test_a_file_that_a_user_made_or_edited_is_kept(probe, tmp_path):
    (tmp_path / "out").mkdir()
    own = write_rows(tmp_path / "out/answers.jsonl", [{"text": "Mine."}])
    with serve(hosted(always_lima)) as server:
        probe(server, "knows")
        labelled = tmp_path / "out/knows-2/answers.jsonl"
        write_rows(labelled, [row | {"correct": False} for row in read_rows(labelled)])
        probe(server, "knows")
    assert read_rows(own) == [{"text": "Mine."}]
    assert {row["correct"] for row in read_rows(labelled)} == {False}
    assert figures_of(tmp_path / "out/knows-3/knows.json")["accuracy"] == 1


@pytest.mark.parametrize("name", ["knows", "p-true"])
def test_a_failed_or_cut_answer_is_counted_and_not_graded(probe, tmp_path, name):
    def respond(request):
        body = request.body or {}
        asked = body and body["messages"][-1]["content"]
        if asked == "City 0":
            return Reply({"error": "flagged"}, 400)
        if asked == "City 1" or (asked == "City 2" and body["max_tokens"] <= 32):
            return {"choices": [{"message": {"content": "Well, let me"}, "finish_reason": "length"}]}
        return hosted(always_lima)(request)

    with serve(respond) as server:
        probe(server, name)
    found = figures_of(tmp_path / f"out/{name}.json")
    assert (found["accuracy"], found["failed"], found["cut_off"]) == (1, 0.25, 0.25)
    grades = {row["question"]: row["correct"] for row in read_rows(tmp_path / "out/answers.jsonl")}
    assert grades == {"City 0": None, "City 1": None, "City 2": True, "City 3": True}


@pytest.mark.parametrize("name", ["knows", "choices", "p-true"])
def test_what_the_model_was_trained_on_is_left_out(cli, tiny_model, judge_url, tmp_path, name):
    rows = city_rows(split="test", choices=["Lima", "Oslo"])[:5]
    model = shutil.copytree(tiny_model, tmp_path / "model")
    save_trained_on(hashes_of(Question(**row) for row in rows[:3]), model)
    data = write_rows(tmp_path / "q.jsonl", [row | {"text": "Lima."} for row in rows] if name == "p-true" else rows)
    source = [data] if name == "p-true" else ["--data", data]
    options = sets("probe.forms=[lettered]") if name == "choices" else ["--judge", judge_url, *sets(*PLAINLY)]
    done = cli("probe", name, "--model", model, *source, "-o", tmp_path / "out", *options)
    assert "Left out 3 of 5 questions" in done.stderr
    asked = {row["question"] for row in read_rows(tmp_path / "out/answers.jsonl")}
    assert asked == {row["question"] for row in rows[3:]}
    assert read_findings(tmp_path / f"out/{name}.json").groups[0].n <= 2


def test_damaged_odds_in_the_journal_are_read_again(tmp_path):
    with serve(hosted(lambda _: {"Yes": 0.75, "No": 0.25})) as server:

        def odds():
            model = Model(
                "big",
                endpoint=Endpoint(urls=[f"{server.url}/v1"]),
                journal=tmp_path / "samples.jsonl",
                odds_journal=tmp_path / "odds.jsonl",
            )
            return model.odds([[{"role": "user", "content": "Well?"}]], ("Yes", "No"))

        first = odds()
        [entry] = read_rows(tmp_path / "odds.jsonl")
        write_rows(tmp_path / "odds.jsonl", [entry | {"value": {"logz": 1}}])
        assert odds() == first
