import json
import math
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import openai
import pytest

import rlmf
from rlmf.core.records import Question
from rlmf.core.tags import tag
from rlmf.models.profile import Profile
from rlmf.serving.app import Limits, create_app
from rlmf.serving.assistant import Assistant
from rlmf.serving.listening import listen, server_for
from rlmf.serving.measured import measured
from rlmf.serving.protocol import HANDED_OVER
from rlmf.transport.endpoint import Endpoint
from tests import tiny
from tests.servers import Reply, completion, hosting, serve

TWO = tag("The capital is Lima.", "0.9") + "\n" + tag("It was founded in 1535.", "0.3")
UNSCORED = ("The dose is 9 g.", "It was probably Pizarro.", "La ciudad fue fundada por los españoles en el año 1535.")


@contextmanager
def client_of(assistant, key="secret", hand_over=False, **limits):
    with listen("127.0.0.1", 0) as listener:
        server = server_for(create_app(assistant, Limits(**limits), key, hand_over=hand_over))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield openai.OpenAI(
                base_url=f"http://127.0.0.1:{listener.getsockname()[1]}/v1", api_key="secret", max_retries=0
            )
        finally:
            server.should_exit = True
            thread.join()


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
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"
    return Reply(body.encode(), headers={"Content-Type": "text/event-stream"})


@pytest.fixture
def in_front_of(tmp_path):
    @contextmanager
    def of(write, readout="sampled", threshold=None, **options):
        Profile(instruction="Use tags.", readout=readout).save(tmp_path)
        with serve(hosting(lambda body: "Hi" if "hello" in str(body) else write(body))) as behind:
            assistant = Assistant(str(tmp_path), Endpoint(urls=[behind.url]), threshold=threshold)
            with client_of(assistant, **options) as client:
                yield client, behind

    return of


def test_sixteen_callers_at_once_each_get_what_they_would_alone(finished):
    assistant = Assistant(str(finished))

    def call(number):
        if number % 2:
            reply = ask(client, tiny.QUESTIONS[number // 2], seed=number)
            return reply.choices[0].message.content, reply.rlmf["confidence"]
        chunks = list(ask(client, tiny.QUESTIONS[number // 2], seed=number, stream=True))
        return "".join(chunk.choices[0].delta.content for chunk in chunks), chunks[-1].rlmf["confidence"]

    with client_of(assistant) as client, ThreadPoolExecutor(16) as pool:
        assert [model.id for model in client.models.list()] == ["run"]
        together = list(pool.map(call, range(16)))
        cut = ask(client, tiny.QUESTIONS[0], max_tokens=3)
        with pytest.raises(openai.BadRequestError) as refused:
            ask(client, "Far too long. " * 200)
    assert refused.value.code == "context_length_exceeded"
    alone = [list(assistant.replies(Question(question=tiny.QUESTIONS[n // 2]), seed=n))[-1] for n in range(16)]
    assert [confidence for _, confidence in together] == pytest.approx([each.confidence for each in alone], abs=0.011)
    for (text, _), each in zip(together, alone, strict=True):
        assert each.sentences[0].original.removesuffix(".") in text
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
    assert ([s["confidence"] for s in whole.rlmf["sentences"]], whole.rlmf["below_threshold"]) == ([0.9, 0.3], False)
    sent = [message["content"] for message in behind.posts[-1].body["messages"]]
    assert sent == ["By system.\n\nUse tags.", "By user.", tag("By assistant.", "1.0"), "Q?"]


def test_its_own_hedged_answers_come_back_to_the_model_in_tags(in_front_of):
    with in_front_of(lambda _: streamed(TWO), tokens=40) as (client, behind):
        first = ask(client, seed=0).choices[0].message.content
        ask(client, earlier=[{"role": "user", "content": "Q?"}, {"role": "assistant", "content": first}])
    sent = behind.posts[-1].body
    assert (sent["messages"][2]["content"], sent["max_tokens"]) == (TWO, 40)


def test_an_unknown_confidence_does_not_come_back_as_certainty(in_front_of):
    text = tag("The capital is Lima.", "0.9") + " The dose is 9 g."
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
        reply = httpx.post(f"{client.base_url}chat/completions", json=body, headers={"Authorization": f"Bearer {key}"})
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


def test_ask_prints_words_or_numbers_and_takes_the_reports_threshold(cli, run):
    summary = json.loads((run / "summary.json").read_text())
    summary["handover"] = [{"system": "sft", "threshold": 0.01}, {"system": "rlmf", "threshold": 0.99}]
    (run / "summary.json").write_text(json.dumps(summary))
    words, numbers, as_json = (
        cli("ask", run, tiny.QUESTIONS[0], "--seed", 1, *o).stdout for o in ([], ["--numbers"], ["--json"])
    )
    found = json.loads(as_json)
    assert (words, numbers) == (f"{found['hedged']}\n", f"{found['hedged']}\n{found['confidence']:.2f} Lima.\n")
    assert (found["threshold"], found["below_threshold"]) == (0.99, True)
    assert "Lima" in rlmf.hedge(found["text"]) != "Lima."
    assert (measured(str(run / "train/model")).threshold, measured(str(run / "sft/model")).threshold) == (0.99, 0.01)
    summary["handover"][1]["check_failed"] = True
    (run / "summary.json").write_text(json.dumps(summary))
    assert measured(str(run)).threshold is None
    assert "neither a run folder" in cli("ask", run / "absent", "Q?").stderr
