import pytest
import torch
from transformers import MistralConfig, MistralForCausalLM, Qwen3Config, Qwen3ForCausalLM

from rlmf.core.records import Question
from rlmf.core.tags import parse, tag
from rlmf.models import logits, sampler
from rlmf.models.attention import use_shared_attention
from rlmf.models.chat import Chat
from rlmf.models.model import Model
from rlmf.models.numbers import NumberReader, confidence_tokens
from rlmf.models.profile import Profile, Sampling
from tests import tiny

PROMPTS = [[5, 6, 7, 8, 9, 10], [5, 6, 11], [5, 6, 7, 12, 13]]


@pytest.fixture(params=["llama", "qwen3", "sliding window"])
def model(request):
    return {
        "llama": lambda: tiny.untrained(initializer_range=0.4),
        "qwen3": lambda: tiny.untrained(Qwen3Config, Qwen3ForCausalLM, initializer_range=0.4),
        "sliding window": lambda: tiny.untrained(
            MistralConfig, MistralForCausalLM, sliding_window=4, initializer_range=0.4
        ),
    }[request.param]()


def logits_after(model, tokens):
    return model(input_ids=torch.tensor([tokens])).logits[0, -1]


@pytest.mark.parametrize("prompts", [PROMPTS, [[5], [6, 7], [8, 9, 10]], [[5, 6, 7]] * 3], ids=["some", "none", "all"])
def test_shared_decoding_draws_what_one_sample_at_a_time_would(model, prompts):
    model.set_attn_implementation("eager")
    draws, stop = torch.rand(3, 6, 8), range(0, 340, 9)
    groups = sampler.sample(model, prompts, draws, Sampling(temperature=0.5), stop)
    assert model.config._attn_implementation == "eager"
    for prompt, group, group_draws in zip(prompts, groups, draws, strict=True):
        for completion, uniforms in zip(group, group_draws, strict=True):
            alone = []
            while len(alone) < 8 and not (alone and alone[-1] in stop):
                cumulative = (logits_after(model, prompt + alone) / 0.5).softmax(-1).cumsum(-1)
                alone.append(int((cumulative < 1 - uniforms[len(alone)]).sum()))
            assert completion == alone
    assert len({len(completion) for group in groups for completion in group}) > 1


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1}])
def test_each_filter_can_leave_only_the_likeliest_token(narrow):
    model = tiny.untrained()
    [group] = sampler.sample(model, PROMPTS[:1], torch.rand(1, 5, 1), Sampling(**narrow), [2])
    assert group == [[int(logits_after(model, PROMPTS[0]).argmax())]] * 5


@pytest.mark.parametrize("tokens_per_tree", [3, 320])
def test_packed_contexts_give_the_logits_and_gradients_of_separate_ones(model, tokens_per_tree, monkeypatch):
    monkeypatch.setattr(logits, "_TOKENS_PER_TREE", tokens_per_tree)
    contexts = [*PROMPTS, [5, 6], [5, 6, 11], [20], [5, 6, 7, 8, 9, 14, 15]]
    packed = logits.next_token_logits(model, contexts).of(list(range(340)))
    separate = torch.stack([logits_after(model, context) for context in contexts])
    torch.testing.assert_close(packed, separate, atol=1e-3, rtol=0)
    weight = model.model.layers[0].mlp.up_proj.weight
    gradients = [torch.autograd.grad(each.square().mean(), weight)[0] for each in (packed, separate)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)


@pytest.mark.parametrize("prepare", [use_shared_attention, lambda model: None], ids=["shared", "usual"])
def test_a_prompt_read_in_parts_and_a_look_aside_change_no_sample(model, prepare):
    torch.manual_seed(0)
    prepare(model)
    prompts, draws = [[5, 6, 7, 8], [5, 6, *range(20, 40)], [5, 6, 9]], torch.rand(3, 2, 6)
    decoding, gaps = sampler.Decoding(model, prompts, draws), []

    def look(number):
        start = prompts[number // 2] + decoding.completions[number][:-2]
        found = decoding.logits_after(number, start, [11, 12])
        plain = model(torch.tensor([[*start, 11, 12]])).logits[:, -1]
        gaps.append((found - plain).abs().max().item())
        return True

    list(decoding.passes(Sampling(), [2], look, tokens_per_pass=6))
    whole = sampler.sample(model, prompts, draws, Sampling(), [2])
    assert (decoding.completions, max(gaps) < 1e-4) == ([each for group in whole for each in group], True)


def test_the_expected_number_weighs_the_digits_against_a_leading_one():
    chat = Chat(tiny.tokenizer())
    scores = torch.full((2, 340), -1e9)
    scores[0, chat.encode("01")] = torch.tensor([0.75, 0.25]).log()
    scores[1, chat.encode("26")] = 0
    numbers = NumberReader(chat).from_logits(logits.Logits(scores, torch.arange(2)))
    assert numbers.expected().item() == pytest.approx(0.75 * 0.4 + 0.25)


def test_confidence_tokens_are_found_after_characters_that_span_tokens():
    chat = Chat(tiny.tokenizer())
    tokens = chat.encode(f"{tag('利马 0.5', '0.25')} <confidence>9</confidence>{tag('B.', '1')}")
    assert [chat.decode(tokens[span.start : span.stop]) for span in confidence_tokens(chat, tokens)] == ["0.25", "1"]


def test_a_template_without_a_system_role_still_gets_the_instruction():
    strict = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + tiny.TEMPLATE
    chat = Chat(tiny.tokenizer(strict))
    prompt = chat.prompt([{"role": "system", "content": "Tags."}, {"role": "user", "content": "Q?"}])
    assert chat.decode(prompt) == "user\nTags.\n\nQ?assistant\n"


def test_samples_follow_from_the_seed_and_not_from_the_batch(tiny_model):
    model = Model(tiny_model, Profile(instruction=tiny.INSTRUCTION, sampling=Sampling(max_tokens=20)))
    questions = [Question(question=text) for text in tiny.QUESTIONS[:4]]
    together = model.sample(questions, 12, seed=1)[3]
    assert together == model.sample(questions[3:], 12, seed=1)[0] != model.sample(questions[3:], 12, seed=2)[0]
    assert len({sentence.text for each in together for sentence in parse(each.text)}) > 1
