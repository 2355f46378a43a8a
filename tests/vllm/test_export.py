"""A trained model's export under `vllm serve`, alone and behind `rlmf serve`."""

import subprocess
import sys

import openai
import pytest

from rlmf import Scorer, parse
from tests import tiny
from tests.servers import unused_port
from tests.vllm.starting import FLAGS, started


@pytest.fixture(scope="module")
def export(finished, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "model"
    subprocess.run([sys.executable, "-m", "rlmf", "export", finished, "--system", "rlmf", "-o", folder], check=True)
    return folder


@pytest.fixture(scope="module")
def url(export):
    port = unused_port()
    with started(["vllm", "serve", export, "--host", "127.0.0.1", "--port", port, *FLAGS], port) as url:
        yield f"{url}/v1"


@pytest.fixture(scope="module")
def in_front(export, url):
    port = unused_port()
    with started([sys.executable, "-m", "rlmf", "serve", export, "--base-url", url, "--port", port], port) as ours:
        yield f"{ours}/v1"


def ask(url, model, question=tiny.QUESTIONS[0], **options):
    client = openai.OpenAI(base_url=url, api_key="none", max_retries=0)
    return client.chat.completions.create(model=str(model), messages=[{"role": "user", "content": question}], **options)


def test_a_bare_question_gets_a_tagged_answer(url, export):
    [choice] = ask(url, export, seed=0).choices
    [sentence] = parse(choice.message.content)
    assert (sentence.text, 0 <= sentence.expressed < 1, choice.finish_reason) == ("Lima.", True, "stop")


def test_behind_rlmf_serve_it_has_the_confidence_that_its_weights_give(in_front, export):
    whole, chunks = ask(in_front, export, seed=0), list(ask(in_front, export, seed=0, stream=True))
    assert "Lima" in whole.choices[0].message.content == "".join(each.choices[0].delta.content for each in chunks)
    assert (whole.rlmf["readout"], whole.usage.prompt_tokens > 0) == ("expected", True)
    local = Scorer(export).score(tiny.QUESTIONS[0], "Lima.").confidence
    assert whole.rlmf["confidence"] == chunks[-1].rlmf["confidence"] == pytest.approx(local, abs=0.015)


@pytest.mark.parametrize("readout", ["expected", "tokens"])
def test_scorer_scores_a_given_text_as_its_weights_do(url, export, readout):
    theirs, ours = (Scorer(export, base_url=each, readout=readout) for each in (url, None))
    for question in tiny.QUESTIONS[:2]:
        found = [scorer.score(question, "Lima.").confidence for scorer in (theirs, ours)]
        assert found[0] == pytest.approx(found[1], abs=0.02)


@pytest.mark.parametrize(
    ("limit", "reason"),
    [(513, "max_tokens=513 cannot be greater than max_model_len"), (511, "you requested 511 output tokens")],
)
def test_a_limit_past_the_window_is_refused_with_vllms_reason(in_front, export, limit, reason):
    with pytest.raises(openai.BadRequestError, match=reason):
        ask(in_front, export, max_tokens=limit)
