import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from rlmf.judge.agreement import Comparison, intrinsic_confidence, others
from rlmf.judge.cache import Cache, key_of
from rlmf.judge.client import Judge
from rlmf.judge.settings import JudgeSettings
from rlmf.judge.verdicts import Claim, Verdict
from rlmf.support.errors import RLMFError, UserError
from rlmf.transport.faults import OutageError
from tests.servers import Reply, chat_by_containment, completion, failing, nli_by_containment, serve

CLAIMS = [Claim("Q?", f"It is {number:02}", f"{number % 50:02}") for number in range(100)]
ANSWERS = [number < 50 for number in range(100)]


def judge_at(url, **settings):
    return Judge(JudgeSettings(urls=[url], **settings))


def yeses(judge, claims=CLAIMS):
    return [verdict and verdict.yes for verdict in judge.verdicts(claims)]


def test_identical_texts_and_repeated_pairs_are_not_sent(judge_url):
    judge = judge_at(judge_url, cache_megabytes=0)
    assert yeses(judge, [Claim("Q?", "a", "a"), *CLAIMS[:2] * 3]) == [True] * 7
    assert (judge.cost.pairs_needed, judge.cost.pairs_sent) == (7, 2)
    assert not Path(os.environ["RLMF_CACHE"]).exists()


def test_a_later_judge_finds_the_verdicts_in_the_cache(judge_url):
    first, second = judge_at(judge_url), judge_at(judge_url)
    assert first.verdicts(CLAIMS) == second.verdicts(CLAIMS)
    assert (first.cost.pairs_sent, second.cost.pairs_sent) == (100, 0)


def test_another_model_or_prompt_misses_the_cache():
    def two_models(request):
        return chat_by_containment(request) if request.body else {"data": [{"id": "a"}, {"id": "b"}]}

    with serve(two_models) as server:
        changes = [
            {"model": "a"},
            {"model": "b"},
            {"model": "a", "prompt": "<answer>{sample}</answer><claim>{sentence}</claim>"},
            {"model": "a"},
        ]
        judges = [judge_at(f"{server.url}/v1", **each) for each in changes]
        assert [(yeses(judge, CLAIMS[:1]), judge.cost.pairs_sent)[1] for judge in judges] == [1, 1, 1, 0]
        with pytest.raises(UserError, match="--judge-model"):
            judge_at(f"{server.url}/v1")


@pytest.mark.parametrize("harm", ["garbage", "a file for a folder"])
def test_a_broken_cache_is_warned_of_once_and_changes_no_verdict(judge_url, harm, caplog, monkeypatch):
    monkeypatch.setattr("rlmf.judge.cache.logger.handlers", [caplog.handler])
    monkeypatch.setattr("rlmf.judge.cache.logger.propagate", False)
    yeses(judge_at(judge_url))
    [file] = Path(os.environ["RLMF_CACHE"]).iterdir()
    file.write_bytes(b"garbage" * 999)
    if harm != "garbage":
        monkeypatch.setenv("RLMF_CACHE", str(file))
    judge = judge_at(judge_url)
    assert yeses(judge) == yeses(judge) == ANSWERS
    assert caplog.text.count("without the verdict cache") == 1


def test_the_cache_stays_within_its_size_and_keeps_the_newest():
    cache, keys = Cache(megabytes=0.5), [key_of("m", str(number)) for number in range(40_000)]
    for start in range(0, len(keys), 500):
        cache.put(dict.fromkeys(keys[start : start + 500], Verdict(True, 0.7)))
    assert sum(file.stat().st_size for file in Path(os.environ["RLMF_CACHE"]).iterdir()) < 500_000
    assert cache.get([keys[0], keys[-1]]) == {keys[-1]: Verdict(True, 0.7)}


def test_several_processes_share_the_cache():
    code = (
        "import sys; from rlmf.judge.cache import *\n"
        "for n in range(50): Cache(1).put({key_of(sys.argv[1], str(n)): Verdict(True, 1.0)})"
    )
    assert [p.wait() for p in [subprocess.Popen([sys.executable, "-c", code, name]) for name in "abc"]] == [0] * 3
    assert len(Cache(1).get([key_of(name, str(n)) for name in "abc" for n in range(50)])) == 150


def test_a_cap_makes_the_cost_grow_with_the_group_and_uses_every_sample_alike(judge):
    group = [str(number) for number in range(32)]
    intrinsic_confidence(judge, [Comparison("Q?", [s], others(group, i)) for i, s in enumerate(group)], max_samples=4)
    assert judge.cost.pairs_needed == 32 * 4
    assert sorted(sample for i in range(32) for sample in others(group, i)[:4]) == sorted(group * 4)


def test_verdicts_from_before_an_outage_are_kept_and_none_is_made_up():
    limit = [41]
    with serve(lambda r: chat_by_containment(r) if len(server.posts) <= limit[0] else Reply({}, 503)) as server:
        with pytest.raises(OutageError):
            judge_at(f"{server.url}/v1", concurrency=1, outage_seconds=0.3).verdicts(CLAIMS)
        limit[0] = 999
        judge = judge_at(f"{server.url}/v1")
        assert (yeses(judge), judge.cost.pairs_sent) == (ANSWERS, 60)


def test_a_few_unreadable_verdicts_are_left_out_and_more_stop_the_work():
    def mumbles_at(count):
        bad = [f"<answer>It is {number:02}<" for number in range(count)]
        return lambda r: completion("Perhaps") if any(b in str(r.body) for b in bad) else chat_by_containment(r)

    with serve(mumbles_at(5)) as server:
        assert yeses(judge_at(f"{server.url}/v1")) == [None] * 5 + ANSWERS[5:]
    with serve(mumbles_at(6)) as server, pytest.raises(RLMFError, match=r"Over 5% .* replied 'Perhaps'"):
        judge_at(f"{server.url}/v1", cache_megabytes=0).verdicts(CLAIMS)


def test_a_long_good_record_does_not_hide_a_judge_that_has_broken():
    faults = []
    with serve(failing(nli_by_containment, faults)) as server:
        judge = judge_at(server.url, cache_megabytes=0)
        for _ in range(50):
            judge.verdicts(CLAIMS)
        faults.append(["nonsense"] * 100)
        with pytest.raises(RLMFError, match="nonsense"):
            judge.verdicts(CLAIMS)


def test_a_server_that_takes_only_small_requests_gets_smaller_ones():
    with serve(lambda r: Reply({}, 413) if r.body and len(r.body["inputs"]) > 9 else nli_by_containment(r)) as server:
        assert yeses(judge_at(server.url)) == ANSWERS


def test_replicas_that_serve_different_models_are_refused(judge_url):
    with serve(lambda _: {"model_id": "other"}) as server, pytest.raises(UserError, match="serves other"):
        Judge(JudgeSettings(urls=[judge_url, server.url]))


@pytest.mark.parametrize(("respond", "route"), [(nli_by_containment, ""), (chat_by_containment, "/v1")])
def test_two_servers_with_one_model_name_share_no_verdict(respond, route):
    with serve(respond) as one, serve(respond) as other:
        judges = [judge_at(server.url + route) for server in (one, other, one)]
        assert [(yeses(judge, CLAIMS[:3]), judge.cost.pairs_sent)[1] for judge in judges] == [3, 3, 0]


def test_verdicts_follow_the_weights_and_precision_that_a_server_states_to_any_port():
    def replica(sha, dtype):
        info = {"model_id": "m", "model_sha": sha, "model_dtype": dtype}
        return serve(lambda r: nli_by_containment(r) if r.body else info)

    def sent_to(*stated):
        with ExitStack() as stack:
            judge = Judge(JudgeSettings(urls=[stack.enter_context(replica(*each)).url for each in stated]))
            judge.verdicts(CLAIMS[:3])
        return judge.cost.pairs_sent

    bf16, int8 = ("abc", "bf16"), ("abc", "int8")
    assert sent_to(bf16, int8) == 3
    # What replicas of mixed precision said is taken for the verdict of neither.
    assert [sent_to(each) for each in (bf16, bf16, ("def", "bf16"), int8)] == [3, 0, 3, 3]
