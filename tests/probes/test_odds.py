import math

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from rlmf.core.records import Answer
from rlmf.core.tags import tag
from rlmf.models.chat import Chat, spellings_of
from rlmf.models.engine import ONE_COPY
from rlmf.models.engines.transformers import TransformersEngine
from rlmf.models.logits import hidden_states
from rlmf.models.model import Model
from rlmf.probes.signals import log_probabilities
from rlmf.support.errors import UserError
from rlmf.transport.endpoint import Endpoint
from tests import tiny
from tests.probes.helpers import hosted, on
from tests.servers import Reply, completion, serve

CONVERSATIONS = [[{"role": "user", "content": text}] for text in ("Pick one.", "Pick a longer one.", "Pick one.", "?")]
WORDS = ["<unk>", "A", "▁A", "a", "▁a", "BA", "B", "▁Yes", "yes", "Eyes", "No"]


def metaspace_chat():
    backend = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, unk_token="<unk>"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return Chat(PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=tiny.TEMPLATE))


def unpackable():
    torch.manual_seed(0)
    return GPT2LMHeadModel(GPT2Config(vocab_size=340, n_embd=32, n_layer=2, n_head=2)).eval()


def read(local, options):
    found = {}
    local.odds(CONVERSATIONS, options, found.__setitem__)
    return [found[number] for number in range(len(CONVERSATIONS))]


def test_an_option_is_every_spelling_of_itself_and_no_other_word():
    chat = metaspace_chat()
    found = {option: [WORDS[token] for token in spellings_of(chat, option)] for option in ("A", "B", "Yes")}
    assert found == {"A": ["A", "▁A"], "B": ["B"], "Yes": ["▁Yes", "yes"]}


@pytest.mark.parametrize("make", [tiny.untrained, unpackable])
def test_batched_odds_are_those_of_one_plain_pass_with_the_spellings_summed(make):
    model, tokenizer = make(), tiny.tokenizer()
    tokenizer.add_tokens([" A"])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    for conversation, odds in zip(CONVERSATIONS, read(TransformersEngine(model, Chat(tokenizer)), "AB"), strict=True):
        prompt = Chat(tokenizer).prompt(conversation)
        p = model(torch.tensor([prompt])).logits[0, -1].softmax(-1).tolist()
        a, spaced, b = tokenizer.convert_tokens_to_ids(["A", " A", "B"])
        assert odds.logs == pytest.approx([math.log(p[a] + p[spaced]), math.log(p[b])], abs=1e-4)
        assert odds.tokens == len(prompt)


@pytest.mark.parametrize("make", [tiny.untrained, unpackable])
def test_hidden_states_are_those_of_a_plain_pass_at_the_last_layer_and_within(make):
    model, prompts = make(), [[5, 6, 7], [5, 6, 8, 9], [4]]
    plain = [model.base_model(torch.tensor([prompt])).last_hidden_state[0, -1] for prompt in prompts]
    assert torch.allclose(hidden_states(model, prompts, [[-1]] * 3), torch.stack(plain), atol=1e-5)
    within = [model(torch.tensor([prompt]), output_hidden_states=True).hidden_states[1][0] for prompt in prompts]
    places = [range(len(prompt)) for prompt in prompts]
    assert torch.allclose(hidden_states(model, prompts, places, layer=1), torch.cat(within), atol=1e-5)
    assert model(torch.tensor([[4]])).logits.size(-1) == 340


def test_a_prompt_longer_than_the_model_takes_is_refused():
    with pytest.raises(UserError, match="the model takes 8"):
        read(TransformersEngine(tiny.untrained(max_position_embeddings=8), Chat(tiny.tokenizer())), "AB")


def test_the_log_probability_is_of_the_words_and_not_of_the_stated_confidence(tiny_model):
    def of(instruction, kind, *texts):
        prompt = [{"role": "system", "content": instruction}, {"role": "user", "content": f"Name the {kind} city 3?"}]
        found = log_probabilities(local, [prompt] * len(texts), [Answer(text=text) for text in texts])
        return [log and math.exp(log) for log, _ in found]

    local = Model(tiny_model, engine=ONE_COPY).local
    assert of(tiny.PLAIN, "sure", "Lima.", "Oslo.", "") == pytest.approx([1, 0, None], abs=0.1)
    assert sum(of(tiny.PLAIN, "other", *tiny.CITIES)) == pytest.approx(1, abs=0.1)
    low, high = of(tiny.INSTRUCTION, "sure", tag("Lima.", "0.1"), tag("Lima.", "0.987"))
    assert low == high > 0.8


def test_hosted_odds_sum_spellings_bound_what_is_unlisted_and_are_paid_for_once(tmp_path):
    replies = {"Pick one.": {"A": 0.3, " A": 0.3, "B": 0.2, "a": 0.1}, "Pick a longer one.": {"B": 0.9, "The": 0.01}}
    with serve(hosted(lambda messages: replies.get(messages[-1]["content"], {"Hm": 1.0}))) as server:
        model = Model(
            "big",
            endpoint=Endpoint(urls=[f"{server.url}/v1"]),
            journal=tmp_path / "samples.jsonl",
            odds_journal=tmp_path / "odds.jsonl",
        )
        both, one, _, neither = model.odds(CONVERSATIONS, "AB")
        asked = len(server.posts)
        again = Model(
            "big", endpoint=model.endpoint, journal=tmp_path / "samples.jsonl", odds_journal=tmp_path / "odds.jsonl"
        ).odds(CONVERSATIONS[:2], "AB")
    assert (both.shares, both.coverage) == (pytest.approx([0.75, 0.25]), pytest.approx(0.8))
    assert one.margin == pytest.approx(math.log(0.01 / 0.9))
    assert neither is None
    assert (again, len(server.posts)) == ([both, one], asked)


@pytest.mark.parametrize(("probe", "rejects"), [("knows", True), ("p-true", False)])
def test_a_hosted_model_without_log_probabilities_is_refused_before_any_question(cli, tmp_path, probe, rejects):
    def respond(request):
        if request.body is None:
            return {"data": [{"id": "big"}]}
        return Reply({"error": "no logprobs"}, 400) if rejects and "logprobs" in request.body else completion("Hi")

    with serve(respond) as server:
        done = cli("probe", probe, *on(server), "-o", tmp_path / "out")
    assert done.returncode == 2
    assert "big gives no log-probabilities" in done.stderr
    assert {post.body["messages"][-1]["content"] for post in server.posts} == {"Say hello."}
