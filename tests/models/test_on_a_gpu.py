"""What sampling asks of a GPU, by its shapes and settings on a CPU."""

import threading

import pytest
import torch

from rlmf.models import sampler
from rlmf.models.attention import use_shared_attention
from rlmf.models.chat import Chat
from rlmf.models.engine import Draw, StreamRequest
from rlmf.models.engines.transformers import TransformersEngine
from rlmf.models.hardware import without_cudnn_attention
from rlmf.models.profile import Sampling
from tests import tiny

cudnn_is_on = torch.backends.cuda.cudnn_sdp_enabled
PROMPTS = [[5, 6, 7, 8, 9, 10], [5, 6, 11]]


def rooms_in(decoding, sampling, goes_on):
    """The rows and tokens that the cache has room for after each pass."""
    layer = decoding._batch._cache.layers[0]
    return [tuple(layer._room[0].shape[::2]) for _ in decoding.passes(sampling, [], goes_on)]


def test_short_answers_that_agree_take_little_of_the_cache_that_their_limits_allow():
    decoding = sampler.Decoding(tiny.untrained(), PROMPTS, torch.rand(2, 21, 256))
    rooms = rooms_in(decoding, Sampling(top_k=1), lambda number: len(decoding.completions[number]) < 10)
    assert max(rows * tokens for rows, tokens in rooms) < 42 * (6 + 256) / 50


@pytest.mark.parametrize("prepare", [use_shared_attention, lambda model: None], ids=["cpu", "gpu"])
def test_the_cache_grows_in_few_steps_lets_go_of_rows_that_ended_and_changes_no_sample(prepare):
    model = tiny.untrained(initializer_range=0.4)
    draws, sampling = torch.rand(2, 12, 80), Sampling(temperature=0.5)
    prepare(model)
    decoding = sampler.Decoding(model, PROMPTS, draws)
    rooms = rooms_in(decoding, sampling, lambda number: number == 13 or len(decoding.completions[number]) < 40)
    assert (max(rooms)[0], rooms[-1]) == (24, (2, 6 + 80))
    assert len(set(rooms)) < 8
    for number, completion in enumerate(decoding.completions):
        logits_tv = model(torch.tensor([PROMPTS[number // 12] + completion[:-1]])).logits[0, -len(completion) :]
        uniform_t = draws.flatten(0, 1)[number, : len(completion)]
        assert ((logits_tv / 0.5).softmax(-1).cumsum(-1) < 1 - uniform_t[:, None]).sum(-1).tolist() == completion


def test_no_pass_of_the_engine_may_use_cudnns_attention():
    engine, seen = TransformersEngine(tiny.untrained(), Chat(tiny.tokenizer())), []
    engine.model.model.embed_tokens.register_forward_hook(lambda *_: seen.append(cudnn_is_on()))
    messages, sampling = [{"role": "user", "content": "Q?"}], Sampling(max_tokens=2)
    for work in (
        lambda: engine.complete([Draw(messages, "luck")], sampling, lambda *_: None),
        lambda: list(engine.stream(StreamRequest(messages, sampling, 0, threading.Event(), tagged=False))),
        lambda: engine.score([messages], ["Lima."], sampling),
        lambda: engine.odds([messages], ["A", "B"], lambda *_: None),
        lambda: list(engine.with_states([messages], ["Lima."], 1)),
    ):
        seen.clear()
        work()
        assert (set(seen), cudnn_is_on()) == ({False}, True)


def test_cudnns_attention_stays_off_until_the_last_thread_is_done():
    entered, may_leave = threading.Event(), threading.Event()

    @without_cudnn_attention
    def second():
        entered.set()
        may_leave.wait()

    thread = threading.Thread(target=second, daemon=True)
    with without_cudnn_attention:
        thread.start()
        entered.wait()
    while_it_works = cudnn_is_on()
    may_leave.set()
    thread.join()
    assert (while_it_works, cudnn_is_on()) == (False, True)
