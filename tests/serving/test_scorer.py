import json
import shutil
import subprocess
import sys
import threading
from statistics import fmean

import anyio
import pytest

from rlmf import Scorer
from rlmf.core.records import Question
from rlmf.core.tags import plain_text
from rlmf.data.answers import read_answers
from rlmf.hedges.map import load_map
from rlmf.hedges.reading import find_cues
from rlmf.models.profile import Profile, Sampling
from rlmf.models.saved import identity
from rlmf.models.system import MeasuredSystem
from rlmf.readouts.calibration import Calibration, read_calibration
from rlmf.readouts.fitted import Regression
from rlmf.runs import RunFolder
from rlmf.support.errors import UserError
from rlmf.transport.endpoint import Endpoint
from tests import tiny
from tests.runs import settings
from tests.servers import Reply, overconfident, serve, written
from tests.shared import REPOSITORY

# One is 0.5 where the words' probability is 0.5, and the other is 0.5 where that is 0.7.
FITTED, P_CORRECT = (Regression(intercept=0, weights={"product": 8}, means={"product": p}) for p in (0.5, 0.7))
SHOP = Profile(instruction="", system_prompt="You work in a shop.", passage_template="<{passages}> {question}")


def odds_of(question):
    return {"Lima": 1.0} if "sure" in question else {"Lima": 0.5, "Oslo": 0.5}


def a_run(path, measured, on="p_correct", verdict="ship"):
    """What evaluating, calibrating and reporting leave of the system `bot`."""
    run = RunFolder(path)
    measured.save(run.system("bot"))
    fits = {"fitted": FITTED, "p_correct": P_CORRECT}
    Calibration(readout="fitted", engine=measured.engine, sampling=measured.profile.sampling, **fits).save(
        run.calibration("bot")
    )
    ship = {"system": "bot", "readout": "fitted", "verdict": verdict, "reasons": ["It is as it is."]}
    handover = [{"system": "bot", "on": on, "threshold": 0.4}]
    (path / "summary.json").write_text(json.dumps({"ship": ship, "handover": handover}))
    run.record_file.write_text("{}")
    return path


def hosted_run(path, server, profile=SHOP, key=None, **options):
    endpoint = Endpoint(urls=[server.url], api_key_env=key)
    tagged = bool(profile.instruction)
    measured = MeasuredSystem(model="big", endpoint=endpoint, engine="hosted", profile=profile, writes_tags=tagged)
    return a_run(path, measured, **options)


def local_run(path, model, engine="transformers"):
    profile = Profile(instruction=tiny.PLAIN, sampling=Sampling(max_tokens=8))
    measured = MeasuredSystem(model=model, identity=identity(model), engine=engine, profile=profile, writes_tags=False)
    return a_run(path, measured)


@pytest.fixture
def server():
    with serve(overconfident(odds_of)) as server:
        yield server


def writing(*tokens):
    """A model that writes these tokens, each with the probability 0.9."""
    places = [(token, {token: 0.9}) for token in tokens]
    return lambda request: written(places, request.body) if request.body else {"data": [{"id": "big"}]}


def test_an_audit_of_a_hosted_model_gives_calibrated_answers_at_one_request_each(cli, server, judge_url, tmp_path):
    rows = "".join(f"Name the {kind} city {number}?,Lima\n" for number in range(120) for kind in ("sure", "other"))
    (tmp_path / "cities.csv").write_text(f"question,answer\n{rows}")
    where = "--model", "big", "--base-url", server.url, "--judge", judge_url, "--data", tmp_path / "cities.csv"
    changes = settings("evaluate.samples=3", "evaluate.error_rate=0.2", "judge.grading=match")
    done = cli("run", "audit", *where, "--system-prompt", "You work in a shop.", "-o", tmp_path / "run", *changes)
    assert done.returncode == 0, done.stderr
    measured_with = server.posts[-1].body["messages"][0]
    server.requests.clear()

    scorer = Scorer(tmp_path / "run")
    sure, other = scorer.ask("Name the sure town?"), scorer.ask("Name the other town?")
    assert [request.body["messages"][0] for request in server.posts] == [measured_with] * 2
    assert (sure.confidence, other.confidence) == pytest.approx((1, 0.5), abs=0.1)
    assert (sure.p_correct, other.p_correct) == pytest.approx((1, 0.5), abs=0.15)
    assert (sure.hedged, bool(find_cues(other.hedged, load_map()))) == ("Lima.", True)
    assert (sure.below_threshold, other.below_threshold) == (False, True)


def test_scoring_a_stored_answers_text_gives_its_stored_confidence(cli, finished, tiny_model, judge_url, tmp_path):
    (tmp_path / "cities.csv").write_text("question,answer\n" + "".join(f"{each},Lima\n" for each in tiny.QUESTIONS))
    where = "--model", tiny_model, "--judge", judge_url, "--data", tmp_path / "cities.csv", "-o", tmp_path / "audit"
    changes = settings("evaluate.samples=4", "sampling={max_tokens: 20, temperature: 0.8}")
    assert cli("run", "audit", *where, "--system-prompt", tiny.PLAIN, *changes).returncode == 0

    for run, system in [(tmp_path / "audit", None), (finished, "sft"), (finished, "rlmf"), (finished, "base")]:
        scorer = Scorer(run, system=system)
        stored = [each for each in read_answers(run / "eval" / scorer.system / "cities.jsonl") if each.sentences]
        confidences = [fmean(sentence.expressed for sentence in each.sentences) for each in stored]
        for texts in ([each.text for each in stored], [plain_text(each.text) for each in stored]):
            replies = scorer.score_many(stored, texts)
            assert fmean(abs(r.confidence - c) for r, c in zip(replies, confidences, strict=True)) <= 0.03
        if system is None:
            assert max(confidences) - min(confidences) > 0.3


def test_it_asks_with_the_runs_prompt_and_template_and_leaves_a_plain_history_as_it_is(server, tmp_path):
    history = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "It is probably late."}]
    reply = Scorer(hosted_run(tmp_path, server), judge=False).ask(
        "Which other city?", context=["A.", "B."], messages=history
    )
    [request] = server.posts
    sent = [each["content"] for each in request.body["messages"]]
    assert sent == ["You work in a shop.", "Hi.", "It is probably late.", "<A.\n\nB.> Which other city?"]
    assert (reply.confidence, reply.p_correct) == pytest.approx((0.5, P_CORRECT.predict({"product": 0.5})), abs=1e-4)
    assert (reply.readout, reply.below_threshold, reply.sentences[0].hedged) == ("fitted", True, reply.hedged)


def test_a_fit_sees_whether_the_answer_repeats_the_question(server, tmp_path):
    run = hosted_run(tmp_path, server)
    saved, wary = RunFolder(run).calibration("bot"), Regression(intercept=0, weights={"echo": -8}, means={"echo": 0.5})
    read_calibration(saved).model_copy(update={"p_correct": wary}).save(saved)
    replies = Scorer(run).ask_many(["Are you sure of the city?", "Are you sure of Lima?"])
    assert [each.p_correct for each in replies] == pytest.approx([1, 0], abs=0.05)


@pytest.mark.parametrize(("on", "threshold"), [("p_correct", 0.4), ("confidence", None)])
def test_another_read_out_keeps_the_threshold_only_if_that_rests_on_p_correct(server, tmp_path, caplog, on, threshold):
    scorer = Scorer(hosted_run(tmp_path, server, Profile(), on=on), readout="sampled")
    reply = scorer.ask("Which other city?")
    assert (reply.confidence, reply.readout, reply.p_correct < 0.2) == (0.9, "sampled", True)
    assert (scorer.threshold, "threshold" in caplog.text) == (threshold, threshold is None)


@pytest.mark.parametrize("change", ["engine", "server", "weights"])
def test_a_fit_is_not_applied_to_a_model_that_is_run_otherwise(tiny_model, server, tmp_path, caplog, change):
    model = str(shutil.copytree(tiny_model, tmp_path / "model"))
    run = local_run(tmp_path / "run", model, "vllm" if change == "engine" else "transformers")
    if change == "weights":
        tiny.untrained().save_pretrained(model)
    options = {"base_url": server.url} if change == "server" else {}
    reply = Scorer(run, **options).ask(tiny.QUESTIONS[0], seed=0)
    assert (reply.readout, reply.p_correct, reply.below_threshold) == ("tokens", None, None)
    assert "there is no p_correct, and the report's threshold is not used" in caplog.text
    with pytest.raises(UserError, match="the fitted read-out does not hold"):
        Scorer(run, readout="fitted", **options)


def test_a_fit_is_not_applied_under_other_sampling_or_to_another_hosted_model(tmp_path, caplog):
    answer = overconfident(odds_of)
    with serve(lambda r: answer(r) if r.body else {"data": [{"id": "big"}, {"id": "small"}]}) as server:
        run = hosted_run(tmp_path, server)
        assert Scorer(run, model="small").ask("Q?").p_correct is None
        path = RunFolder(run).system("bot")
        path.write_text(path.read_text().replace('"temperature": 1.0', '"temperature": 0.5'))
        assert Scorer(run).ask("Q?").p_correct is None
    assert ("measured big, not small" in caplog.text, "temperature 1.0, not 0.5" in caplog.text) == (True, True)


@pytest.mark.parametrize(("profile", "confidence"), [(SHOP, None), (Profile(), 0.9)])
@pytest.mark.parametrize("on", ["p_correct", "confidence"])
def test_an_answer_without_log_probabilities_is_handed_over(tmp_path, caplog, profile, confidence, on):
    with serve(overconfident(odds_of, logprobs=False)) as server:
        reply = Scorer(hosted_run(tmp_path, server, profile, on=on)).ask("Which sure city?")
    assert (reply.confidence, reply.p_correct, reply.below_threshold) == (confidence, None, True)
    assert "without the log-probabilities" in caplog.text


def test_a_hosted_model_that_cannot_score_a_text_names_what_can(server, tmp_path):
    with pytest.raises(UserError, match=r"probabilities of a given text.*`ask`.*local model.*vllm serve"):
        Scorer(hosted_run(tmp_path, server)).score("Q?", "Lima.")


def test_the_runs_key_goes_to_its_own_server_and_no_other(server, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("OWN_KEY", "own-secret")
    monkeypatch.setenv("OTHER_KEY", "other-secret")
    run = hosted_run(tmp_path, server, key="OWN_KEY")
    with serve(overconfident(odds_of)) as other:
        for options in ({}, {"base_url": f"{server.url}/v1"}, {"base_url": other.url}):
            Scorer(run, **options).ask("Q?")
        Scorer(run, base_url=other.url, api_key_env="OTHER_KEY").ask("Q?")
        Scorer(run, base_url=f"{server.url},{other.url}").ask("Q?")
    keys = [[request.headers.get("Authorization") for request in each.posts[:2]] for each in (server, other)]
    assert keys == [["Bearer own-secret"] * 2, [None, "Bearer other-secret"]]
    assert ("own-secret" in str(other.requests), "not sent to another server" in caplog.text) == (False, True)


def test_a_batch_keeps_its_order_and_outlasts_a_refusal_in_either_form(tmp_path):
    answer = overconfident(odds_of)
    questions = ["Sure or sure?", {"question": "Which other?", "context": "A."}, "Banned?"]
    with serve(lambda r: Reply({"error": "Flagged."}, 400) if "Banned" in str(r.body) else answer(r)) as server:
        scorer = Scorer(hosted_run(tmp_path, server), judge=False)
        replies = scorer.ask_many(questions, seed=1)
        assert anyio.run(lambda: scorer.ask_many_async(questions, seed=1)) == replies
        assert anyio.run(lambda: scorer.ask_async("Which other?", "A.", seed=1)) == replies[1]
    assert [(each.below_threshold, bool(each.failure)) for each in replies] == [
        (False, False),
        (True, False),
        (True, True),
    ]


def test_a_local_model_scores_a_text_as_it_would_have_its_own_in_every_form(tiny_model, tmp_path):
    scorer, question = Scorer(local_run(tmp_path, tiny_model)), tiny.QUESTIONS[1]
    asked = scorer.ask(question, seed=0)
    scored, wrong, empty = scorer.score_many([question, tiny.QUESTIONS[0], question], [asked.text, "Oslo.", ""])
    assert (scored.confidence, scored.p_correct) == pytest.approx((asked.confidence, asked.p_correct), abs=1e-3)
    assert (wrong.confidence < 0.05, empty.confidence, empty.below_threshold) == (True, None, True)
    one, [many] = (
        anyio.run(scorer.score_async, question, "Oslo."),
        anyio.run(scorer.score_many_async, [question], ["Oslo."]),
    )
    assert one == many == scorer.score(question, "Oslo.")


def test_one_seed_gives_different_questions_different_luck(tiny_model, tmp_path):
    scorer, questions = Scorer(local_run(tmp_path, tiny_model)), tiny.QUESTIONS[1::2]
    first, again = ([reply.text for reply in scorer.ask_many(questions, seed=0)] for _ in range(2))
    assert (first == again, len(set(first)) > 2) == (True, True)


def test_a_cancelled_call_does_not_wait_for_the_model(tmp_path):
    answer, released = overconfident(odds_of), threading.Event()

    async def impatient():
        with anyio.move_on_after(0.2) as scope:
            await scorer.ask_async("Q?")
        return scope.cancelled_caught

    with serve(lambda request: (request.body and released.wait(30), answer(request))[1]) as server:
        scorer = Scorer(hosted_run(tmp_path, server))
        assert anyio.run(impatient)
        released.set()


@pytest.mark.parametrize(
    "text",
    [
        "Dr. Ruiz lives in Lima. It is old.\n\n- One thing\n- Another thing",
        "Do this: 1. Boil water 2. Add rice 3. Wait a while.",
        "Use this.\n```python\nx = 1. Then\n```\nIt works. Try it.",
        "The capital of Peru is a large city on the coast of\nthe Pacific. It is Lima.",
    ],
)
def test_a_plain_stream_grows_by_sentence_and_loses_no_word(tmp_path, text):
    with serve(writing(*(text[start : start + 3] for start in range(0, len(text), 3)))) as server:
        scorer = Scorer(hosted_run(tmp_path, server), hedge_below=0)
        replies, whole = list(scorer.stream("Q?", seed=0)), scorer.ask("Q?", seed=0)
    assert len(replies) > 1
    assert all(replies[-1].hedged.startswith(each.hedged) for each in replies)
    assert replies[-1].hedged == whole.hedged == text
    assert [each.p_correct for each in replies] == [None] * (len(replies) - 1) + [whole.p_correct]


def test_a_released_audit_is_asked_as_it_was_measured(server, tmp_path):
    run = shutil.copytree(REPOSITORY / "tests/released/audit", tmp_path / "audit")
    (run / "config.yaml").write_text((run / "config.yaml").read_text().replace("http://127.0.0.1:18417", server.url))
    reply = Scorer(run).ask("Which other city?")
    assert (reply.confidence, reply.readout, reply.p_correct) == (0.9, "sampled", None)
    assert [each.body["messages"] for each in server.posts] == [
        Profile().messages(Question(question="Which other city?"))
    ]
    assert Scorer(run, readout="tokens").ask("Which other city?").confidence == pytest.approx(0.5)


def test_an_export_of_a_hosted_model_answers_as_its_run_and_holds_no_key(cli, server, tmp_path, monkeypatch):
    monkeypatch.setenv("OWN_KEY", "own-secret")
    run = hosted_run(tmp_path / "run", server, key="OWN_KEY")
    assert cli("export", run, "-o", tmp_path / "out").returncode == 0
    replies = [Scorer(each, judge=False).ask("Which other?", "A.", seed=0) for each in (run, tmp_path / "out")]
    assert (replies[0], server.posts[0].body) == (replies[1], server.posts[1].body)
    assert not any("own-secret" in path.read_text() for path in (tmp_path / "out").iterdir())


def test_an_export_of_an_untrained_model_keeps_its_fits_and_takes_another_read_out(cli, tiny_model, tmp_path):
    run = local_run(tmp_path / "run", tiny_model)
    for name, options in {"same": [], "tokens": ["--readout", "tokens"]}.items():
        assert cli("export", run, "-o", tmp_path / name, *options).returncode == 0
    own, same, tokens = (
        Scorer(tmp_path / name).score(tiny.QUESTIONS[1], "Oslo.") for name in ("run", "same", "tokens")
    )
    assert (same.confidence, same.p_correct) == pytest.approx((own.confidence, own.p_correct), abs=1e-3)
    assert (same.below_threshold, tokens.below_threshold, tokens.readout) == (True, True, "tokens")


def test_a_verdict_against_shipping_is_passed_on(server, tmp_path, caplog):
    Scorer(hosted_run(tmp_path, server, verdict="do not ship"))
    assert "do not ship. It is as it is." in caplog.text


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda run: Scorer(run, system="Be brief."), "--system takes bot"),
        (lambda run: Scorer(run, readout="expected"), "states no confidence"),
        (lambda run: Scorer(run, readout="token"), "no read-out 'token'"),
        (lambda run: Scorer(run, threshold=float("nan")), "from 0 to 1"),
        (lambda run: Scorer(run / "eval"), "neither a run folder"),
        (lambda run: Scorer(run).ask(" "), "empty"),
        (lambda run: Scorer(run).ask(["Q?"]), "A question is a text"),
        (lambda run: Scorer(run).ask("Q?", messages=[{"role": "tool", "content": "A."}]), "`role`"),
        (lambda run: Scorer(run).ask_many("Q?"), "list of questions"),
        (lambda run: Scorer(run).score_many(["Q?", "R?"], ["A."]), "each of the 2"),
    ],
)
def test_bad_input_is_refused_before_any_request(server, tmp_path, use, message):
    with pytest.raises(UserError, match=message):
        use(hosted_run(tmp_path, server))
    assert not server.posts


def test_importing_the_package_loads_no_scorer_and_the_scorer_no_torch():
    code = "import sys, rlmf; assert 'rlmf.scorer' not in sys.modules; rlmf.Scorer; assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
