import json
from pathlib import Path

import pytest

from rlmf.core.prompt import build_messages
from rlmf.core.records import Question
from rlmf.models.journal import Reuse, now
from rlmf.models.model import Model
from rlmf.models.profile import Profile, Sampling
from rlmf.support.errors import RLMFError
from rlmf.support.files import write_text
from rlmf.support.journal import Journal, key_for
from rlmf.transport.endpoint import Endpoint
from tests import tiny
from tests.servers import Reply, hosting, serve

PERU = Question(id="1", question="Where is Cusco?")
PROFILE = Profile(instruction=tiny.INSTRUCTION, sampling=Sampling(max_tokens=20))


def hosted(server, journal=None, **reuse):
    return Model("big", PROFILE, endpoint=Endpoint(urls=[f"{server.url}/v1"]), journal=journal, reuse=Reuse(**reuse))


def asked(server):
    return [request.body for request in server.posts if "Cusco" in str(request.body)]


def as_released(path, server, value):
    """One sample of PERU, under the key and in the shape of version 1."""
    draw = [build_messages(PERU, tiny.INSTRUCTION), f"0\n1\n{PERU.question}", 0, False]
    sampling = {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "min_p": 0.0, "max_tokens": 20}
    path.write_text(json.dumps({"format": 1, "key": key_for(f"big {server.url}/v1", draw, sampling), "value": value}))


def needing(tokens, most=10**6):
    def write(body):
        if body["max_tokens"] > most:
            return Reply({"error": {"message": "max_tokens is too large"}}, 400)
        if "Cusco" in str(body) and body["max_tokens"] < tokens:
            return Reply({"choices": [{"message": {"content": "It is in"}, "finish_reason": "length"}]})
        return "It is in Peru."

    return hosting(write)


def test_a_sample_is_found_by_what_was_asked_and_not_by_its_row(tmp_path):
    with serve(needing(0)) as server:
        for row in "12":
            hosted(server, tmp_path / "j").sample([PERU.model_copy(update={"id": row})], 3, seed=0)
    assert len(asked(server)) == 3


def test_a_released_sample_is_found_after_its_row_has_moved_and_from_then_on(tmp_path):
    moved = [PERU.model_copy(update={"id": "2"})]
    with serve(needing(0)) as server:
        as_released(tmp_path / "j", server, {"text": "Paid for.", "truncated": False, "expected": None})
        [[first]] = hosted(server, tmp_path / "j", row_ids={PERU.question: ["1"]}).sample(moved, 1, seed=0)
        [[later]] = hosted(server, tmp_path / "j").sample(moved, 1, seed=0)
    assert (first.text, later.text, later.sampled_at, server.posts) == ("Paid for.", "Paid for.", None, [])


@pytest.mark.parametrize(
    "stored",
    [
        {"text": "", "truncated": False, "expected": None},
        {"text": "It is", "truncated": True, "expected": None},
        {"txet": "Bolivia.", "truncated": False},
        ["Bolivia."],
    ],
    ids=["a failure", "cut off", "a wrong key", "a wrong shape"],
)
def test_what_a_released_journal_holds_in_place_of_an_answer_is_drawn_again(tmp_path, stored):
    with serve(needing(0)) as server:
        as_released(tmp_path / "j", server, stored)
        assert len(hosted(server, tmp_path / "j").missing([PERU], 1, seed=0)) == 1
        assert hosted(server, tmp_path / "j").sample([PERU], 1, seed=0)[0][0].text == "It is in Peru."


def test_samples_from_before_a_given_time_are_passed_over(tmp_path):
    with serve(needing(0)) as server:
        hosted(server, tmp_path / "j").sample([PERU], 2, seed=0)
        since = now()
        drawn = [hosted(server, tmp_path / "j", since=since).sample([PERU], 2, seed=0) for _ in range(2)]
    assert (len(asked(server)), drawn[1][0][0].sampled_at > since) == (4, True)


@pytest.mark.parametrize(("needs", "limits", "is_cut"), [(50, [20, 80], False), (999, [20, 80, 320], True)])
def test_a_cut_answer_is_drawn_again_with_more_room_and_paid_for_once(tmp_path, needs, limits, is_cut):
    with serve(needing(needs)) as server:
        for _ in range(2):
            assert hosted(server, tmp_path / "j").sample([PERU], 1, seed=0)[0][0].truncated == is_cut
    assert [body["max_tokens"] for body in asked(server)] == limits


def test_with_more_room_a_local_answer_goes_on_from_where_it_was_cut(tiny_model):
    tight = Model(tiny_model, Profile(instruction=tiny.INSTRUCTION, sampling=Sampling(max_tokens=5)))
    questions = [Question(question=tiny.QUESTIONS[1])]
    [cut], [whole] = (tight.sample(questions, 8, seed=0, more_room=more) for more in (False, True))
    assert ({each.truncated for each in cut}, {each.truncated for each in whole}) == ({True}, {False})
    assert all(longer.text.startswith(shorter.text) for shorter, longer in zip(cut, whole, strict=True))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_a_full_disk_names_the_file(tmp_path):
    journal = Journal(tmp_path / "j")
    (tmp_path / "j").symlink_to("/dev/full")
    with pytest.raises(RLMFError, match=f"disk is full.*{tmp_path}/j"):
        journal.put("a", 1)


def test_a_file_that_does_not_fit_is_named_and_the_old_one_stays(tmp_path):
    resource = pytest.importorskip("resource")
    write_text(tmp_path / "answers", "old")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, before[1]))
    try:
        with pytest.raises(RLMFError, match=f"disk is full.*{tmp_path}/answers"):
            write_text(tmp_path / "answers", "new" * 10**6)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (tmp_path / "answers").read_text() == "old"
