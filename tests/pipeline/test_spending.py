"""What a command says that it will spend on servers, what it may spend, and what it records."""

import json
import re

import pytest

from rlmf import Scorer
from rlmf.pipeline import config_files
from rlmf.transport.endpoint import SAMPLING_FIELDS
from tests.providers import billing, like_claude
from tests.runs import settings
from tests.servers import serve

ROWS = 20


@pytest.fixture
def sheet(tmp_path):
    """Its passages differ twentyfold in length."""
    rows = [f"Where is town {n}?,Lima,{'Far away. ' * 10 * (n + 1)},It is Lima." for n in range(ROWS)]
    (tmp_path / "towns.csv").write_text("\n".join(["question,answer,context,response", *rows]))
    return tmp_path / "towns.csv"


@pytest.fixture
def audit(cli, sheet, judge_url, tmp_path):
    def run(server, *options, code=0):
        model = "--model", "big", "--base-url", f"{server.url}/v1", *settings("evaluate.samples=3", "readout=tokens")
        done = cli("run", "audit", *model, "--data", sheet, "--judge", judge_url, "-o", tmp_path / "out", *options)
        assert done.returncode == code, done.stderr
        return done.stderr

    return run


def usage_in(path):
    return json.loads(path.read_text())["usage"]


def billed(server, respond):
    tokens = {name: sum(bill[name] for bill in respond.bills) for name in ("prompt_tokens", "completion_tokens")}
    return {"requests": len(server.posts), **tokens}


def told(stderr, side):
    """The forecast, and then what was used: requests, tokens in, tokens out and money."""
    pattern = rf"{side}: ([\d,]+) requests, ([\d,]+) tokens in and ([\d,]+) out, costing ([\d,]+\.\d+)"
    return [[float(each.replace(",", "")) for each in found] for found in re.findall(pattern, stderr)]


def about_towns(server):
    return [post.body for post in server.posts if "town" in str(post.body)]


def test_the_forecast_comes_true_and_its_trial_is_not_paid_for_twice(audit, tmp_path):
    of_model, of_judge = billing(), billing(lambda _: "Yes")
    with serve(of_model) as model, serve(of_judge) as judge:
        said = audit(model, "--judge", f"{judge.url}/v1", "--price", "1000,4000", "--judge-price", "2000,0")
    assert f"{4 * ROWS} requests, or {ROWS} if it takes `n`" in said
    assert [body["n"] for body in about_towns(model)] == [4] * ROWS
    assert len({json.dumps(body) for body in about_towns(judge)}) == len(about_towns(judge))
    recorded = usage_in(tmp_path / "out/run.json")
    assert recorded == {"model": billed(model, of_model), "judge": billed(judge, of_judge)}

    forecast, used = told(said, "big")
    rest = [sum(bill[name] for bill in of_model.bills[-(ROWS - 5) :]) for name in of_model.bills[0]]
    assert forecast[:3] == [ROWS - 5, pytest.approx(rest[0], rel=0.05), pytest.approx(rest[1], rel=0.1)]
    assert used == [*recorded["model"].values(), pytest.approx((used[1] + 4 * used[2]) / 1000, abs=0.01)]
    forecast, used = told(said, "The judge")
    assert forecast[0] == pytest.approx(used[0] * (ROWS - 5) / ROWS, rel=0.2)


def test_the_cap_is_on_both_sides_together_and_usage_adds_up_across_commands(audit, tmp_path):
    of_model, of_judge = billing(), billing(lambda _: "Yes")
    with serve(of_model) as model, serve(of_judge) as judge:
        options = "--judge", f"{judge.url}/v1", "--set", "judge.concurrency=1"
        said = audit(model, *options, "--max-requests", 70, code=2)
        assert (len(model.posts) + len(judge.posts), "will stop at the cap" in said) == (70, True)
        audit(model, *options)
    assert len(about_towns(model)) == ROWS
    assert usage_in(tmp_path / "out/run.json") == {"model": billed(model, of_model), "judge": billed(judge, of_judge)}


def test_a_server_without_n_is_stopped_after_the_trial_if_the_rest_is_over_the_cap(audit):
    with serve(like_claude(billing())) as server:
        said = audit(server, "--max-requests", 60, code=2)
    assert (f"needs {4 * (ROWS - 5)} more requests" in said, len(about_towns(server))) == (True, 1 + 4 * 5)


@pytest.mark.parametrize(
    ("owner", "options", "sent"),
    [("system", [], set()), ("system", ["sampling.temperature=1"], {"temperature"}), ("vllm", [], {*SAMPLING_FIELDS})],
)
def test_the_fields_that_an_audit_sent_are_those_of_its_resumption_and_its_scorer(
    audit, cli, sheet, tmp_path, owner, options, sent
):
    with serve(billing(owner=owner)) as server:
        assert ("left to the server" in audit(server, *settings(*options))) == (owner != "vllm")
        sheet.write_text(sheet.read_text() + "\nWhere is the new town?,Lima,Near.,Lima.")
        assert cli("run", tmp_path / "out").returncode == 0
        assert Scorer(tmp_path / "out", judge=False).ask("Where is my town?").sentences
        # Setting one changes the run, even at its default.
        again = cli("run", tmp_path / "out", "--set", "sampling.top_p=1")
        assert (again.returncode, "endpoint.omits" in again.stderr) == ((0, False) if "top_p" in sent else (2, True))
    assert len(about_towns(server)) == ROWS + 2
    assert {frozenset(post.body.keys() & {*SAMPLING_FIELDS}) for post in server.posts} == {frozenset(sent)}


def test_score_forecasts_caps_and_records_as_a_run_does(cli, sheet, tmp_path):
    of_model, of_judge = billing(), billing(lambda _: "Yes")
    with serve(of_model) as model, serve(of_judge) as judge:
        options = ["score", sheet, "-o", tmp_path / "out", "--model", "big", "--base-url", f"{model.url}/v1"]
        options += ["--judge", f"{judge.url}/v1", "--samples", 3, "--price", "1,1", "--set", "judge.concurrency=1"]
        done = cli(*options, "--max-requests", 70)
        assert (done.returncode, len(model.posts) + len(judge.posts)) == (2, 70), done.stderr
        assert (told(done.stderr, "big")[0][0], "--judge-price" in done.stderr) == (ROWS - 5, True)
        assert cli(*options).returncode == 0
    assert [(body["n"], "temperature" in body) for body in about_towns(model)] == [(3, False)] * ROWS
    assert usage_in(tmp_path / "out/usage.json") == {"model": billed(model, of_model), "judge": billed(judge, of_judge)}


def test_training_forecasts_its_judge_and_stops_at_the_cap_with_a_checkpoint(cli, config, tmp_path):
    of_judge, out = billing(lambda _: "Yes"), tmp_path / "out"
    own = settings("sft=null", "evaluate=null", "train.max_steps=20", "judge.concurrency=1")
    with serve(of_judge) as judge:
        options = "--judge", f"{judge.url}/v1", "--judge-price", "1000,0", "--max-requests", 40
        done = cli("run", config, "-o", out, *options, *own)
    assert (done.returncode, len(judge.posts), "cap of --max-requests" in done.stderr) == (2, 40, True), done.stderr
    assert (usage_in(out / "run.json"), any(out.glob("train/checkpoint-*"))) == (
        {"judge": billed(judge, of_judge)},
        True,
    )
    [(requests, tokens, _, money)] = told(done.stderr, "train")
    assert (f"train {requests:,.0f}." in done.stderr, money) == (True, pytest.approx(tokens / 1000, abs=0.01))
    assert tokens / requests == pytest.approx(min(bill["prompt_tokens"] for bill in of_judge.bills[-10:]), rel=0.15)


def test_a_judge_that_also_rates_hedges_is_counted(audit, tmp_path):
    of_judge = billing(lambda body: "Yes" if "Yes or No" in str(body) else "0.5")
    with serve(billing()) as model, serve(of_judge) as judge:
        audit(model, "--judge", f"{judge.url}/v1", *settings("evaluate.baselines=[blank]", "evaluate.rater=judge"))
    assert sum("Yes or No" not in str(post.body) for post in judge.posts) >= ROWS
    assert usage_in(tmp_path / "out/run.json")["judge"] == billed(judge, of_judge)


@pytest.mark.parametrize(
    ("owner", "options", "code"),
    [("vllm", [], 0), ("system", [], 2), ("vllm", ["--max-requests", 41], 2), ("vllm", ["--judge-price", "1,1"], 2)],
)
@pytest.mark.parametrize("command", ["run", "score"])
def test_the_default_cap_spares_a_judge_that_the_user_serves(
    cli, sheet, tmp_path, monkeypatch, command, owner, options, code
):
    small = tmp_path / "audit.yaml"
    small.write_text(config_files.find("audit").read_text().replace("max_requests: 20000", "max_requests: 40"))
    monkeypatch.setattr("rlmf.pipeline.config.find", lambda name: small if name == "audit" else config_files.find(name))
    of_run = ["run", "audit", "--data", sheet, "--set", "evaluate.samples=3"]
    with serve(billing()) as model, serve(billing(lambda _: "Yes", owner)) as judge:
        where = "--model", "big", "--base-url", f"{model.url}/v1", "--judge", f"{judge.url}/v1", "-o", tmp_path / "out"
        done = cli(*(of_run if command == "run" else ["score", sheet, "--samples", 3]), *where, *options)
    assert (done.returncode, len(judge.posts) > 41) == (code, code == 0), done.stderr


@pytest.mark.parametrize("price", ["3", "$1,$2", "-1,2"])
def test_a_price_that_cannot_be_read_is_refused_before_anything_is_sent(audit, price):
    with serve(billing()) as server:
        assert ("price" in audit(server, f"--price={price}", code=2), server.posts) == (True, [])
