import json
import re
import threading

import pytest

from rlmf.core.records import Answer
from rlmf.core.tags import tag
from rlmf.rewriting.prompts import Edit, read_reply
from rlmf.rewriting.record import rewriting_of
from rlmf.rewriting.rewrite import rewrite
from rlmf.rewriting.settings import RewriteSettings
from tests.servers import Reply, completion, serve

CODE = "```\nx = 1\n```"
TEXT = f"{tag('1. It opened in 1932.', '0.7')}\n{tag('2. It is in Lima.', '0.2')}\n\n{tag(CODE, '0.5')}"
ANSWERS = [Answer(text=TEXT)]
MODES = ("all", "iter", "easy")


def offers(request):
    prompt = request.body["messages"][-1]["content"]
    return [pair[::-1] for pair in re.findall("<sentence>(.*?)</sentence>.*?<hedges>(.*?)</hedges>", prompt, re.DOTALL)]


def obedient(request, spoil=lambda text: text):
    """Ends each sentence with the first phrase that can end one."""
    if not request.body:
        return {"data": [{"id": "big"}]}
    lines = []
    for hedges, sentence in offers(request):
        tail = next((hedge[1:] for hedge in hedges.split(" | ") if hedge.startswith("…")), "")
        bare = re.search("[Ii]t (opened in 1932|is in Lima)", sentence)
        lines.append(spoil(f"It {bare[1]}{tail}." if bare else sentence))
    numbered = [f"[{number}] {line}" for number, line in enumerate(lines, start=1)]
    return completion("\n".join(numbered if len(lines) > 1 else lines) or "Hello")


def like_openai(request):
    body = request.body or {}
    unknown = body.keys() & {"max_tokens", "top_k", "min_p", "chat_template_kwargs", "stop", "n"}
    if request.headers.get("Authorization") != "Bearer secret":
        return Reply({"error": {"message": "Incorrect API key"}}, 401)
    if unknown or ("temperature" in body and body.get("reasoning_effort") != "none"):
        return Reply({"error": {"message": "Unsupported parameter"}}, 400)
    return obedient(request)


def like_gemini(request):
    body = request.body
    if not body:
        return {"data": [{"id": "models/big"}]}
    if body.keys() & {"top_k", "min_p", "chat_template_kwargs", "logprobs", "reasoning_effort"}:
        return Reply([{"error": {"message": "Unknown name"}}], 400)
    thinks_it_all_away = body.get("max_tokens", body.get("max_completion_tokens")) < 1000
    return completion(None) if thinks_it_all_away else obedient(request)


def rewritten(respond, answers=ANSWERS, journal=None, **settings):
    with serve(respond) as server:
        results = rewrite(answers, RewriteSettings(model="big", endpoint=f"{server.url}/v1", **settings), 0, journal)
    return results[0], [request for request in server.posts if offers(request)]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("respond", [like_openai, like_gemini])
def test_every_mode_works_with_a_hosted_model_and_keeps_layout_and_code(cli, tmp_path, monkeypatch, respond, mode):
    monkeypatch.setenv("KEY", "secret")
    (tmp_path / "in.txt").write_text(TEXT)
    with serve(respond) as server:
        hosted = ["--model", "big", "--base-url", f"{server.url}/v1", "--api-key-env", "KEY", "--mode", mode]
        done = cli("rewrite", tmp_path / "in.txt", "-o", tmp_path / "out.jsonl", *hosted)
    row = json.loads((tmp_path / "out.jsonl").read_text())
    assert re.fullmatch(
        rf"1\. It opened in 1932, .+\.\n2\. It is in Lima, .+\.\n\n{CODE}\n\(confidence 50%\)", row["hedged"]
    )
    assert [sentence["by"] for sentence in row["rewriting"]["sentences"]] == ["model", "model", "template"]
    assert "Of 2 sent to the model, 2 passed" in done.stdout


@pytest.mark.parametrize(("mode", "sizes"), [("all", [2]), ("easy", [1, 1]), ("iter", [1, 1, 2])])
def test_a_mode_decides_how_many_sentences_a_request_holds(mode, sizes):
    assert [len(offers(request)) for request in rewritten(obedient, mode=mode)[1]] == sizes


@pytest.mark.parametrize("mode", MODES)
def test_a_rewriter_that_changes_a_date_is_caught_retried_and_replaced_by_the_template(mode):
    answer, _ = rewritten(lambda request: obedient(request, lambda text: text.replace("1932", "1923")), mode=mode)
    first, second, _ = rewriting_of(answer).sentences
    assert "1923" not in answer.hedged
    assert first.text == rewriting_of(rewrite(ANSWERS, RewriteSettings(), 0, None)[0]).sentences[0].text
    assert (first.by, first.faults[:3], second.by) == ("fallback", ("numbers",) * 3, "model")


def test_a_retry_is_told_its_fault_and_can_pass():
    def learns(request):
        return obedient(
            request, lambda text: text if "Keep every name" in str(request.body) else text.replace("Lima", "Oslo")
        )

    answer, requests = rewritten(learns)
    assert [(each.by, each.faults) for each in rewriting_of(answer).sentences[:2]] == [
        ("model", ()),
        ("model", ("names",)),
    ]
    assert [len(offers(request)) for request in requests] == [2, 1]


def test_a_polish_that_fails_leaves_the_draft_that_passed():
    def spoils(request):
        return completion("[1] Oslo.\n[2] Oslo.") if "Polish" in str(request.body) else obedient(request)

    assert rewritten(spoils, mode="iter")[0].hedged == rewritten(obedient, mode="easy")[0].hedged


def test_a_template_that_the_polish_echoes_is_not_counted_as_the_models():
    def echoes(request):
        if "Polish" not in str(request.body):
            return obedient(request, lambda text: "Oslo.")
        return completion("\n".join(f"[{n}] {text}" for n, (_, text) in enumerate(offers(request), start=1)))

    answer, _ = rewritten(echoes, mode="iter", retries=0)
    assert [(each.by, len(each.faults)) for each in rewriting_of(answer).sentences[:2]] == [("fallback", 1)] * 2


def test_the_style_and_only_so_many_hedges_are_sent():
    _, requests = rewritten(obedient, style="like a ship's log", hedges_per_bin=2)
    assert "like a ship's log" in requests[0].body["messages"][0]["content"]
    assert [len(hedges.split(" | ")) for hedges, _ in offers(requests[0])] == [2, 2]


def test_an_old_hedge_is_replaced_and_an_unreadable_confidence_is_not_sent():
    text = tag("Maybe it is in Lima.", "0.8") + tag("It opened in 1932.", "?")
    answer, [request] = rewritten(obedient, [Answer(text=text)])
    assert re.fullmatch(r"It is in Lima, .+\. It opened in 1932 \(confidence unknown\)\.", answer.hedged)
    assert len(offers(request)) == 1


def test_requests_run_side_by_side():
    together = threading.Barrier(4, timeout=20)

    def waits(request):
        if request.body and offers(request):
            together.wait()
        return obedient(request)

    rewritten(waits, [Answer(text=tag("It is in Lima.", f"0.{digit}")) for digit in "1357"], retries=0)
    assert not together.broken


def test_a_command_that_was_stopped_resumes_without_paying_twice(cli, tmp_path):
    (tmp_path / "in.txt").write_text("\n".join(tag("It is in Lima.", f"0.{digit}") for digit in "13578"))
    paid, credit = [], 3

    def metered(request):
        if request.body and offers(request):
            if len(paid) == credit:
                return Reply({"error": {"code": "insufficient_quota", "message": "No credit"}}, 429)
            paid.append(offers(request)[0])
        return obedient(request)

    with serve(metered) as server:
        command = ["rewrite", tmp_path / "in.txt", "--per-line", "-o", tmp_path / "out.jsonl", "--concurrency", 1]
        command += ["--model", "big", "--base-url", f"{server.url}/v1"]
        assert cli(*command).returncode != 0
        assert not (tmp_path / "out.jsonl").exists()
        credit = 99
        assert cli(*command).returncode == 0
    assert len(paid) == len(set(paid)) == 5


@pytest.mark.parametrize("mode", MODES)
def test_what_a_local_model_gets_wrong_falls_back_to_the_template(tiny_model, mode):
    [answer] = rewrite(ANSWERS, RewriteSettings(model=tiny_model, mode=mode, retries=0, hedges_per_bin=1), 0, None)
    assert answer.hedged == rewrite(ANSWERS, RewriteSettings(), 0, None)[0].hedged
    assert all(each.by == "fallback" and each.faults for each in rewriting_of(answer).sentences[:2])


@pytest.mark.parametrize("reply", ["1. FC Köln won, I think.", "[1] 1. FC Köln won, I think."])
def test_a_number_that_begins_the_sentence_is_not_taken_for_its_label(reply):
    assert read_reply(reply, [Edit("1. FC Köln won.", 0.7, [], "")]) == ["1. FC Köln won, I think."]


@pytest.mark.parametrize(
    ("original", "reply", "read"),
    [
        ("It is Lima.", "perhaps it is Lima.", "Perhaps it is Lima."),
        ("The iPhone won.", "iPhone won, I think.", "iPhone won, I think."),
        ("pip installs it.", "pip installs it, I think.", "pip installs it, I think."),
    ],
)
def test_a_hedge_that_opens_a_sentence_gets_its_capital(original, reply, read):
    assert read_reply(reply, [Edit(original, 0.5, [], "")]) == [read]


@pytest.mark.parametrize("mode", MODES)
def test_every_request_follows_a_worked_example_of_its_reply(mode):
    for request in rewritten(obedient, mode=mode)[1]:
        shown = request.body["messages"][-2]
        assert (shown["role"], shown["content"].startswith("[1] ")) == ("assistant", len(offers(request)) > 1)
