import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import httpx2
import pytest
import torch

from rlmf import Scorer
from rlmf.models.engines.batching import Size, next_batch
from rlmf.models.profile import Profile, Sampling
from rlmf.serving.app import Limits, create_app
from rlmf.support.errors import RLMFError
from tests import tiny
from tests.listening import caller, running, until

PATH = "/v1/chat/completions"


@pytest.fixture
def held(tmp_path):
    """A scorer that never ends an answer, and whose passes wait to be released. It notes the shape of each."""
    tiny.untrained(max_position_embeddings=8192).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    Profile(instruction="", sampling=Sampling(max_tokens=4)).save(tmp_path)
    scorer, release, passes = Scorer(str(tmp_path)), threading.Event(), []

    def note(_, arguments, options):
        passes.append(options["input_ids"].shape)
        release.wait(60)

    engine = scorer.model.engine
    engine.stop = {-1}
    engine.model.register_forward_pre_hook(note, with_kwargs=True)
    return SimpleNamespace(scorer=scorer, release=release.set, passes=passes, arrived=engine.batcher.arrived.qsize)


def body(question, **options):
    return json.dumps({"messages": [{"role": "user", "content": question}], **options})


def test_a_batch_keeps_to_its_budgets_and_always_takes_the_first_caller():
    short, long = Size(60, 100), Size(600, 100)
    assert next_batch([short, long, short, Size(90, 100)]) == [0, 2, 3]
    assert next_batch([long, short, Size(620, 100)]) == [0, 2]
    assert (len(next_batch([short] * 40)), len(next_batch([Size(7500, 100)] * 40))) == (16, 2)
    assert next_batch([Size(50_000, 100), short]) == [0]


def test_a_long_prompt_pads_no_short_one_and_is_read_in_parts(held):
    questions = ["Q?", *(f"{number:02}?" for number in range(7)), "7" * 3000, *(f"{number}?" for number in range(8))]
    with ThreadPoolExecutor(len(questions)) as pool:
        replies = []
        for question in questions:
            replies.append(pool.submit(held.scorer.ask, question))
            until(lambda: held.passes)
        until(lambda: held.arrived() == 16)
        held.release()
    needed = sum(reply.result().prompt_tokens + 4 for reply in replies)
    sizes = [shape.numel() for shape in held.passes]
    assert (3000 < sum(sizes) <= needed, max(sizes), max(rows for rows, _ in held.passes)) == (True, 512, 15)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("question", ["Q?", "7" * 5000], ids=["short", "long"])
def test_the_model_does_no_more_for_callers_who_have_left_and_their_places_are_free(held, question, stream):
    with running(create_app(held.scorer, Limits(callers=5))) as port:
        with ExitStack() as callers:
            for _ in range(5):
                callers.enter_context(caller(port, PATH, body(question, max_tokens=2000, stream=stream)))
                until(lambda: held.passes)
            until(lambda: held.arrived() == 4)
        assert httpx2.post(f"http://127.0.0.1:{port}{PATH}", content=body("Q?")).status_code == 429
        held.release()
        until(lambda: httpx2.post(f"http://127.0.0.1:{port}{PATH}", content=body("Q?")).status_code == 200)
    # The pass that had begun, and five for the caller who stayed.
    assert len(held.passes) == 6


def test_a_batch_that_fails_takes_only_its_own_callers(held):
    held.release()
    failing = held.scorer.model.engine.model.register_forward_pre_hook(lambda *_: torch.empty(2**62))
    with failing, pytest.raises(RLMFError, match="The model failed"):
        held.scorer.ask("Q?")
    assert held.scorer.ask("Q?").completion_tokens == 4
