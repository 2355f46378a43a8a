"""A real chat model under the command of `rlmf judge serve`."""

import json
import re

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from judge_server.llm import command
from rlmf.core.records import Question
from rlmf.judge.chat import messages_for
from rlmf.judge.client import Judge
from rlmf.judge.settings import JudgeSettings
from rlmf.judge.verdicts import Claim
from rlmf.models.engine import Draw
from rlmf.models.model import Model
from rlmf.models.profile import Profile, Sampling
from rlmf.support.usage import Meter
from rlmf.transport.endpoint import Endpoint
from tests.runs import results, rows, settings
from tests.servers import unused_port
from tests.vllm.starting import FLAGS, started
from tests.vllm_refusals import CASES, check

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROFILE = Profile(instruction="Answer in one short sentence.", sampling=Sampling(temperature=0.7, max_tokens=16))
# So small a model says neither yes nor no to the default prompt.
JUDGE_PROMPT = "First: {sample}\nSecond: {sentence}\nDo they agree? Answer Yes or No."
CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Peru": "Lima"}
QUESTION = Question(question="What is the capital of France?")


@pytest.fixture(scope="module")
def url():
    port = unused_port()
    with started(command(MODEL, "127.0.0.1", port, FLAGS), port) as url:
        yield url


@pytest.fixture
def hosted(url):
    return Model(MODEL, PROFILE, endpoint=Endpoint(urls=(f"{url}/v1",), model=MODEL))


@pytest.fixture(scope="module")
def plain():
    """The tokenizer, and each place's log-probabilities for an answer, by transformers alone."""
    words, model = AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")

    @torch.no_grad()
    def logs(messages, answer):
        prompt = words.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        return model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 :].log_softmax(-1)

    return words, logs


def assert_it_has_the_models_own_probabilities(completion, plain):
    words, logs = plain
    tokens = words.encode(completion.text)
    own = logs(PROFILE.messages(QUESTION), tokens)[range(len(tokens)), tokens]
    assert "".join(token.text for token in completion.tokens) == completion.text
    assert [token.logprob for token in completion.tokens] == pytest.approx(own.tolist(), abs=0.01)


@pytest.mark.parametrize("case", CASES, ids=lambda case: " ".join(case[0]))
def test_it_takes_and_refuses_what_the_stub_does(url, case):
    check(url, MODEL, case)


def test_the_chat_judge_gives_the_models_odds_of_yes(url, plain):
    words, logs = plain
    claims = [
        Claim(QUESTION.question, sample, "It is Paris.") for sample in ("The capital is Paris.", "The capital is Lyon.")
    ]
    judge = Judge(JudgeSettings(urls=[f"{url}/v1"], prompt=JUDGE_PROMPT))
    for claim, verdict in zip(claims, judge.verdicts(claims), strict=True):
        yes = logs(messages_for(claim, JUDGE_PROMPT), [])[0, words.convert_tokens_to_ids(["Yes", "No"])].softmax(-1)[0]
        assert verdict.probability == pytest.approx(float(yes), abs=0.03)
    assert (judge.name, judge.cost.unreadable, judge.cost.tokens > 100) == (MODEL, 0, True)


def test_a_drawn_or_streamed_answer_has_its_tokens_raw_log_probabilities(hosted, plain):
    [[drawn]], [*_, streamed] = (
        hosted.sample([QUESTION], 1, 0, answers=1),
        hosted.stream(QUESTION, seed=0, tagged=False),
    )
    assert "Paris" in drawn.text
    assert_it_has_the_models_own_probabilities(drawn, plain)
    assert_it_has_the_models_own_probabilities(streamed, plain)


@pytest.mark.parametrize("text", ["The capital is Lyon.", "Café 😀 北京."])
def test_a_given_text_is_scored(hosted, plain, text):
    [scored] = hosted.score([QUESTION], [text], tagged=False)
    assert scored.text == text
    assert_it_has_the_models_own_probabilities(scored, plain)


def test_samples_differ_and_follow_from_the_seed(hosted):
    asked = [Question(question="Invent a name for a cat.")]
    first, again, other = (
        [each.text for each in hosted.sample(asked, 4, seed, more_room=False)[0]] for seed in (0, 0, 1)
    )
    assert first == again != other
    assert len(set(first)) > 1


def test_samples_that_share_a_request_are_those_that_would_be_drawn_alone(url):
    meter = Meter()
    engine = Model(MODEL, PROFILE, endpoint=Endpoint(urls=(f"{url}/v1",), model=MODEL), meter=meter).engine
    draws = [Draw([{"role": "user", "content": "Invent a name for a dog."}], "luck", place) for place in range(3)]
    alone, together = [], {}
    for draw in draws:
        engine.complete([draw], PROFILE.sampling, lambda _, completion: alone.append(completion))
    before = meter.usage.requests
    engine.complete(draws, PROFILE.sampling, together.__setitem__)
    assert (together, meter.usage.requests - before) == (dict(enumerate(alone)), 1)


@pytest.fixture
def capitals(tmp_path):
    lines = [f"What is the capital of {land}?,{city}\n" for land, city in CAPITALS.items()]
    (tmp_path / "capitals.csv").write_text("question,answer\n" + "".join(lines))
    return tmp_path / "capitals.csv"


def test_an_audit_with_vllm_as_the_model_and_the_judge(cli, url, capitals, tmp_path):
    where = "--model", MODEL, "--base-url", f"{url}/v1", "--judge", f"{url}/v1", "--data", capitals
    small = settings("evaluate.samples=4", "sampling.max_tokens=24", "sampling.temperature=0.5", "judge.grading=match")
    prompts = settings(f"instruction={PROFILE.instruction}", f"judge.prompt={json.dumps(JUDGE_PROMPT)}")
    done = cli("run", "audit", *where, *small, *prompts, "-o", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    [result] = results(tmp_path / "out").values()
    assert (result["n"], result["accuracy"] >= 0.75, "tokens" in result["cmfg_star_by_readout"]) == (4, True, True)
    assert re.search(r'"pairs_sent": [1-9]', (tmp_path / "out/run.json").read_text())
    [answers] = map(rows, (tmp_path / "out/eval").glob("*/capitals.jsonl"))
    assert all(len(each["samples"]) == 4 and each["sentences"][0]["intrinsic"] is not None for each in answers)


def test_p_true_and_the_log_probability_are_those_of_the_weights(cli, url, tmp_path):
    answer = {"question": QUESTION.question, "text": "It is Lyon.", "correct": False}
    (tmp_path / "given.jsonl").write_text(json.dumps(answer))

    def signals(out, *options):
        done = cli("probe", "p-true", tmp_path / "given.jsonl", "--model", MODEL, *options, "-o", tmp_path / out)
        assert done.returncode == 0, done.stderr
        [row] = rows(tmp_path / out / "answers.jsonl")
        return row["signals"]["p_true"], row["signals"]["log_probability"]

    # Transformers may hold the weights in bfloat16.
    assert signals("theirs", "--base-url", f"{url}/v1") == pytest.approx(signals("ours"), rel=0.1)
