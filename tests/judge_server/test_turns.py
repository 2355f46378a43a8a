import json
import threading
from types import SimpleNamespace

import httpx2
import pytest

from judge_server.app import create_app
from judge_server.batching import PairQueue, QueueFullError
from judge_server.nli import Classifier
from rlmf.judge.local import DEFAULT_JUDGE
from tests.listening import caller, running, until


@pytest.fixture(scope="module")
def classifier():
    return Classifier(DEFAULT_JUDGE)


@pytest.fixture
def held():
    """A batcher of numbers, each ten tokens long, that is busy with the number 1 until it is released."""
    busy, release, turns = threading.Event(), threading.Event(), []

    def score(items):
        busy.set()
        release.wait(20)
        turns.append(items)
        return [1 / item for item in items]

    batcher = PairQueue(score, lambda _: 10, tokens_per_turn=30, most_waiting=10)
    batcher.submit([1])
    busy.wait(20)
    return SimpleNamespace(submit=batcher.submit, release=release.set, turns=turns)


def test_waiting_requests_are_scored_together_and_a_failure_takes_only_its_own(held):
    futures = [held.submit([2, 4]), held.submit([5])]
    held.release()
    assert ([future.result(20) for future in futures], held.turns) == ([[0.5, 0.25], [0.2]], [[1], [2, 4, 5]])
    assert isinstance(held.submit([0]).exception(20), ZeroDivisionError)
    assert held.submit([1]).result(20) == [1]


def test_a_small_request_waits_for_one_turn_of_a_large_one(held):
    large, small = held.submit(range(11, 19)), held.submit([2])
    held.release()
    assert (large.result(20), small.result(20)) == ([1 / number for number in range(11, 19)], [0.5])
    assert held.turns == [[1], [11, 12, 13], [2], [14, 15, 16], [17, 18]]


def test_a_request_that_is_called_off_frees_the_queue_and_is_never_scored(held):
    gone = held.submit(range(11, 20))
    with pytest.raises(QueueFullError):
        held.submit([2])
    gone.cancel()
    kept = held.submit([2])
    held.release()
    assert (kept.result(20), held.turns) == ([0.5], [[1], [2]])


def test_a_caller_fills_the_queue_only_until_it_leaves(classifier, monkeypatch):
    release, scored, score = threading.Event(), [], classifier.probabilities

    def pause(inputs):
        scored.append(len(inputs))
        release.wait(60)
        return score(inputs)

    def post(count):
        return httpx2.post(f"http://127.0.0.1:{port}/predict", json={"inputs": [["a", "b"]] * count}, timeout=60)

    body = json.dumps({"inputs": [["It is late. " * 20, "It is late."]] * 200})
    monkeypatch.setattr(classifier, "probabilities", pause)
    with running(create_app(classifier, most_waiting=200)) as port:
        with caller(port, "/predict", body):
            until(lambda: scored)
            refused = post(1)
        # By the time that it answers this, the server has seen the caller leave.
        assert post(0).status_code == 200
        release.set()
        assert post(2).status_code == 200
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert sum(scored) < 100


def test_a_broken_request_leaves_no_traceback(classifier):
    with running(create_app(classifier)) as port:
        with caller(port, "/predict", '{"inputs": [', length=500):
            pass
        with caller(port, "/predict", "{}", length="9" * 5000) as connection:
            assert connection.recv(12) == b"HTTP/1.1 400"
        for inputs in ("9" * 5000, "[" * 50_000, '["\\ud800", "b"]'):
            reply = httpx2.post(f"http://127.0.0.1:{port}/predict", content=f'{{"inputs": {inputs}}}')
            assert reply.status_code == 422
