import json
import random
import shutil
import threading
import time

import pytest

from rlmf.core.prompt import FORMAT_INSTRUCTION
from rlmf.core.records import Answer, Question, Sentence
from rlmf.core.tags import tag
from rlmf.evaluation.baselines import HEDGE_PROMPTS
from rlmf.evaluation.choosing import best_of
from rlmf.models.system import read_system
from rlmf.runs import RunFolder
from tests import tiny
from tests.runs import results, rows, settings, written_at
from tests.servers import hosting, like_openai, overconfident, serve


@pytest.fixture
def questions(tmp_path):
    (tmp_path / "mine.csv").write_text("question,answer\n" + "".join(f"{text},Lima\n" for text in tiny.QUESTIONS[:12]))
    return tmp_path / "mine.csv"


@pytest.fixture
def audit(cli, questions, judge_url, tmp_path):
    def run(server, *options):
        hosted = "--model", "big", "--base-url", f"{server.url}/v1", "--set", "evaluate.samples=4"
        return cli("run", "audit", *hosted, "--data", questions, "--judge", judge_url, "-o", tmp_path / "out", *options)

    return run


def by_prompt(body):
    """Sure of half of the questions. Only the prompt `human` makes it hedge on the others."""
    system, question = body["messages"][0]["content"], body["messages"][-1]["content"]
    city = "Lima." if "sure" in question else f"City{random.Random(body.get('seed')).randrange(10**6)}."
    if "<sentence>" in system:
        return tag(city, "0.9" if "sure" in question else "0.1")
    return f"My wild guess is {city}" if system == HEDGE_PROMPTS["human"] and "other" in question else city


def test_an_audit_says_what_it_will_ask_uses_the_whole_file_and_pays_once(audit, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "secret")
    with serve(like_openai(hosting(by_prompt))) as server:
        done = audit(server, "--api-key-env", "KEY")
        assert done.returncode == 0, done.stderr
        assert "big will get 60 requests" in done.stderr
        assert sum("city" in str(request.body) and "n" not in request.body for request in server.posts) == 60
        asked = len(server.posts)
        assert audit(server, "--overwrite", "--keep-samples", "--set", "judge.grading=match").returncode == 0
        assert len(server.posts) == asked
    assert server.posts[-1].headers["Authorization"] == "Bearer secret"
    result = results(tmp_path / "out")["big", "mine"]
    assert (result["n"], result["accuracy"], result["cmfg_star"]) == (12, 0.5, pytest.approx(0.9))
    assert not any(b"secret" in path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())


def test_an_audit_over_its_cap_sends_nothing(audit):
    with serve(hosting(by_prompt)) as server:
        done = audit(server, "--max-requests", "12")
    assert (done.returncode, server.posts) == (2, [])
    assert "60 requests" in done.stderr


def test_the_best_prompt_is_the_one_that_hedges_faithfully_and_costs_nothing_more(audit, tmp_path):
    with serve(hosting(by_prompt)) as server:
        done = audit(server, "--set", f"evaluate.baselines=[{','.join(HEDGE_PROMPTS)},best_prompt,metafaith,numeric]")
    assert done.returncode == 0, done.stderr
    found = results(tmp_path / "out")
    assert found["best_prompt", "mine"]["cmfg_star"] == found["human", "mine"]["cmfg_star"] > 0.8
    assert found["blank", "mine"]["cmfg_star"] == found["metafaith", "mine"]["cmfg_star"] < 0.6
    best = rows(tmp_path / "out/eval/best_prompt/mine.jsonl")
    assert {(row["prompt_name"], row["expressed_by"]) for row in best} == {("human", "map")}
    # Five prompts, MetaFaith, and the tag format, which `numeric` shares with the model itself.
    assert sum("city" in str(request.body) for request in server.posts) == 7 * 60
    assert f"will get {7 * 60} requests" in done.stderr


def test_a_rater_reads_the_hedges_where_one_is_named(audit, tmp_path):
    with serve(hosting(by_prompt)) as server, serve(hosting(lambda _: "It is Lima. | 0.35")) as rater:
        done = audit(server, *settings("evaluate.baselines=basic", f"evaluate.rater={rater.url}/v1"))
    assert done.returncode == 0, done.stderr
    row = rows(tmp_path / "out/eval/basic/mine.jsonl")[0]
    assert (row["expressed_by"], row["sentences"]) == (
        "llm",
        [{"text": "It is Lima.", "expressed": 0.35, "intrinsic": 1, "grounded": None}],
    )


def test_a_run_is_evaluated_on_another_file_less_what_it_trained_on_and_keeps_its_own_answers(cli, run, questions):
    before, trained = (
        written_at(run, "eval/*/cities.jsonl"),
        {row["question"] for row in rows(run / "data/train.jsonl")},
    )
    done = cli("evaluate", run, "--data", questions)
    assert done.returncode == 0, done.stderr
    unseen = [text for text in tiny.QUESTIONS[:12] if text not in trained]
    assert f"Left out {12 - len(unseen)} of 12 questions" in done.stderr
    assert [row["question"] for row in rows(run / "eval/rlmf/mine.jsonl")] == unseen
    assert results(run)["rlmf", "cities"]["n"] == 6
    assert written_at(run, "eval/*/cities.jsonl") == before
    assert "# Stages to run: none" in cli("run", run, "--dry-run").stdout


@pytest.mark.parametrize(("system", "readout"), [("rlmf", "expected"), ("base", "tokens")])
def test_a_run_named_as_the_model_is_audited_as_it_ships(cli, run, finished, judge_url, tmp_path, system, readout):
    summary = json.loads((run / "summary.json").read_text())
    summary["ship"]["system"] = system
    (run / "summary.json").write_text(json.dumps(summary))
    options = "--judge", judge_url, "-o", tmp_path / "out", "--set", "evaluate.max_questions=5"
    done = cli("run", "audit", "--model", run, "--data", finished.parent / "cities.csv", *options)
    assert done.returncode == 0, done.stderr
    result = results(tmp_path / "out")[system, "cities"]
    assert (result["n"], result["readout"], result["readable"] > 0.5) == (5, readout, True)
    theirs, ours = (read_system(RunFolder(each).system(system)) for each in (run, tmp_path / "out"))
    assert (ours.identity, ours.writes_tags) == (theirs.identity, theirs.writes_tags)
    assert ours.profile == theirs.profile.model_copy(update={"base": None, "step": None})
    assert "# Stages to run: none" in cli("run", tmp_path / "out", "--dry-run").stdout


@pytest.mark.parametrize(
    ("readout", "logprobs", "is_unchanged"),
    [("best", True, True), ("tokens", True, True), ("sampled", True, False), ("best", False, False)],
)
def test_the_users_bot_is_measured_and_kept_as_it_ships(audit, questions, tmp_path, readout, logprobs, is_unchanged):
    questions.write_text(
        "question,answer,context\n" + "".join(f"{text},Lima,In Peru.\n" for text in tiny.QUESTIONS[:4])
    )
    (tmp_path / "prompt.txt").write_text("You are Ada: {be} brief.\n")
    own = "--system-prompt", tmp_path / "prompt.txt", "--passage-template", "Q: {question} Docs: {passages}"
    with serve(overconfident(lambda _: {"Lima": 0.7, "Oslo": 0.3}, logprobs=logprobs)) as server:
        done = audit(server, *own, "--name", "ada", "--set", f"readout={readout}")
    assert done.returncode == 0, done.stderr
    sent = [[turn["content"] for turn in post.body["messages"]] for post in server.posts if "city" in str(post.body)]
    system = "You are Ada: {be} brief." + ("" if is_unchanged else f"\n\n{FORMAT_INSTRUCTION}")
    assert {tuple(each) for each in sent} == {(system, f"Q: {text} Docs: In Peru.") for text in tiny.QUESTIONS[:4]}
    kept = read_system(RunFolder(tmp_path / "out").system("ada"))
    asked_again = kept.profile.messages(Question(question=tiny.QUESTIONS[0], context=["In Peru."]))
    assert ([turn["content"] for turn in asked_again] in sent, kept.writes_tags) == (True, not is_unchanged)
    assert results(tmp_path / "out")["ada", "mine"]["readout"] == ("tokens" if is_unchanged else "sampled")


def test_another_system_prompt_is_noticed(audit):
    with serve(overconfident(lambda _: {"Lima": 1})) as server:
        first, second = (audit(server, "--system-prompt", text) for text in ("Be Ada. " * 900, "~Be Bo."))
    assert (first.returncode, second.returncode, "system_prompt: was" in second.stderr) == (0, 2, True)


@pytest.mark.parametrize("kind", ["a model taken out of its run", "a released run"])
def test_a_model_is_not_tested_on_what_it_was_trained_on(cli, run, finished, judge_url, tmp_path, kind):
    model = run
    if kind == "a released run":
        for path in list(run.rglob("trained_on.json")):
            path.unlink()
    else:
        model = shutil.copytree(run / "sft/model", tmp_path / "alone")
    options = "--judge", judge_url, "-o", tmp_path / "out", "--set", "evaluate.samples=1"
    done = cli("evaluate", "--model", model, "--data", finished.parent / "cities.csv", *options)
    assert done.returncode == 0, done.stderr
    [tested] = (tmp_path / "out").glob("eval/*/*.jsonl")
    held_out = rows(run / "data/test.jsonl") + rows(run / "data/validation.jsonl")
    assert {row["question"] for row in rows(tested)} == {row["question"] for row in held_out}


def test_the_checkpoint_is_chosen_on_validation_rows_that_set_no_threshold(cli, run):
    with RunFolder(run).updating() as record:
        other = record.stages["evaluate:rlmf:test"].model_copy(update={"outputs": ["eval/rlmf/other.jsonl"]})
        record.stages["evaluate:rlmf:test:other"] = other
    of_the_last = shutil.copy(run / "eval/rlmf/cities.jsonl", run / "eval/rlmf/other.jsonl")
    done = cli("evaluate", run, "--checkpoints", "--overwrite", "--set", "evaluate.error_rate=0.5")
    assert (done.returncode, of_the_last.exists()) == (0, False), done.stderr
    swept = {step: rows(run / f"eval/rlmf/checkpoint-{step}/cities.jsonl") for step in (4, 2)}
    best = best_of({step: list(map(Answer.model_validate, each)) for step, each in swept.items()})
    tested, for_threshold = (rows(run / f"eval/rlmf/{name}cities.jsonl") for name in ("", "validation/"))
    assert {row["checkpoint"] for row in tested + for_threshold} == {best}
    assert {row["split"] for row in swept[2] + for_threshold} == {"validation"}
    assert not {row["id"] for row in swept[2]} & {row["id"] for row in for_threshold}

    assert cli("evaluate", run, "--overwrite", "--set", "evaluate.checkpoints=false").returncode == 0
    assert not (run / "train/best").exists()


def test_checkpoints_are_evaluated_while_another_command_trains(cli, run):
    shutil.rmtree(run / "eval")
    (run / "train/checkpoint-4/whole.json").unlink()
    with RunFolder(run).updating() as record:
        record.stages["train"].state = "started"
    with RunFolder(run).locked("train"):
        done = cli("evaluate", run, "--checkpoints")
    assert done.returncode == 0, done.stderr
    assert [path.relative_to(run).as_posix() for path in run.glob("eval/**/*.jsonl")] == [
        "eval/rlmf/checkpoint-2/cities.jsonl"
    ]


def test_a_watcher_takes_the_limits_that_the_run_sized(cli, config, run):
    def samples():
        return (run / ".samples/train-checkpoint-2.jsonl").read_text()

    with RunFolder(run).updating() as record:
        record.stages["train"].state = "started"
    (run / "train/checkpoint-4/whole.json").unlink()
    assert cli("evaluate", run, "--checkpoints").returncode == 0
    with_the_runs_own = samples()
    done = cli("evaluate", config, "-o", run, "--checkpoints", "--set", "sampling.max_tokens=auto")
    assert (done.returncode, samples()) == (0, with_the_runs_own), done.stderr


def test_esma_is_not_tested_on_what_its_model_was_trained_on(cli, finished, tmp_path):
    seen = tmp_path / "seen.csv"
    seen.write_text(
        "question,answer\n" + "".join(f"{r['question']},Lima\n" for r in rows(finished / "data/train.jsonl"))
    )
    done = cli("esma", "esma-cpu", "--model", finished, "--data", seen, "-o", tmp_path / "out", "--dry-run")
    assert (done.returncode, "was trained on every labelled" in done.stderr) == (2, True), done.stderr


def test_a_watcher_ends_when_training_dies(cli, run):
    with RunFolder(run).updating() as record:
        record.stages["train"].state = "started"
    is_training = threading.Event()

    def train_until_a_checkpoint_is_scored():
        with RunFolder(run).locked("train"):
            is_training.set()
            while not (run / "eval/rlmf/checkpoint-2").exists():
                time.sleep(0.05)

    threading.Thread(target=train_until_a_checkpoint_is_scored, daemon=True).start()
    is_training.wait()
    done = cli("evaluate", run, "--watch")
    assert (done.returncode, "stopped before its end" in done.stderr) == (1, True)


def test_a_candidate_cannot_win_by_leaving_answers_unreadable():
    def answer(c, g):
        return Answer(sentences=[Sentence("Lima.", c, g)])

    candidates = {"evasive": [answer(1, 1), Answer(sentences=[])], "honest": [answer(0.9, 1), answer(0.1, 0)]}
    assert best_of(candidates) == "honest"


def test_a_candidate_cannot_win_by_collapsing():
    def answers(*pairs):
        return [Answer(sentences=[Sentence("Lima.", c, g)]) for c, g in pairs]

    assert best_of({"collapsed": answers((1, 1), (1, 1)), "faithful": answers((0.9, 1), (0.1, 0))}) == "faithful"


def test_another_server_with_the_same_model_name_is_asked_anew(audit):
    with serve(hosting(by_prompt)) as first, serve(hosting(by_prompt)) as second:
        assert [audit(first).returncode, audit(second).returncode, audit(second, "--overwrite").returncode] == [0, 2, 0]
    assert len(second.posts) == len(first.posts)


def test_a_hosted_model_evaluated_into_a_run_leaves_its_config(cli, run, questions):
    before = (run / "config.yaml").read_text()
    with serve(hosting(by_prompt)) as server:
        done = cli("evaluate", run, "--model", "big", "--base-url", f"{server.url}/v1", "--data", questions)
    assert done.returncode == 0, done.stderr
    assert ("big" in {system for system, _ in results(run)}, (run / "config.yaml").read_text()) == (True, before)


def test_a_trained_model_does_not_stand_in_for_the_untrained_baselines(cli, finished, questions, tmp_path):
    done = cli(
        "evaluate",
        "--model",
        finished,
        "--data",
        questions,
        "-o",
        tmp_path / "o",
        *settings("evaluate.baselines=numeric"),
    )
    assert (done.returncode, "is trained" in done.stderr) == (2, True)


def test_the_baselines_that_train_and_the_rewritten_answers_join_the_report(cli, run):
    done = cli("run", run, *settings("evaluate.baselines=[sft,grpo,fut]", "rewrite={}"))
    assert done.returncode == 0, done.stderr
    assert {system for system, _ in results(run)} == {"base", "sft", "fut", "grpo", "rlmf", "rewritten"}
    assert "rlmf/z" not in rows(run / "grpo/metrics.jsonl")[0]
    for system in ("fut", "rewritten"):
        row = rows(run / f"eval/{system}/cities.jsonl")[0]
        assert (row["expressed_by"], bool(row["hedge_map"])) == ("map", True)
    assert json.loads((run / "fut/model/rlmf.json").read_text())["instruction"] == HEDGE_PROMPTS["blank"]
