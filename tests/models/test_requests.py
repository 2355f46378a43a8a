"""Which fields a hosted model is sent, and how many samples one request gives."""

import pytest

from rlmf.core.records import Question
from rlmf.judge.client import Judge
from rlmf.judge.settings import JudgeSettings
from rlmf.models.model import Model
from rlmf.models.profile import Profile, Sampling
from rlmf.transport.endpoint import SAMPLING_FIELDS, Endpoint
from tests.providers import billing, by_luck, ignoring, like_claude, like_ollama
from tests.servers import Reply, like_openai, serve

QUESTIONS = [Question(question=f"Where is town {number}?") for number in range(3)]


def model_at(server, journal=None, omits=SAMPLING_FIELDS, **sampling):
    endpoint = Endpoint(urls=[f"{server.url}/v1"], omits=omits)
    return Model("big", Profile(sampling=Sampling(**sampling)), endpoint=endpoint, journal=journal)


def drawn(model, count=11, questions=QUESTIONS):
    return [[each.text for each in group] for group in model.sample(questions, count, seed=0, answers=1)]


def asked(server):
    return [post.body.get("n", 1) for post in server.posts if "town" in str(post.body)]


def fields_sent(server):
    return {field for post in server.posts for field in SAMPLING_FIELDS if field in post.body}


def at_most(most, respond):
    return lambda request: Reply({}, 400) if (request.body or {}).get("n", 1) > most else respond(request)


@pytest.mark.parametrize("own", [{}, {"temperature": 0.6}, {"top_p": 0.9}])
def test_claude_gets_only_the_field_that_was_set_in_trials_answers_and_streams(own):
    with serve(like_claude(billing())) as server:
        model = model_at(server, **own)
        assert list(model.stream(QUESTIONS[0], seed=0))[-1].text
        assert len(server.posts) == 1
        assert all(drawn(model, 2)[0])
    assert fields_sent(server) == own.keys()
    assert own.items() <= server.posts[-1].body.items()


def test_a_model_that_rates_or_rewrites_gets_no_field_at_its_default():
    with serve(billing()) as server:
        model = Model("big", endpoint=Endpoint(urls=[f"{server.url}/v1"]))
        assert model.short_replies([[{"role": "user", "content": "Rate it."}]], [10], 1, "Rating")[0]
    assert fields_sent(server) == {"temperature"}


def test_what_ollama_ignores_is_told_and_its_limit_holds(caplog):
    with serve(like_ollama(billing(lambda _: "word " * 50))) as server:
        [[cut]] = model_at(server, top_k=20, min_p=0.1, top_p=0.9, max_tokens=3).sample(
            QUESTIONS[:1], 1, 0, more_room=False
        )
    assert (cut.text, cut.truncated) == ("word word word", True)
    assert [f"not take {field}" in caplog.text for field in ("top_k", "min_p", "top_p")] == [True, True, False]


@pytest.mark.parametrize("can_stop_thinking", [True, False])
def test_a_judge_that_thinks_on_ollama_is_given_a_limit_that_holds(can_stop_thinking):
    def write(body):
        return "Yes" if can_stop_thinking and "reasoning_effort" in body else f"<think>{'hm ' * 40}</think>Yes"

    with serve(like_ollama(billing(write))) as server:
        Judge(JudgeSettings(urls=[f"{server.url}/v1"]))
    assert server.posts[-1].body["max_tokens"] == (16 if can_stop_thinking else 2048)


@pytest.mark.parametrize(
    ("manner", "requests"),
    [
        (lambda respond: respond, [11] * 3),
        (lambda respond: at_most(8, respond), [3] * 3 + [8] * 3 + [11]),
        (lambda respond: ignoring({"n"}, respond), [1] * 32 + [11]),
        (like_openai, [1] * 33 + [11]),
    ],
)
def test_the_same_samples_come_from_as_few_requests_as_the_server_allows(manner, requests):
    with serve(manner(billing())) as server, serve(at_most(1, billing())) as singly:
        samples = drawn(model_at(server))
        assert samples == drawn(model_at(singly))
    assert (sorted(asked(server)), len({text for group in samples for text in group})) == (requests, 33)


def test_only_what_is_missing_is_asked_for_and_repeats_no_sample(tmp_path):
    with serve(billing()) as server:
        first = drawn(model_at(server, tmp_path / "j"), 4, QUESTIONS[:1])
        more = drawn(model_at(server, tmp_path / "j"), 7, QUESTIONS[:2])
    assert (sorted(asked(server)), more[0][:4], len({*more[0]})) == ([3, 4, 7], first[0], 7)


def test_a_choice_that_failed_is_asked_for_alone_and_a_refused_prompt_is_not_held_against_n():
    def respond(request):
        if "town 0" in str(request.body):
            return Reply({"error": "flagged"}, 400)
        reply = billing()(request)
        if "town 1" in str(request.body) and "n" in request.body:
            reply["choices"][2] |= {"message": {"content": "Cit"}, "finish_reason": "error"}
        return reply

    with serve(respond) as server, serve(billing()) as sound:
        assert drawn(model_at(server), 4) == [[""] * 4, *drawn(model_at(sound), 4)[1:]]
    assert sorted(asked(server)) == [1] * 5 + [4] * 3


def test_a_gateway_that_copies_one_completion_is_asked_singly_and_a_sure_model_is_not():
    def copying(request):
        reply = ignoring({"n"}, billing())(request)
        return reply | {"choices": reply["choices"] * request.body.get("n", 1)} if request.body else reply

    with (
        serve(copying) as server,
        serve(billing(lambda body: "Lima." if "town" in str(body) else by_luck(body))) as sure,
    ):
        assert [len({*group}) for group in drawn(model_at(server), 4)] == [4] * 3
        assert drawn(model_at(sure), 4) == [["Lima."] * 4] * 3
    assert asked(sure) == [4] * 3


def test_a_sample_that_was_left_to_the_servers_temperature_does_not_serve_once_one_is_set(tmp_path):
    with serve(billing()) as server:
        for omits in (SAMPLING_FIELDS, SAMPLING_FIELDS, ["top_p"], SAMPLING_FIELDS):
            drawn(model_at(server, tmp_path / "j", omits), 2, QUESTIONS[:1])
    assert [post.body.get("temperature") for post in server.posts if "town" in str(post.body)] == [None, 1]
