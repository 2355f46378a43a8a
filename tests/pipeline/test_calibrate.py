import json
import math
import re
from pathlib import Path

import pytest

from rlmf.core.records import Answer
from rlmf.readouts.calibration import read_calibration
from rlmf.scorer import Scorer
from rlmf.support.files import read_records
from tests import tiny
from tests.runs import results, rows, settings
from tests.servers import overconfident, serve

AUDITED = Path("run/eval/big")


def odds_of(asked):
    """The rest goes to three rivals, so that an answer's odds run from near 0 to near 1."""
    p = (int(re.search(r"\d+", asked)[0]) * 37 % 100 + 0.5) / 100
    return {"Lima": p} | dict.fromkeys(("Cusco", "Quito", "Oslo"), (1 - p) / 3)


def questions(name, numbers):
    Path(name).write_text("question,answer\n" + "".join(f"Which is city {n}?,Lima\n" for n in numbers))
    return name


@pytest.fixture
def audit(cli, judge_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def audit(server, *more, recipe="audit"):
        done = cli("run", recipe, "--model", "big", "--base-url", server.url, "--judge", judge_url, "-o", "run", *more)
        assert done.returncode == 0, done.stderr
        return read_calibration(AUDITED / "calibration.json")

    return audit


def true_odds(row):
    return odds_of(row["question"])[row["sentences"][0]["text"].rstrip(".")]


def test_an_audit_of_an_overconfident_server_ships_its_true_odds(audit):
    data = ["--data", questions("cities.csv", range(160)), *settings("evaluate.samples=5")]
    with serve(overconfident(odds_of)) as server:
        calibration = audit(server, *data)
        answers, asked = rows(AUDITED / "cities.jsonl"), len(server.posts)
        assert (calibration.fitted_on, calibration.questions, calibration.notes) == ("halves", 160, [])
        assert sum(abs(row["sentences"][0]["expressed"] - true_odds(row)) for row in answers) / len(answers) < 0.05
        assert all(0 <= row["p_correct"] <= 1 for row in answers)
        ship = json.loads(Path("run/summary.json").read_text())["ship"]
        assert (ship["system"], ship["readout"], ship["verdict"]) == ("big", calibration.readout, "ship")
        assert calibration.readout in ("tokens", "fitted")
        assert {"tokens", "fitted"} <= results(Path("run"))["big", "cities"]["cmfg_star_by_readout"].keys()

        assert audit(server, *data, *settings("readout=fitted")).readout == "fitted"
        assert {row["readout"] for row in rows(AUDITED / "cities.jsonl")} == {"fitted"}
        assert len(server.posts) == asked


def test_a_server_without_log_probabilities_gets_its_stated_number_and_the_report_says_why(audit):
    with serve(overconfident(odds_of, logprobs=False)) as server:
        calibration = audit(server, "--data", questions("cities.csv", range(20)), *settings("evaluate.samples=2"))
    assert calibration.readout == "sampled"
    assert {row["sentences"][0]["expressed"] for row in rows(AUDITED / "cities.jsonl")} == {0.9}
    assert "gave no usable log-probabilities" in Path("run/report.html").read_text()


def test_naming_the_stated_number_that_a_server_fell_back_on_buys_no_sample(audit):
    data = "--data", questions("cities.csv", range(12)), "--system-prompt", "Be brief.", *settings("evaluate.samples=2")
    with serve(overconfident(odds_of, logprobs=False)) as server:
        audit(server, *data)
        server.requests.clear()
        assert audit(server, *data, *settings("readout=sampled")).asked == "sampled"
        assert not [request for request in server.posts if "city" in str(request.body)]


@pytest.mark.parametrize("broken", [None, -math.inf, math.nan])
def test_a_log_probability_that_is_no_number_is_left_out_and_told(audit, broken):
    honest = overconfident(odds_of)

    def respond(request):
        reply = honest(request)
        if request.body and "city 7?" in str(request.body) and (listed := reply.body["choices"][0]["logprobs"]):
            for token in listed["content"]:
                token["logprob"] = broken
        return reply

    with serve(respond) as server:
        audit(server, "--data", questions("cities.csv", range(20)), *settings("evaluate.samples=2"))
    assert "1 of 20 sentences have no word token" in Path("run/report.html").read_text()
    assert "tokens" in results(Path("run"))["big", "cities"]["cmfg_star_by_readout"]
    for path in Path("run").rglob("*.json*"):
        assert not re.search("NaN|Infinity", path.read_text()), path


def test_other_data_is_scored_by_the_runs_own_fit_unless_the_sampling_differs(audit):
    own = {"source": questions("own.csv", range(100)), "validation": 0.6, "test": 0.1}
    config = {"data": own, "readout": "fitted", "sft": None, "train": None, "evaluate": {"samples": 3, "system": "big"}}
    Path("own.yaml").write_text(json.dumps(config))
    with serve(overconfident(odds_of)) as server:
        calibration = audit(server, recipe="own.yaml")
        assert (calibration.fitted_on, calibration.questions) == ("validation", 60)
        # As if it had been fitted by the rules of another release.
        calibration.fitted = calibration.fitted.model_copy(update={"intercept": 1})
        calibration.save(AUDITED / "calibration.json")
        kept = {path: path.read_bytes() for path in AUDITED.rglob("*.json*")}

        other = settings(f"evaluate.data={questions('other.csv', range(200, 212))}")
        audit(server, *other, recipe="own.yaml")
        assert {path: path.read_bytes() for path in kept} == kept
        for row in rows(AUDITED / "other.jsonl"):
            features = dict.fromkeys(("product", "least", "mean", "first"), true_odds(row))
            assert row["sentences"][0]["expressed"] == pytest.approx(calibration.fitted.predict(features), abs=1e-4)

        hotter = settings(f"evaluate.data={questions('hotter.csv', range(300, 312))}", "sampling.temperature=1.5")
        refitted = audit(server, *hotter, recipe="own.yaml")
        assert (refitted.sampling.temperature, refitted.fitted_on, refitted.readout) == (1.5, "halves", "tokens")


def test_a_model_that_was_measured_on_chats_is_served_their_replies_as_it_saw_them(audit):
    turns = [{"role": "user", "content": "Which is city 1?"}, {"role": "assistant", "content": "It is Lima.\nOr so."}]
    rows = ({"question": f"Which is city {n}?", "history": turns} for n in range(2, 5))
    Path("chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with serve(overconfident(odds_of)) as server:
        audit(server, "--data", "chats.jsonl", *settings("evaluate.samples=2", "readout=sampled"))
        measured = [request.body["messages"] for request in server.posts]
        for said in (turns[1]["content"], "It is probably Lima.\nOr so."):
            Scorer("run").ask("Which is city 2?", messages=[turns[0], turns[1] | {"content": said}])
            assert server.posts[-1].body["messages"] in measured


def test_a_trained_run_keeps_its_calibration_when_another_engine_answers_other_data(cli, run, tmp_path):
    for path in run.glob("eval/*/*.json"):
        path.write_text(path.read_text().replace('"transformers"', '"vllm"'))
    kept = {path: path.read_bytes() for path in run.glob("eval/*/*.json")}
    done = cli("evaluate", run, "--data", questions(tmp_path / "other.csv", range(3)))
    assert done.returncode == 0, done.stderr
    assert "fitted with engine vllm, not transformers" in done.stderr
    assert {path: path.read_bytes() for path in kept} == kept
    anew = read_calibration(run / "eval/rlmf/other.calibration.json")
    assert (anew.engine, anew.fitted_on, anew.questions) == ("transformers", "halves", 3)


def by_the_city(request):
    """A judge under which g depends on what is said, and not on how likely that is."""
    if request.path == "/info":
        return {"model_id": "partial"}
    scores = (0.95 if "Quito" in claim or "Oslo" in claim else 0.01 for _, claim in request.body["inputs"])
    return [[{"label": "entailment", "score": s}, {"label": "contradiction", "score": 1 - s}] for s in scores]


def test_a_local_audit_fits_on_hidden_states_which_other_data_and_an_export_then_use(cli, tiny_model, tmp_path):
    def data(name, numbers):
        (tmp_path / name).write_text("question\n" + "".join(f"Name the other city {n}?\n" for n in numbers))
        return tmp_path / name

    own = {"source": str(data("own.csv", range(70))), "validation": 0.7, "test": 0.2}
    config = {"model": tiny_model, "data": own, "system_prompt": tiny.PLAIN, "readout": "fitted", "sft": None}
    config |= {"train": None, "sampling": {"max_tokens": 8}, "evaluate": {"samples": 3}}
    run, recipe = tmp_path / "run", tmp_path / "own.yaml"
    with serve(by_the_city) as judge:
        recipe.write_text(json.dumps(config | {"judge": judge.url}))
        for command in (("run", recipe, "-o", run), ("evaluate", run, "--data", data("other.csv", range(80, 88)))):
            done = cli(*command)
            assert done.returncode == 0, done.stderr
    calibration = read_calibration(run / "eval/base/calibration.json")
    assert calibration.with_states.gain > 0.03
    assert "states" not in (run / ".samples/base.jsonl").read_text()

    assert cli("export", run, "--out", tmp_path / "out").returncode == 0
    stored = [each for each in read_records(run / "eval/base/other.jsonl", Answer) if len(each.sentences) == 1]
    again = Scorer(tmp_path / "out").score_many(stored, [each.text for each in stored])
    assert {each.used_states for each in stored} == {True}
    as_stored = pytest.approx([each.readouts["fitted"][0] for each in stored], abs=0.05)
    assert [each.confidence for each in again] == as_stored
    assert [calibration.apply(each).readouts["fitted"][0] for each in stored] != as_stored
