import itertools
import shutil
import sys
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model

from rlmf.core.records import Question
from rlmf.models.hardware import release_cpu_threads
from rlmf.models.loading import load_model
from rlmf.models.model import Model
from rlmf.models.profile import Profile, Sampling
from rlmf.models.saved import identity
from rlmf.support.errors import UserError
from rlmf.support.journal import Journal
from rlmf.support.usage import Budget, Meter
from rlmf.transport.endpoint import Endpoint
from tests import tiny
from tests.listening import until
from tests.servers import Reply, hosting, like_gemini, like_openai, serve

QUESTIONS = [Question(id=str(number), question=text) for number, text in enumerate(tiny.QUESTIONS[:4])]
PROFILE = Profile(instruction=tiny.INSTRUCTION, sampling=Sampling(temperature=0.8, max_tokens=20))


def hosted(server, profile=PROFILE, **options):
    return Model("big", profile, endpoint=Endpoint(urls=[f"{server.url}/v1"], concurrency=2), **options)


def counting():
    numbers = itertools.count()
    return hosting(lambda body: f"Reply {next(numbers)}.")


def texts(groups):
    return [completion.text for group in groups for completion in group]


@pytest.mark.parametrize("manner", [lambda respond: respond, like_openai, like_gemini])
def test_a_hosted_model_is_asked_in_the_way_that_it_takes(manner):
    with serve(manner(counting())) as server:
        drawn = texts(hosted(server).sample(QUESTIONS, 3, seed=0))
    assert len(set(drawn) - {""}) == 12
    assert {request.body["temperature"] for request in server.posts[-12:]} == {0.8}


def test_an_empty_or_refused_reply_spoils_only_its_own_row():
    faults = {QUESTIONS[0].question: None, QUESTIONS[1].question: Reply({"error": {"code": "content_filter"}}, 400)}
    with serve(hosting(lambda body: faults.get(body["messages"][-1]["content"], "Lima."))) as server:
        assert texts(hosted(server).sample(QUESTIONS, 1, seed=0)) == ["", "", "Lima.", "Lima."]


def test_a_server_that_comes_to_refuse_everything_stops_the_command(tmp_path):
    replies = ["Hello.", "Lima."]
    with serve(hosting(lambda _: replies.pop(0) if replies else Reply({"error": "no credit"}, 400))) as server:
        with pytest.raises(UserError, match="no credit"):
            hosted(server, journal=tmp_path / "j").sample(QUESTIONS, 1, seed=0)
        assert len(hosted(server, journal=tmp_path / "j").missing(QUESTIONS, 1, seed=0)) == 3


def test_a_command_that_hit_its_cap_resumes_without_paying_twice(tmp_path):
    with serve(counting()) as server:
        with pytest.raises(UserError, match="cap of --max-requests"):
            hosted(server, journal=tmp_path / "j", meter=Meter(Budget(6))).sample(QUESTIONS, 3, seed=0)
        assert len(server.posts) == 6
        again = hosted(server, journal=tmp_path / "j")
        assert len(again.missing(QUESTIONS, 3, seed=0)) == 12 - 5
        assert len(set(texts(again.sample(QUESTIONS, 3, seed=0)))) == 12
    assert len(server.posts) == 12 + 2


def test_a_sample_is_reused_only_as_itself(tmp_path):
    hotter = PROFILE.model_copy(update={"sampling": Sampling(temperature=0.9, max_tokens=20)})
    with serve(counting()) as server:

        def drawn(count, seed=0, profile=PROFILE):
            return texts(hosted(server, profile, journal=tmp_path / "j").sample(QUESTIONS[:1], count, seed))

        first, more = drawn(2), drawn(4)
        assert (more[:2], len(set(more))) == (first, 4)
        for others in (drawn(2, seed=1), drawn(2, profile=hotter)):
            assert not set(others) & set(more)


def test_a_local_model_that_resumes_gives_the_samples_of_an_unbroken_pass(tiny_model, tmp_path):
    Model(tiny_model, PROFILE, journal=tmp_path / "j").sample(QUESTIONS[1:3], 3, seed=0)
    resumed = Model(tiny_model, PROFILE, journal=tmp_path / "j").sample(QUESTIONS, 6, seed=0)
    assert resumed == Model(tiny_model, PROFILE).sample(QUESTIONS, 6, seed=0)


def test_a_line_that_a_kill_cut_short_loses_only_itself(tmp_path):
    Journal(tmp_path / "j").put("a", 1)
    with (tmp_path / "j").open("a") as file:
        file.write('{"format": 1, "key": "b", "val')
    Journal(tmp_path / "j").put("c", 3)
    assert list(map(Journal(tmp_path / "j").get, "abc")) == [1, None, 3]


def test_other_weights_at_one_path_are_another_model_and_a_moved_one_is_not(tiny_model, tmp_path):
    moved = shutil.copytree(tiny_model, tmp_path / "moved")
    assert identity(str(moved)) == identity(tiny_model)
    tiny.untrained().save_pretrained(moved)
    assert identity(str(moved)) != identity(tiny_model)


@pytest.fixture
def adapter(tiny_model, tmp_path):
    torch.manual_seed(0)
    lora = LoraConfig(r=4, target_modules=["q_proj"], init_lora_weights=False)
    get_peft_model(load_model(tiny_model), lora).save_pretrained(tmp_path / "adapter")
    return str(tmp_path / "adapter")


def test_an_adapter_that_we_did_not_save_is_used_on_its_base(tiny_model, adapter):
    with_it, without = (Model(name, PROFILE).sample(QUESTIONS, 1, 0, answers=1) for name in (adapter, tiny_model))
    assert "<sentence>" in with_it[0][0].text
    assert with_it[0][0].expected != without[0][0].expected


@pytest.mark.skipif(sys.platform != "linux", reason="It is GNU OpenMP that keeps idle teams.")
def test_a_thread_can_let_go_of_its_cpu_threads():
    def alive():
        return set(Path("/proc/self/task").iterdir())

    count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        release_cpu_threads()
        before = alive()
        torch.ones(10**6).sin()
        team = alive() - before
        release_cpu_threads()
    finally:
        torch.set_num_threads(count)
    assert team
    until(lambda: not team & alive())
