"""Answers with passages, the judge that they need, and the weakest claim."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from rlmf import Scorer
from rlmf.core.tags import tag
from rlmf.judge import on_demand
from rlmf.judge.local import DEFAULT_JUDGE
from rlmf.models.profile import Profile
from rlmf.readouts.calibration import read_calibration
from rlmf.readouts.fitted import Regression
from rlmf.readouts.p_correct import GROUNDED
from rlmf.runs import RunFolder
from rlmf.support.errors import RLMFError, UserError
from tests import tiny
from tests.servers import Reply, nli_by_containment, serve
from tests.serving.test_scorer import hosted_run, local_run, writing
from tests.serving.test_serve import ask, client_of

HELD, UNHELD = "Tom Reed lives in York.", "Tom Reed lives in Hull."
WORDS = "Hello there!", " Tom Reed now", " lives in York."


@pytest.fixture
def model():
    with serve(writing(*WORDS)) as server:
        yield server


@pytest.fixture
def own_judge():
    with serve(nli_by_containment) as server:
        yield server


@pytest.fixture
def started(monkeypatch):
    """Each judge that would be started as a process is a loopback server, and is listed until it is stopped."""
    running = []

    @contextmanager
    def serving(settings):
        if settings.urls:
            yield settings
            return
        name = settings.model
        with serve(lambda r: nli_by_containment(r) if r.body else {"model_id": name}) as server:
            running.append(name)
            try:
                yield settings.model_copy(update={"urls": (server.url,)})
            finally:
                running.remove(name)

    monkeypatch.setattr(on_demand, "serving", serving)
    return running


def fitted_with(path, model, name="containment", **judge):
    """A run whose p_correct is near 1 where `grounded` is 0.9, and near 0 where it is 0.2."""
    run = RunFolder(hosted_run(path, model))
    run.config.write_text(json.dumps({"judge": judge}))
    fit = Regression(intercept=0, weights={GROUNDED: 20}, means={GROUNDED: 0.5})
    saved = run.calibration("bot")
    read_calibration(saved).model_copy(update={"p_correct_grounded": fit, "judge": name}).save(saved)
    return path


def test_the_runs_judge_grounds_a_reply_and_its_p_correct_and_is_left_alone_without_passages(
    model, own_judge, tmp_path
):
    scorer = Scorer(fitted_with(tmp_path, model, urls=[own_judge.url]))
    bare = scorer.ask("Q?", context=[" "])
    assert (bare.grounded, own_judge.requests) == (None, [])
    held, unheld = scorer.ask("Q?", HELD), scorer.ask("Q?", UNHELD)
    assert [[each.grounded for each in reply.sentences] for reply in (held, unheld)] == [[None, 0.9], [None, 0.2]]
    assert (held.p_correct, unheld.p_correct) == pytest.approx((1, 0), abs=0.01)
    assert (held.below_threshold, unheld.below_threshold) == (False, True)
    with client_of(scorer) as client:
        *_, last = ask(client, stream=True, extra_body={"passages": [UNHELD]})
    assert (last.rlmf["grounded"], [each["grounded"] for each in last.rlmf["sentences"]]) == (0.2, [None, 0.2])


def test_a_judge_is_started_once_when_it_is_needed_and_stopped_on_close(model, started, tmp_path):
    with Scorer(fitted_with(tmp_path, model, "measured/nli")) as scorer, ThreadPoolExecutor(8) as pool:
        scorer.ask("Q?")
        assert started == []
        replies = list(pool.map(lambda number: scorer.ask("Q?", [HELD, f"Note {number}."]), range(8)))
        assert (started, {(each.grounded, each.below_threshold) for each in replies}) == (
            ["measured/nli"],
            {(0.9, False)},
        )
    assert started == []


def test_an_export_names_no_server_or_key_and_reaches_none(cli, model, own_judge, started, tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "secret")
    run, out = fitted_with(tmp_path / "run", model, urls=[own_judge.url], api_key_env="JUDGE_KEY"), tmp_path / "out"
    assert cli("export", run, "-o", out).returncode == 0
    assert not any(word in path.read_text() for path in out.iterdir() for word in (own_judge.url, "JUDGE_KEY"))
    (out / "judge.json").write_text(json.dumps({"kind": "nli", "urls": [own_judge.url], "api_key_env": "JUDGE_KEY"}))
    with Scorer(out) as scorer:
        assert (scorer.ask("Q?", HELD).p_correct > 0.99, started, own_judge.requests) == (True, ["containment"], [])


def test_a_judge_beyond_this_machine_gets_passages_and_a_key_only_if_they_are_named(
    model, own_judge, started, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("rlmf.analysis.shipped_judge.LOOPBACK", ())
    monkeypatch.setenv("JUDGE_KEY", "secret")
    run = fitted_with(tmp_path, model, urls=[own_judge.url], api_key_env="JUDGE_KEY")
    with Scorer(run) as scorer:
        assert (scorer.ask("Q?", HELD).grounded, started, own_judge.requests) == (0.9, ["containment"], [])
    assert f"--judge {own_judge.url} --judge-key-env JUDGE_KEY" in caplog.text
    Scorer(run, judge=own_judge.url).ask("Q?", HELD)
    Scorer(run, judge=own_judge.url, judge_key_env="JUDGE_KEY").ask("Q?", UNHELD)
    assert [each.headers.get("Authorization") for each in own_judge.posts] == [None, "Bearer secret"]


def test_the_runs_key_does_not_follow_to_another_judge(cli, model, own_judge, tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "secret")
    run = fitted_with(tmp_path, model, urls=[own_judge.url], api_key_env="JUDGE_KEY")
    with serve(nli_by_containment) as other:
        done = cli("ask", run, "Q?", "--passage", HELD, "--judge", other.url, "--numbers")
    assert ("(grounded 0.90)" in done.stdout, "secret" in str(other.requests), own_judge.requests) == (True, False, [])


@pytest.mark.parametrize(("use", "grounded"), [("none", None), ("another", 0.9)])
def test_without_the_judge_that_was_measured_the_other_fit_stands(model, own_judge, tmp_path, caplog, use, grounded):
    run, judge = fitted_with(tmp_path, model, "measured/nli"), use == "another" and own_judge.url
    reply, bare = Scorer(run, judge=judge).ask("Q?", HELD), Scorer(run).ask("Q?")
    assert (reply.grounded, reply.p_correct) == (grounded, bare.p_correct)
    assert (reply.below_threshold, bare.below_threshold, "measured/nli" in caplog.text) == (True, False, True)
    assert Scorer(run, judge=judge, threshold=0.4).ask("Q?", HELD).below_threshold is False


def test_a_judge_that_fails_costs_no_answer_unless_it_was_named(model, started, tmp_path, caplog, monkeypatch):
    with serve(lambda r: Reply({"error": "No."}, 400) if r.body else {"model_id": DEFAULT_JUDGE}) as broken:
        run = fitted_with(tmp_path, model, DEFAULT_JUDGE, urls=[broken.url])
        scorer = Scorer(run)
        replies = [scorer.ask("Q?", HELD) for _ in range(3)]
        assert ({(each.grounded, each.below_threshold) for each in replies}, len(broken.posts)) == ({(None, True)}, 1)
        with pytest.raises(RLMFError, match="The judge failed"):
            Scorer(run, judge=broken.url).ask_many([{"question": "Q?", "context": HELD}])
    with serve(lambda _: Reply({}, 404)) as gone, Scorer(fitted_with(tmp_path, model, urls=[gone.url])) as scorer:
        assert (scorer.ask("Q?", HELD).below_threshold, started) == (False, ["containment"])
    assert "cannot be used" in caplog.text


def test_a_text_of_your_own_is_grounded_and_one_that_is_too_long_fails_alone(tiny_model, own_judge, tmp_path):
    scorer = Scorer(local_run(tmp_path, tiny_model), judge=own_judge.url)
    rows = [{"question": tiny.QUESTIONS[0], "context": passage} for passage in ("It is Lima.", "Far. " * 900, "Oslo.")]
    held, long, unheld = scorer.score_many(rows, ["The city is Lima."] * 3)
    assert (held.grounded, unheld.grounded, bool(long.failure)) == (0.9, 0.2, True)
    with pytest.raises(UserError):
        scorer.score(rows[1], "The city is Lima.")


@pytest.mark.parametrize(("more", "mean"), [({}, 0.39), ({"It is taken daily.": "0.99"}, 0.69)])
def test_neither_courtesies_nor_a_sure_claim_lift_an_answer_past_the_threshold(tmp_path, more, mean):
    said = {"Thanks for asking!": "0.99", "The dose is 9 g.": "0.39", **more, "I hope this helps.": "0.1"}
    with serve(writing(*(tag(*each) for each in said.items()))) as server:
        Profile(readout="sampled").save(tmp_path)
        reply = Scorer(tmp_path, base_url=server.url, threshold=0.5).ask("What is the dose?")
    assert (reply.confidence, reply.weakest, reply.below_threshold) == (pytest.approx(mean), 0.39, True)


@pytest.mark.parametrize(("over", "is_below"), [({}, False), ({"over": "weakest"}, True)])
def test_a_released_threshold_stays_on_the_mean(tmp_path, over, is_below):
    with serve(writing(tag("Lima is big.", "0.4"), tag("It is old.", "1"))) as server:
        Profile(readout="sampled").save(tmp_path)
        (tmp_path / "summary.json").write_text(json.dumps({"handover": [{"threshold": 0.6} | over]}))
        assert Scorer(tmp_path, base_url=server.url).ask("Tell me of Lima.").below_threshold is is_below
