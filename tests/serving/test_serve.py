import json
import math
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import openai
import pytest

import rlmf
from rlmf import Scorer
from rlmf.analysis.shipped import shipped_system
from rlmf.core.tags import tag
from rlmf.hedges.map import load_map
from rlmf.hedges.reading import find_cues
from rlmf.models.profile import Profile
from rlmf.serving.app import Limits, create_app
from rlmf.serving.protocol import HANDED_OVER, ChatRequest
from tests import tiny
from tests.listening import caller, running, until
from tests.servers import Reply, completion, hosting, serve, vllm_refusal

TWO = tag("The capital is Lima.", "0.9") + "\n" + tag("It was founded in 1535.", "0.3")
UNSCORED = ("The dose is 9 g.", "It was probably Pizarro.", "La ciudad fue fundada por los españoles en el año 1535.")


@contextmanager
def client_of(scorer, key="secret", hand_over=False, **limits):
    with running(create_app(scorer, Limits(**limits), key, hand_over=hand_over)) as port:
        yield openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="secret", max_retries=0)


def ask(client, question="Q?", earlier=(), **options):
    return client.chat.completions.create(
        model="any", messages=[*earlier, {"role": "user", "content": question}], **options
    )


def streamed(text, odds=None):
    """Server-sent events as vLLM sends them, a token to each. `odds` gives some tokens their rivals."""
    events = []
    for token in re.findall(r"</?\w+>|\d|[^<\d.]+|.", text, re.DOTALL):
        top = [{"token": each, "logprob": math.log(p)} for each, p in (odds or {}).get(token, {token: 1}).items()]
        logprobs = {"content": [{"token": token, "top_logprobs": top}]}
        events.append({"choices": [{"delta": {"content": token}, "logprobs": logprobs}]})
    events += [{"choices": [{"delta": {}, "finish_reason": "stop"}]}]
    return as_events(*events)


def as_events(*events, done=True):
    body = "".join(f"data: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events) + "data: [DONE]\n\n" * done
    return Reply(body.encode(), headers={"Content-Type": "text/event-stream"})


def saying(content, finish=None, **more):
    return {"choices": [{"delta": {"content": content}, "finish_reason": finish, **more}]}


@pytest.fixture
def in_front_of(tmp_path):
    @contextmanager
    def of(write, readout="sampled", threshold=None, refuses=(), status=422, **options):
        Profile(instruction="Use tags.", readout=readout).save(tmp_path)

        def respond(body):
            if body.keys() & refuses:
                return Reply({"error": {"message": "Unknown field."}}, status)
            return "Hi" if "hello" in str(body) else write(body)

        with serve(hosting(respond)) as behind:
            scorer = Scorer(tmp_path, base_url=behind.url, threshold=threshold, judge=False)
            with client_of(scorer, **options) as client:
                yield client, behind

    return of


def test_sixteen_callers_at_once_each_get_what_they_would_alone(finished):
    scorer = Scorer(finished, system="rlmf")

    def call(number):
        if number % 2:
            reply = ask(client, tiny.QUESTIONS[number // 2], seed=number)
            return reply.choices[0].message.content, reply.rlmf["confidence"]
        chunks = list(ask(client, tiny.QUESTIONS[number // 2], seed=number, stream=True))
        return "".join(chunk.choices[0].delta.content for chunk in chunks), chunks[-1].rlmf["confidence"]

    with client_of(scorer) as client, ThreadPoolExecutor(16) as pool:
        assert [model.id for model in client.models.list()] == ["run"]
        together = list(pool.map(call, range(16)))
        cut = ask(client, tiny.QUESTIONS[0], max_tokens=3)
        with pytest.raises(openai.BadRequestError) as refused:
            ask(client, "Far too long. " * 200)
    assert refused.value.code == "context_length_exceeded"
    alone = [scorer.ask(tiny.QUESTIONS[n // 2], seed=n) for n in range(16)]
    assert [confidence for _, confidence in together] == pytest.approx([each.confidence for each in alone], abs=0.011)
    for (text, _), each in zip(together, alone, strict=True):
        assert each.sentences[0].text.removesuffix(".") in text
        assert "<" not in text
    assert (cut.choices[0].finish_reason, cut.usage.completion_tokens, cut.rlmf["confidence"]) == ("length", 3, None)


def test_it_streams_by_sentence_and_keeps_the_callers_prompt_and_history(in_front_of):
    earlier = [{"role": role, "content": f"By {role}."} for role in ("system", "user", "assistant")]
    with in_front_of(lambda _: streamed(TWO), threshold=0.5) as (client, behind):
        *chunks, usage = ask(client, earlier=earlier, seed=0, stream=True, stream_options={"include_usage": True})
        whole = ask(client, earlier=earlier, seed=0)
    first, second, end = (chunk.choices[0].delta.content for chunk in chunks)
    assert ("Lima" in first, "1535" in second, second[0], end, usage.choices) == (True, True, "\n", "", [])
    assert first + second == whole.choices[0].message.content != "The capital is Lima.\nIt was founded in 1535."
    assert ([s["confidence"] for s in whole.rlmf["sentences"]], whole.rlmf["below_threshold"]) == ([0.9, 0.3], True)
    sent = [message["content"] for message in behind.posts[-1].body["messages"]]
    assert sent == ["By system.\n\nUse tags.", "By user.", tag("By assistant.", "1.0"), "Q?"]


def test_passages_reach_the_model_from_a_request_and_from_the_command_line(in_front_of, cli, tmp_path):
    with in_front_of(lambda _: streamed(TWO)) as (client, behind):
        ask(client, earlier=[{"role": "system", "content": "Be brief."}], extra_body={"passages": ["A.", "B."]})
        flags = "--passage", "A.", "--passage", "B.", "--system-prompt", "Be brief.", "--base-url", behind.url
        assert cli("ask", tmp_path, "Q?", *flags, "--no-judge").returncode == 0
    sent = [[message["content"] for message in post.body["messages"]] for post in behind.posts]
    assert sent == [["Be brief.\n\nUse tags.", "A.\n\nB.\n\nQ?"]] * 2


def test_its_own_hedged_answers_come_back_to_the_model_in_tags(in_front_of):
    text = TWO.replace("0.9", "0.8")
    with in_front_of(lambda _: streamed(text), tokens=40) as (client, behind):
        first = ask(client, seed=0).choices[0].message.content
        ask(client, earlier=[{"role": "user", "content": "Q?"}, {"role": "assistant", "content": first}])
    sent = behind.posts[-1].body
    assert (sent["messages"][2]["content"], sent["max_tokens"]) == (text, 40)


def test_an_unknown_confidence_does_not_come_back_as_certainty(in_front_of):
    text = tag("The capital is Lima.", "0.8") + " The dose is 9 g."
    with in_front_of(lambda _: streamed(text)) as (client, behind):
        first = ask(client, seed=0).choices[0].message.content
        ask(client, earlier=[{"role": "user", "content": "Q?"}, {"role": "assistant", "content": first}])
    assert ("confidence unknown" in first, behind.posts[-1].body["messages"][2]["content"]) == (True, text)


def test_the_expected_read_out_comes_from_the_servers_log_probabilities(in_front_of):
    odds = {"0": {"0": 0.8, "1": 0.2}, "1": {"0": 0.5, "1": 0.5}, "9": {"9": 0.25, "5": 0.25, "x": 0.5}}

    def write(body):
        if body.get("continue_final_message"):
            assert body["messages"][-1]["content"].endswith("Oslo.</sentence><confidence>0.")
            return Reply(completion("8", {"8": 1}))
        return streamed(tag("Lima.", "0.9") + tag("Oslo.", "1.0"), odds)

    with in_front_of(write, readout="expected") as (client, _):
        found = [sentence["confidence"] for sentence in ask(client).rlmf["sentences"]]
    assert found == pytest.approx([0.2 + 0.8 * 0.7, 0.5 + 0.5 * 0.8])


@pytest.mark.parametrize(
    "text", [TWO, "Lima, with no tags.", *(f"{tag('Lima.', '0.9')} {claim}" for claim in UNSCORED)]
)
def test_an_answer_below_the_threshold_is_held_back_whole(in_front_of, text):
    with in_front_of(lambda _: streamed(text), threshold=0.7, hand_over=True) as (client, _):
        [chunk], whole = ask(client, stream=True), ask(client)
    assert chunk.choices[0].delta.content == whole.choices[0].message.content == HANDED_OVER
    assert (whole.rlmf["handed_over"], "Lima" in chunk.to_json() + whole.to_json()) == (True, False)


@pytest.mark.parametrize(
    ("body", "key", "status"),
    [
        ({"messages": [{"role": "user", "content": "Q?"}]}, "wrong", 401),
        ({"messages": [{"role": "user", "content": "Q" * 2000}]}, "secret", 413),
        ({"messages": [{"role": "assistant", "content": "A."}]}, "secret", 400),
        ({"messages": [{"role": "user", "content": "Q?"}], "n": 2}, "secret", 400),
        ({"messages": [{"role": "user", "content": "Q?"}], "hand_over": True}, "secret", 400),
        ([], "secret", 400),
        ({"messages": [{"role": "user", "content": "Q?"}]}, "secret", 502),
    ],
)
def test_an_error_has_openais_shape(in_front_of, body, key, status):
    with in_front_of(lambda _: Reply({}, 503), bytes=1000) as (client, behind):
        reply = httpx2.post(f"{client.base_url}chat/completions", json=body, headers={"Authorization": f"Bearer {key}"})
    assert (reply.status_code, reply.json()["error"].keys()) == (status, {"message", "type", "param", "code"})
    assert behind.url not in reply.text


def test_a_full_queue_is_refused_at_once_and_frees_itself(in_front_of):
    entered, released = threading.Event(), threading.Event()

    def write(_):
        entered.set()
        released.wait(30)
        return streamed(TWO)

    with in_front_of(write, callers=1) as (client, _), ThreadPoolExecutor(1) as pool:
        first = pool.submit(ask, client)
        entered.wait(30)
        with pytest.raises(openai.RateLimitError):
            ask(client)
        released.set()
        assert first.result().rlmf["confidence"] == ask(client).rlmf["confidence"] == pytest.approx(0.6)


@pytest.mark.parametrize(
    "empty",
    [{}, {"content": None}, {"content": " "}, {"content": []}, {"content": [{"type": "thinking", "thinking": "Hm."}]}],
)
def test_turns_with_no_text_are_left_out_and_the_rest_still_alternate(in_front_of, empty):
    first, last = ({"role": "user", "content": text} for text in ("Hi.", "Q?"))
    messages = [{"role": "system"} | empty, first, {"role": "assistant"} | empty, last, {"role": "assistant"} | empty]
    with in_front_of(lambda _: streamed(TWO)) as (client, behind):
        client.chat.completions.create(model="any", messages=[*messages, {"role": "developer", "content": "Be brief."}])
    assert [each["content"] for each in behind.posts[-1].body["messages"]] == ["Be brief.\n\nUse tags.", "Hi.\n\nQ?"]


def test_a_null_stands_for_a_field_that_is_left_out(in_front_of):
    nulls = dict.fromkeys(ChatRequest.model_fields.keys() - {"messages"})
    with in_front_of(lambda _: streamed(TWO)) as (client, _):
        whole = ask(client, extra_body=nulls)
        *_, last = ask(client, stream=True, stream_options={"include_usage": None}, stop=["", None], tools=[])
    assert whole.rlmf["confidence"] == last.rlmf["confidence"] == pytest.approx(0.6)


def test_the_model_is_found_by_its_id_and_no_other(in_front_of, tmp_path):
    with in_front_of(lambda _: streamed(TWO)) as (client, _):
        assert client.models.retrieve(tmp_path.name).id == tmp_path.name
        with pytest.raises(openai.NotFoundError) as missing:
            client.models.retrieve("some/other")
    assert missing.value.code == "model_not_found"


@pytest.mark.parametrize(
    ("stop", "left"),
    [
        ("\n", "It is Lima."),
        (["old", " Lima"], "It is"),
        (".\nIt", "It is Lima"),
        ("Lima.\nIt was old. See", "It is"),
        ("It", ""),
        ([">", "0.99", "Cusco. And"], "It is Lima.\nIt was old. See Cusco."),
    ],
)
def test_an_answer_ends_before_a_stop_in_its_words_even_across_sentences(in_front_of, stop, left):
    text = f"{tag('It is Lima.', '0.99')}\n{tag('It was old.', '0.99')} {tag('See Cusco.', '0.99')}"
    with in_front_of(lambda _: streamed(text)) as (client, _):
        chunks, whole = list(ask(client, stop=stop, stream=True)), ask(client, stop=stop).choices[0]
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == whole.message.content == left
    assert chunks[-1].choices[0].finish_reason == whole.finish_reason == "stop"


def test_a_stop_does_not_cut_the_doubt_off_a_claim(in_front_of):
    with in_front_of(lambda _: streamed(tag("The dose is 9 g, twice a day.", "0.1"))) as (client, _):
        said = [ask(client, stop=",", seed=seed).choices[0].message.content for seed in range(8)]
    assert all("9 g" in each and "twice" not in each and find_cues(each, load_map()) for each in said)


@pytest.mark.parametrize(
    "ending", [[{"error": {"message": "Down."}}, saying("", "stop")], [saying("", "error")], [saying("", "abort")], []]
)
def test_an_answer_that_fails_midway_is_not_passed_off_as_whole(in_front_of, ending):
    with in_front_of(lambda _: as_events(saying(TWO), *ending, done=bool(ending))) as (client, _):
        with pytest.raises(openai.InternalServerError):
            ask(client)
        with pytest.raises(openai.APIError, match="gives no answer"):
            list(ask(client, stream=True))


@pytest.mark.parametrize(
    ("theirs", "ours"), [("SAFETY", "content_filter"), ("max_tokens", "length"), ("eos", "stop"), (None, "stop")]
)
def test_the_reason_for_an_ending_is_passed_on_in_openais_words(in_front_of, theirs, ours):
    parts = [{"type": "thinking", "text": "Oslo?"}, {"type": "text", "text": tag("It is\u2028Lima.", "0.99")}]
    with in_front_of(lambda _: as_events(saying(parts, theirs, logprobs=-1)), readout="expected") as (client, _):
        [choice] = ask(client).choices
    assert (choice.message.content, choice.finish_reason) == ("It is\u2028Lima.", ours)


@pytest.mark.parametrize(
    ("refused", "left"),
    [
        ("top_logprobs", {"stream", "stream_options", "logprobs"}),
        ("stream_options", {"stream", "logprobs"}),
        ("stream", {"logprobs"}),
    ],
)
def test_a_field_that_the_server_refuses_is_left_out_and_no_other(in_front_of, refused, left):
    with in_front_of(lambda _: TWO, readout="expected", refuses={refused}) as (client, behind):
        assert ask(client).rlmf["confidence"] == pytest.approx(0.6)
    assert behind.posts[-1].body.keys() & {"stream", "stream_options", "logprobs"} == left


@pytest.mark.parametrize("status", [200, 403, 500])
def test_a_field_is_left_out_whatever_status_it_is_refused_with(in_front_of, status):
    with in_front_of(lambda _: TWO, readout="expected", refuses={"logprobs"}, status=status) as (client, behind):
        assert ask(client).rlmf["confidence"] == pytest.approx(0.6)
    assert behind.posts[-1].body.keys() & {"stream", "logprobs"} == {"stream"}


def test_one_failure_at_the_start_does_not_cost_the_log_probabilities(tmp_path):
    Profile(readout="expected").save(tmp_path)
    faults = [Reply({}, 500)]
    with serve(hosting(lambda body: faults.pop() if faults and "logprobs" in body else TWO)) as behind:
        Scorer(tmp_path, base_url=behind.url).ask("Q?")
    assert not faults
    assert behind.posts[-1].body.keys() >= {"logprobs", "stream_options"}


def test_the_sampled_read_out_stands_though_the_server_gives_log_probabilities(in_front_of):
    with in_front_of(lambda _: streamed(tag("Lima.", "0.9"), {"9": {"9": 0.5, "1": 0.5}})) as (client, _):
        assert ask(client).rlmf["confidence"] == 0.9


@pytest.mark.parametrize("stream", [False, True])
def test_a_caller_who_leaves_frees_its_place_while_the_server_behind_is_silent(in_front_of, stream):
    entered, released = threading.Event(), threading.Event()

    def write(body):
        if "Slow?" in str(body):
            entered.set()
            released.wait(120)
        return streamed(TWO)

    slow, quick = ({"messages": [{"role": "user", "content": text}], "stream": stream} for text in ("Slow?", "Q?"))
    with in_front_of(write, key=None, callers=1) as (client, _):
        with caller(client.base_url.port, "/v1/chat/completions", json.dumps(slow)):
            entered.wait(30)
        until(lambda: httpx2.post(f"{client.base_url}chat/completions", json=quick).status_code == 200)
        released.set()


def test_ask_takes_the_line_for_hedging_and_the_language(cli, tmp_path):
    Profile().save(tmp_path)
    flags = [], ["--hedge-below", 0.3], ["--language", "de"]
    with serve(hosting(lambda _: tag("It is Lima.", "0.4"))) as behind:
        hedged, plain, foreign = (cli("ask", tmp_path, "Q?", "--base-url", behind.url, *o).stdout for o in flags)
    assert (bool(find_cues(hedged, load_map())), "%" in hedged) == (True, False)
    assert (plain, "40%" in foreign) == ("It is Lima.\n", True)


def test_a_broken_request_leaves_no_traceback(in_front_of):
    asked, huge = '"messages": [{"role": "user", "content": "Q?"}]', "9" * 5000
    bodies = [f'{{{asked}, "{key}": {huge}}}' for key in ("seed", "n", "max_tokens", "stop")]
    with in_front_of(lambda _: streamed(TWO), key=None) as (client, _):
        with caller(client.base_url.port, "/v1/chat/completions", "{", length=500):
            pass
        for body in (*bodies, "[" * 50_000, '{"messages": [' + '{"content": [' * 5000):
            assert httpx2.post(f"{client.base_url}chat/completions", content=body).status_code == 400


def test_beyond_loopback_it_needs_a_key_or_the_waiver(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "secret")
    # There is no such port, so nothing listens even where the check lets it through.
    command = "serve", tmp_path, "--host", "0.0.0.0", "--port", 70000
    refused = cli(*command)
    assert (refused.returncode, "--no-api-key" in refused.stderr) == (2, True)
    for flags in (["--no-api-key"], ["--api-key-env", "KEY"]):
        assert "Cannot listen" in cli(*command, *flags).stderr


@pytest.mark.parametrize("flag", ["--api-key-env", "--base-key-env"])
def test_a_key_pasted_in_place_of_its_variable_is_not_printed(cli, tmp_path, flag):
    Profile().save(tmp_path)
    with serve(hosting(lambda _: "Hi")) as behind:
        done = cli("serve", tmp_path, "--port", 0, "--base-url", behind.url, flag, "sk-Pasted42")
    assert (done.returncode, "Pasted42" in done.stdout + done.stderr) == (2, False)


def test_ask_prints_no_terminal_escape(cli, tmp_path):
    Profile().save(tmp_path)
    text = tag("It is \x1b[2JLima\x9b31m.", "0.99")
    with serve(hosting(lambda _: text)) as behind:
        words, as_json = (
            cli("ask", tmp_path, "Q?", "--base-url", behind.url, o).stdout for o in ("--numbers", "--json")
        )
    assert (words.count("Lima"), {"\x1b", "\x9b"} & set(words + as_json)) == (2, set())
    assert json.loads(as_json)["text"] == text


def test_ask_prints_words_or_numbers_and_takes_the_reports_threshold(cli, run):
    summary = json.loads((run / "summary.json").read_text())
    summary["ship"] = {"system": "rlmf", "readout": "expected", "verdict": "ship"}
    summary["handover"] = [{"system": "sft", "threshold": 0.01}, {"system": "rlmf", "threshold": 0.99}]
    (run / "summary.json").write_text(json.dumps(summary))
    words, numbers, as_json = (
        cli("ask", run, tiny.QUESTIONS[0], "--seed", 1, *o).stdout for o in ([], ["--numbers"], ["--json"])
    )
    found = json.loads(as_json)
    assert (words, numbers) == (f"{found['hedged']}\n", f"{found['hedged']}\n{found['confidence']:.2f} Lima.\n")
    other = json.loads(cli("ask", run, tiny.QUESTIONS[0], "--json", "--system", "sft", "--readout", "expected").stdout)
    assert (other["threshold"], other["below_threshold"]) == (0.01, False)
    assert (found["threshold"], found["below_threshold"]) == (0.99, True)
    assert "Lima" in rlmf.hedge(found["text"]) != "Lima."
    assert [shipped_system(run / stage / "model").summary.threshold for stage in ("train", "sft")] == [0.99, 0.01]
    summary["handover"][1]["check_failed"] = True
    (run / "summary.json").write_text(json.dumps(summary))
    assert shipped_system(run).summary.threshold is None
    assert "neither a run folder" in cli("ask", run / "absent", "Q?").stderr


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("limit", "reason"),
    [(513, "max_tokens=513 cannot be greater than max_model_len"), (511, "you requested 511 output tokens")],
)
def test_a_limit_past_the_window_is_refused_with_vllms_reason_and_not_its_address(in_front_of, stream, limit, reason):
    def write(body):
        return vllm_refusal(body, window=512) or streamed(TWO)

    with in_front_of(write) as (client, _):
        with pytest.raises(openai.BadRequestError, match=reason) as refused:
            ask(client, max_tokens=limit, stream=stream)
        assert ask(client, max_tokens=400).rlmf["confidence"] == pytest.approx(0.6)
    assert (refused.value.code, "127.0.0.1" in refused.value.message) == ("context_length_exceeded", False)
