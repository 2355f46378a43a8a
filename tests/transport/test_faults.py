import threading
import time
from email.utils import formatdate

import pytest

from rlmf.support.errors import UserError
from rlmf.transport import client as transport
from rlmf.transport.client import Client
from rlmf.transport.endpoint import Endpoint
from rlmf.transport.faults import OutageError
from tests.servers import HANG_UP, Reply, failing, serve, unused_port


def fine(request):
    return "fine"


def client_of(*urls, **settings):
    return Client(Endpoint(urls=urls, **settings))


@pytest.mark.parametrize(
    "fault",
    [*(Reply({}, s) for s in (408, 409, 429, 500, 503)), HANG_UP, Reply(b'{"cut": '), Reply({"error": "overloaded"})],
)
def test_a_passing_fault_is_retried(fault):
    with serve(failing(fine, [fault, fault])) as server:
        assert client_of(server.url).post("/", [1]) == "fine"
    assert len(server.requests) == 3


def test_a_time_out_is_retried():
    answered = threading.Event()

    def silent_at_first(request):
        return answered.wait(30) if len(server.requests) == 1 else "fine"

    with serve(silent_at_first) as server:
        assert client_of(server.url, timeout=0.3).post("/", [1]) == "fine"
        answered.set()


@pytest.mark.parametrize(
    "fault",
    [
        lambda: Reply({}, 429, {"Retry-After": "1"}),
        lambda: Reply({}, 429, {"retry-after-ms": "1000"}),
        lambda: Reply({}, 503, {"Retry-After": formatdate(time.time() + 2.2, usegmt=True)}),
        lambda: Reply([{"error": {"details": [{"retryDelay": "1s"}]}}], 429),
    ],
)
def test_no_retry_comes_sooner_than_the_server_asks(fault):
    started = time.monotonic()
    with serve(failing(fine, [fault()])) as server:
        client_of(server.url).post("/", [1])
    assert time.monotonic() - started >= 1


def test_a_wait_longer_than_the_outage_limit_is_not_sat_out():
    with serve(lambda _: Reply({}, 429, {"Retry-After": "3600"})) as server, pytest.raises(OutageError, match="3600 s"):
        client_of(server.url).post("/", [1])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (Reply({"error": "Unauthorized: sk-secret"}, 401), "Check the API key"),
        (Reply({"error": {"message": "no such model"}}, 404), "the model's name"),
        (Reply({"error": {"code": "insufficient_quota"}}, 429), "quota is spent"),
    ],
)
def test_what_will_not_clear_fails_at_once_and_never_shows_the_key(fault, message, monkeypatch):
    monkeypatch.setenv("KEY", "sk-secret")
    with serve(lambda _: fault) as server, pytest.raises(UserError, match=message) as raised:
        client_of(server.url, api_key_env="KEY").post("/", [1])
    assert [request.headers["Authorization"] for request in server.requests] == ["Bearer sk-secret"]
    assert "sk-secret" not in str(raised.value)


def test_an_outage_ends_at_its_limit():
    with serve(lambda _: Reply({}, 502)) as server, pytest.raises(OutageError, match=r"Gave up after 0\.5 s"):
        client_of(server.url, outage_seconds=0.5).post("/", [1])


def test_a_url_that_never_answers_is_given_up_at_first_contact(monkeypatch):
    monkeypatch.setattr(transport, "FIRST_CONTACT_SECONDS", 0.5)
    over = threading.Event()
    with serve(lambda _: over.wait(30)) as server:
        with pytest.raises(OutageError, match=r"Gave up after 0\.5 s"):
            client_of(server.url).greet("/info", str)
        over.set()


def test_an_endpoint_that_has_answered_gets_the_outage_limit_and_may_have_a_replica_down(monkeypatch):
    monkeypatch.setattr(transport, "FIRST_CONTACT_SECONDS", 0.1)
    back_at = time.monotonic() + 1
    with (
        serve(lambda _: Reply({}, 503)) as down,
        serve(lambda _: "fine" if time.monotonic() > back_at else HANG_UP) as up,
    ):
        assert client_of(down.url, up.url, has_answered=True).greet("/info", str) == ["fine"] * 2


def test_a_server_that_restarts_is_waited_for():
    port, replies = unused_port(), []
    asking = threading.Thread(target=lambda: replies.append(client_of(f"http://127.0.0.1:{port}").post("/", [1])))
    asking.start()
    time.sleep(0.5)
    with serve(fine, port):
        asking.join()
    assert replies == ["fine"]


def test_a_server_that_comes_back_with_another_model_is_refused():
    names = ["old", "new"]
    with serve(failing(lambda request: "fine" if request.body else names.pop(0), [HANG_UP])) as server:
        client = client_of(server.url)
        client.greet("/info", str)
        with pytest.raises(UserError, match="came back serving new"):
            client.post("/", [1])


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "600"}])
def test_a_failed_replica_is_passed_over(headers):
    with serve(lambda _: Reply({}, 503, headers)) as broken, serve(fine) as well:
        client = client_of(broken.url, well.url)
        assert [client.post("/", [1], lane) for lane in range(6)] == ["fine"] * 6
    assert len(broken.requests) == 1


def test_requests_go_side_by_side_over_every_replica():
    all_in = threading.Barrier(4, timeout=20)
    with serve(lambda _: all_in.wait()) as first, serve(lambda _: all_in.wait()) as second:
        client = client_of(first.url, second.url, concurrency=2, outage_seconds=1)
        client.for_each(range(4), lambda lane: client.post("/", [lane], lane))
    assert [sorted(request.body for request in each.requests) for each in (first, second)] == [[[0], [2]], [[1], [3]]]
