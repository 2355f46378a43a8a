"""Against the stubs of vLLM. `make test-vllm` holds them to the real one."""

import os
import subprocess
import sys

import psutil
import pytest
import torch
from peft import LoraConfig, get_peft_model

from rlmf import Scorer
from rlmf.core.records import Question
from rlmf.models import hardware
from rlmf.models.engine import EngineSettings
from rlmf.models.loading import load_model, load_weights
from rlmf.models.model import Model
from rlmf.models.profile import Profile, Sampling
from rlmf.models.system import MeasuredSystem
from rlmf.readouts.table import read_out
from rlmf.support.errors import UserError
from tests import tiny
from tests.listening import until
from tests.processes import is_alive
from tests.servers import hosting, like_vllm, serve
from tests.serving.test_scorer import a_run
from tests.shared import REPOSITORY
from tests.vllm_refusals import CASES, SAMPLING_CASES, WINDOW, check

QUESTIONS = [Question(id=str(number), question=text) for number, text in enumerate(tiny.QUESTIONS[:4])]
PROFILE = Profile(instruction=tiny.INSTRUCTION, sampling=Sampling(temperature=0.8, max_tokens=20))
OWNER = """
import subprocess, sys
from rlmf.models.engines.vllm_worker import ending_with_this_process

subprocess.run([sys.executable, "-c", sys.argv[1], ending_with_this_process()["worker_extension_cls"]])
"""
WORKER = """
import os, pydoc, sys, time

class Base: ...
class Worker(Base): ...

Worker.__bases__ += (pydoc.locate(sys.argv[1]),)
Worker()
print(os.getpid(), flush=True)
time.sleep(100)
"""


@pytest.fixture
def vllm_stub(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "tests/stubs")
    monkeypatch.setattr("os.environ", dict(os.environ))
    yield __import__("vllm")
    for name in [name for name in sys.modules if name.split(".")[0] == "vllm"]:
        del sys.modules[name]


@pytest.fixture
def adapter(tiny_model, tmp_path):
    torch.manual_seed(0)
    lora = LoraConfig(r=4, target_modules=["q_proj"], init_lora_weights=False)
    get_peft_model(load_model(tiny_model), lora).save_pretrained(tmp_path / "adapter")
    return str(tmp_path / "adapter")


def texts(groups):
    return [[each.text for each in group] for group in groups]


def test_vllm_is_used_where_it_is_installed_with_every_sampling_setting(adapter, vllm_stub):
    greedy = PROFILE.model_copy(update={"sampling": Sampling(top_k=1, max_tokens=20)})
    # On the other questions the cities tie, and rounding to bf16 decides.
    sure = [Question(question=text) for text in tiny.QUESTIONS[:8:2]]
    theirs, ours = (
        Model(adapter, greedy, engine=EngineSettings(name=name)).sample(sure, 2, 0, answers=2)
        for name in ("auto", "transformers")
    )
    assert texts(theirs) == texts(ours)
    assert theirs[0][0].expected == pytest.approx(ours[0][0].expected, abs=0.01)
    asked = vllm_stub.ASKED[:8]
    assert all(greedy.sampling.model_dump().items() <= each.items() for each in asked)
    assert len({each["seed"] for each in asked}) == 8


def test_vllm_tempers_its_log_probabilities_and_scores_a_text_as_transformers_does(tiny_model, vllm_stub):
    profile = Profile(instruction=tiny.INSTRUCTION, sampling=Sampling(temperature=0.5, top_k=1, max_tokens=20))
    theirs, ours = (Model(tiny_model, profile, engine=EngineSettings(name=name)) for name in ("vllm", "transformers"))
    [[drawn]], [streamed] = theirs.sample(QUESTIONS[1:2], 1, 0, answers=1), theirs.stream(QUESTIONS[1], seed=0)
    scored = [model.score(QUESTIONS[1:2], [drawn.text])[0] for model in (theirs, ours)]
    found = [read_out(each, "tokens", tagged=True).sentences[0].expressed for each in (drawn, streamed, *scored)]
    assert (found, found[0] < 0.9) == (pytest.approx(found[-1:] * 4, abs=0.03), True)


@pytest.mark.parametrize(
    ("saved", "chosen", "held"),
    [("float32", None, "float32"), ("float32", "float16", "float16"), ("bfloat16", None, "bfloat16")],
)
def test_weights_are_held_as_they_were_saved_unless_a_dtype_is_set(
    tiny_model, tmp_path, vllm_stub, saved, chosen, held
):
    load_weights(tiny_model, dtype=saved).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    Model(str(tmp_path), engine=EngineSettings(dtype=chosen)).load()
    assert [each.dtype for each in vllm_stub.STARTED] == [held]


def test_samples_that_were_drawn_in_one_dtype_do_not_serve_for_another(tiny_model, tmp_path, vllm_stub):
    for dtype in (None, "bfloat16", None, "bfloat16"):
        Model(tiny_model, PROFILE, journal=tmp_path / "j", engine=EngineSettings(dtype=dtype)).sample(
            QUESTIONS[:1], 1, 0
        )
    assert [each.dtype for each in vllm_stub.STARTED] == ["float32", "bfloat16"]


def test_a_dtype_is_refused_where_it_would_do_nothing(tiny_model):
    with pytest.raises(UserError, match=r"engine\.dtype is for vLLM"):
        Model(tiny_model, engine=EngineSettings(name="transformers", dtype="bfloat16")).load()


def test_a_scorer_holds_the_weights_as_they_were_measured_and_fails_only_a_text_that_is_too_long(
    tiny_model, tmp_path, vllm_stub
):
    measured = MeasuredSystem(model=tiny_model, engine="vllm", dtype="bfloat16", profile=PROFILE, writes_tags=False)
    replies = Scorer(a_run(tmp_path, measured)).score_many(tiny.QUESTIONS[:2], ["Lima.", "Lima. " * 600])
    assert [each.dtype for each in vllm_stub.STARTED] == ["bfloat16"]
    assert [bool(each.failure) for each in replies] == [False, True]


def test_on_a_gpu_an_adapters_base_is_rounded_with_a_warning_and_never_against_the_setting(
    adapter, vllm_stub, monkeypatch, caplog
):
    monkeypatch.setattr(hardware, "device", lambda: "cuda")
    with pytest.raises(UserError, match=r"engine\.dtype=bfloat16"):
        Model(adapter, engine=EngineSettings(dtype="float32")).load()
    Model(adapter).load()
    assert ([each.dtype for each in vllm_stub.STARTED], "are rounded" in caplog.text) == (["bfloat16"], True)


def test_what_vllm_refuses_is_explained_with_its_reason(tiny_model, vllm_stub):
    with pytest.raises(UserError, match=r"(?s)temperature must be in \[0, 2\].*engine.name=transformers"):
        Model(tiny_model, Profile(sampling=Sampling(temperature=3))).sample(QUESTIONS, 1, 0)
    with pytest.raises(UserError, match="maximum context length is 8 tokens"):
        Model(tiny_model, PROFILE, engine=EngineSettings(max_model_len=8)).sample(QUESTIONS, 1, 0)


def test_the_stub_server_takes_and_refuses_what_vllm_does():
    with serve(like_vllm(hosting(lambda _: "Hello."), window=WINDOW)) as server:
        for case in CASES:
            check(server.url, "big", case)


def test_the_python_stub_refuses_what_vllm_does(vllm_stub):
    for fields, words in SAMPLING_CASES:
        with pytest.raises(vllm_stub.VLLMValidationError) as refused:
            vllm_stub.SamplingParams(**fields)
        assert words in str(refused.value)


def test_a_worker_ends_when_the_process_that_started_vllm_is_killed():
    with subprocess.Popen([sys.executable, "-c", OWNER, WORKER], stdout=subprocess.PIPE, cwd=REPOSITORY) as owner:
        worker = psutil.Process(int(owner.stdout.readline()))
        assert is_alive(worker)
        owner.kill()
        until(lambda: not is_alive(worker))
