import gzip
import json
import multiprocessing
import signal
import subprocess
import sys
import threading
import time

import pytest

from rlmf.support.errors import UserError
from rlmf.transport import exchange
from rlmf.transport.chat_reply import Token, read_chat
from rlmf.transport.client import Client
from rlmf.transport.endpoint import Endpoint
from rlmf.transport.faults import OutageError
from tests.servers import Reply, serve

EVENTS = {"Content-Type": "text/event-stream"}


def client_of(server, **settings):
    return Client(Endpoint(urls=[server.url], **settings))


def chunk(text, finish=None):
    value = {"choices": [{"delta": {"content": text}, "finish_reason": finish}]}
    return f"data: {json.dumps(value, ensure_ascii=False)}"


def streamed(text):
    with serve(lambda _: Reply(text.encode(), headers=EVENTS)) as server:
        return "".join(read_chat(each).text for each in client_of(server).stream("/", {}))


def endless(piece, left=None):
    try:
        while True:
            yield piece
            time.sleep(0.02)
    finally:
        if left:
            left.set()


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ({"content": "Oslo", "reasoning_content": "Bergen?"}, "Oslo"),
        ({"content": [{"type": "reasoning", "text": "Bergen?"}, {"type": "text", "text": "Os"}, "lo"]}, "Oslo"),
        ({"content": [{"text": "Bergen?", "thought": True}, {"text": "Oslo"}, None]}, "Oslo"),
        ({"content": None, "refusal": "No."}, "No."),
        ({"content": 7}, ""),
        ("Oslo", ""),
    ],
)
def test_only_the_answer_is_taken_for_the_text(message, text):
    assert read_chat({"choices": [{"message": message}]}).text == text


@pytest.mark.parametrize(
    ("reason", "finish"), [("eos", "stop"), ("MAX_TOKENS", "length"), ("SAFETY", "filter"), ("", None), (3, None)]
)
def test_a_finish_reason_is_known_under_other_names(reason, finish):
    assert read_chat({"choices": [{"finish_reason": reason}]}).finish == finish


@pytest.mark.parametrize(
    ("logprobs", "tokens"),
    [
        ({"content": [{"token": "a", "top_logprobs": [{"token": "b", "logprob": -1}, {"token": "c"}]}]}, [("b", -1)]),
        ({"tokens": ["a"], "top_logprobs": [{"b": -1, "c": float("nan"), "d": -(10**400)}]}, [("b", -1)]),
        ({"tokens": ["a"], "top_logprobs": None}, []),
        (-0.5, None),
        ({"content": [None, 3]}, None),
    ],
)
def test_log_probabilities_are_read_in_any_shape_or_not_at_all(logprobs, tokens):
    assert read_chat({"choices": [{"logprobs": logprobs}]}).tokens == (
        [] if tokens is None else [Token("a", None, tokens)]
    )


@pytest.mark.parametrize(
    "between", ["\n\n", "\r\n\r\n", "\r\r", "\n", "\n\n: wait\n\ndata:\n\nevent: ping\ndata: x\n\n"]
)
def test_only_real_line_ends_split_a_stream(between):
    assert streamed("\ufeff" + between.join([chunk("a\u2029\x85"), chunk("b\u2028", "stop")])) == "a\u2029\x85b\u2028"


@pytest.mark.parametrize(
    "ending",
    [
        "",
        'data: {"choi',
        'data: {"error": "full"}\n\ndata: [DONE]\n\n',
        "event: error\ndata: full\n\ndata: [DONE]\n\n",
        chunk("", "abort") + "\n\ndata: [DONE]\n\n",
    ],
)
def test_a_stream_that_breaks_off_or_fails_is_not_passed_off_as_whole(ending):
    with pytest.raises(OutageError):
        streamed(chunk("It is") + "\n\n" + ending)


@pytest.mark.parametrize("is_closed", [True, False])
def test_leaving_a_stream_ends_its_request(is_closed):
    left, called_off = threading.Event(), threading.Event()

    def pieces():
        yield f"{chunk('a')}\n\n".encode()
        yield from endless(b": wait\n", left)

    with serve(lambda _: Reply(pieces(), headers=EVENTS)) as server:
        stream = client_of(server).stream("/", {}, called_off)
        next(stream)
        if is_closed:
            stream.close()
        else:
            threading.Timer(0.05, called_off.set).start()
            assert list(stream) == []
        assert left.wait(20)


def test_a_reply_that_trickles_times_out_streamed_or_not():
    with serve(lambda request: Reply(endless(b": wait\n"), headers=request.body)) as server:
        client = client_of(server, timeout=0.2, outage_seconds=0.1)
        with pytest.raises(OutageError, match=r"whole within 0\.2 s"):
            client.post("/", {})
        with pytest.raises(OutageError, match=r"whole within 0\.2 s"):
            list(client.stream("/", EVENTS))


def test_the_size_of_a_reply_is_capped_after_decompression(monkeypatch):
    monkeypatch.setattr(exchange, "MOST_STREAMED_MEGABYTES", 1)
    packed = gzip.compress(b" " * (exchange.MOST_MEGABYTES + 1) * 2**20 + b"1")
    with serve(lambda request: Reply(packed, headers=request.body | {"Content-Encoding": "gzip"})) as server:
        client = client_of(server, outage_seconds=0.01)
        with pytest.raises(OutageError, match="over 16 MB"):
            client.post("/", {})
        with pytest.raises(OutageError, match="over 1 MB"):
            list(client.stream("/", EVENTS))


def test_a_huge_integer_spoils_only_its_own_field():
    body = b'{"choices": [{"message": {"content": "Oslo"}}], "usage": {"total_tokens": %s}}' % (b"9" * 5000)
    with serve(lambda _: Reply(body)) as server:
        reply = read_chat(client_of(server).post("/", {}))
    assert (reply.text, reply.total_tokens) == ("Oslo", None)


def test_json_nested_without_end_is_no_usable_reply():
    with serve(lambda _: Reply(b"[" * 100_000)) as server, pytest.raises(OutageError, match="no usable reply"):
        client_of(server, outage_seconds=0.01).post("/", {})


def test_the_first_failure_ends_the_requests_in_flight():
    arrived, left = threading.Event(), threading.Event()

    def pieces():
        arrived.set()
        yield from endless(b" ", left)

    def respond(request):
        return Reply({}, 401) if request.body == [0] and arrived.wait(20) else Reply(pieces())

    with serve(respond) as server:
        client = client_of(server, concurrency=2)
        with pytest.raises(UserError, match="401"):
            client.for_each(range(9), lambda number: client.post("/", [number]))
        assert left.wait(20)
    assert len(server.requests) == 2


def test_a_client_works_on_in_a_forked_process():
    with serve(lambda _: "fine") as server:
        client = client_of(server)
        client.post("/", [0])
        child = multiprocessing.get_context("fork").Process(
            target=client.for_each, args=([1, 2], lambda number: client.post("/", [number])), daemon=True
        )
        child.start()
        child.join(30)
        client.post("/", [3])
    assert (child.exitcode, sorted(request.body for request in server.requests)) == (0, [[0], [1], [2], [3]])


def test_ctrl_c_does_not_wait_for_requests_in_flight():
    program = (
        "import signal, sys; from rlmf.transport.client import Client, Endpoint; "
        "signal.signal(signal.SIGINT, signal.default_int_handler); client = Client(Endpoint(urls=sys.argv[1])); "
        "client.for_each(range(99), lambda number: client.post('/', [number]))"
    )
    arrived = threading.Event()
    with (
        serve(lambda _: arrived.set() or Reply(endless(b" "))) as server,
        subprocess.Popen([sys.executable, "-c", program, server.url], stderr=subprocess.PIPE, text=True) as process,
    ):
        try:
            assert arrived.wait(60)
            process.send_signal(signal.SIGINT)
            said = process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert (said.count("Traceback"), said.splitlines()[-1]) == (1, "KeyboardInterrupt")
