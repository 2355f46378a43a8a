import pytest

from rlmf.models.engine import Completion, Draw
from rlmf.models.engines.hosted import HostedEngine
from rlmf.models.profile import Sampling
from rlmf.support.errors import RLMFError, UserError
from rlmf.transport.client import Client
from rlmf.transport.endpoint import Endpoint
from tests.servers import HANG_UP, Reply, completion, hosting, serve

LIMA, SAMPLING = Completion("Lima."), Sampling(temperature=0.6, top_p=0.9, top_k=7, min_p=0.1)


def engine_at(server, model="big", **settings):
    return HostedEngine(Client(Endpoint(urls=[f"{server.url}/v1"], model=model, **settings)))


def drawn(engine, *questions, sampling=SAMPLING):
    told, made = {"role": "system", "content": "Use tags."}, {}
    engine.complete([Draw([told, {"role": "user", "content": q}], q) for q in questions], sampling, made.__setitem__)
    return [made[number] for number in range(len(questions))]


def ending(reason, text="It is Cu"):
    return Reply({"choices": [{"message": {"content": text}, "finish_reason": reason}]})


def with_a_bad_prompt(faults):
    return hosting(lambda body: faults.pop() if faults and body["messages"][-1]["content"] == "Bad?" else "Lima.")


PASSING = [ending("error"), ending("stop", ""), Reply({"choices": []}), Reply([1]), Reply({"object": "error"}), HANG_UP]
REFUSALS = [Reply({"error": "flagged"}, status) for status in (400, 403, 451)] + [ending("content_filter")]


@pytest.mark.parametrize("fault", PASSING)
def test_a_reply_that_is_no_answer_is_asked_for_again(fault):
    with serve(with_a_bad_prompt([fault])) as server:
        assert drawn(engine_at(server), "Bad?") == [LIMA]


@pytest.mark.parametrize("fault", [*REFUSALS, ending("error"), ending("stop", ""), Reply({}, 500)])
def test_a_prompt_that_is_refused_or_keeps_failing_is_a_failure_and_spoils_no_other(fault):
    with serve(with_a_bad_prompt([fault] * 99)) as server:
        bad, good = drawn(engine_at(server), "Bad?", "Good?")
    assert (bad.text, bad.truncated, bool(bad.failure), good) == ("", False, True, LIMA)


@pytest.mark.parametrize("fault", [*REFUSALS, ending("stop", ""), Reply({}, 500)])
def test_a_server_that_comes_to_fail_everything_ends_the_run(fault):
    replies = ["Hello."]
    with serve(hosting(lambda _: replies.pop() if replies else fault)) as server:
        engine = engine_at(server, outage_seconds=0.2)
        with pytest.raises(RLMFError):
            drawn(engine, "Good?")


def test_a_rate_limit_is_waited_out_and_is_not_held_against_the_prompt():
    with serve(with_a_bad_prompt([Reply({}, 429)] * 2 + [Reply({}, 500)] * 2)) as server:
        assert drawn(engine_at(server), "Bad?") == [LIMA]
    assert str(server.posts[1:]).count("Say hello") == 0


def test_a_prompt_too_large_ever_to_pass_a_rate_limit_is_a_failure():
    with serve(with_a_bad_prompt([Reply({}, 429)] * 99)) as server:
        assert drawn(engine_at(server, outage_seconds=0.2), "Bad?")[0].failure


def test_a_limit_that_the_server_refuses_is_a_failure_of_that_draw():
    with serve(hosting(lambda body: Reply({}, 400) if body["max_tokens"] > 500 else "Lima.")) as server:
        assert drawn(engine_at(server), "Good?", sampling=Sampling(max_tokens=1000))[0].failure


@pytest.mark.parametrize("reason", ["length", "stop"])
def test_thinking_that_was_cut_off_is_no_part_of_the_answer(reason):
    with serve(with_a_bad_prompt([ending(reason, "<think>Cusco, or")])) as server:
        assert drawn(engine_at(server), "Bad?") == [Completion("", "length")]


@pytest.mark.parametrize("status", [400, 422, 500])
def test_a_model_with_no_system_role_is_told_in_the_first_turn(status):
    with serve(hosting(lambda body: Reply({}, status) if "'system'" in str(body) else "Lima.")) as server:
        assert drawn(engine_at(server), "Good?") == [LIMA]
    assert server.posts[-1].body["messages"] == [{"role": "user", "content": "Use tags.\n\nGood?"}]
    assert SAMPLING.model_dump().items() <= server.posts[-1].body.items()


@pytest.mark.parametrize("field", ["temperature", "top_p", "top_k", "min_p", "seed", "max_tokens"])
def test_a_refused_field_is_the_only_one_left_out(field):
    with serve(hosting(lambda body: Reply({}, 400) if field in body else "Lima.")) as server:
        assert drawn(engine_at(server), "Good?") == [LIMA]
    sent = server.posts[-1].body
    assert SAMPLING.model_dump(exclude={field}).items() <= sent.items()
    assert sent["messages"][0]["role"] == "system"


def test_of_two_fields_that_do_not_go_together_the_one_that_was_set_is_sent():
    with serve(hosting(lambda body: Reply({}, 400) if {"temperature", "top_p"} <= set(body) else "Lima.")) as server:
        engine = engine_at(server)
        for sampling in (Sampling(temperature=0.5), Sampling(top_p=0.5)):
            assert drawn(engine, "Good?", sampling=sampling) == [LIMA]
    first, second = (post.body for post in server.posts if "Good?" in str(post.body))
    assert (first["temperature"], second["top_p"]) == (0.5, 0.5)


@pytest.mark.parametrize("listing", [{"data": [{"id": "base"}]}, Reply({"error": "no scope"}, 403)])
def test_a_name_that_is_not_listed_is_taken_only_if_the_server_goes_by_it(listing):
    def respond(request):
        if request.body is None:
            return listing
        return completion("Lima.") if request.body["model"] == "ours" else Reply({}, 404)

    with serve(respond) as server:
        assert drawn(engine_at(server, "ours"), "Good?") == [LIMA]
        with pytest.raises(UserError, match=r"does not serve 'uors'|403"):
            engine_at(server, "uors")
