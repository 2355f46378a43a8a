import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from importlib.util import find_spec

import httpx2
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from rlmf.core.records import Question
from rlmf.models.engine import ONE_COPY, EngineSettings
from rlmf.models.model import Model
from rlmf.models.profile import Profile, Sampling
from rlmf.support.environment import prepare_environment
from rlmf.transport.endpoint import Endpoint
from tests import tiny
from tests.runs import results, rows
from tests.servers import unused_port
from tests.shared import REPOSITORY

pytestmark = pytest.mark.skipif(find_spec("vllm") is None, reason="vllm is not installed")

MEMORY = 0.1
RL_ALONE = ("sft=null", "train.max_steps=3", "train.learning_rate=5e-3", "train.use_vllm=true")
QUESTIONS = [Question(question=text) for text in tiny.QUESTIONS[:8]]


@contextmanager
def launched(script, *arguments, **environment):
    port, gpu = str(unused_port()), os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    layout = {
        "PYTHON": sys.executable,
        "JUDGE_PORT": port,
        "ROLLOUT_PORT": port,
        "JUDGE_GPUS": gpu,
        "ROLLOUT_GPUS": gpu,
    }
    command = [REPOSITORY / "launch" / script, *arguments, f"--gpu-memory-utilization={MEMORY}", "--max-model-len=512"]
    with subprocess.Popen(command, env=os.environ | layout | environment, stdout=sys.stderr) as server:
        try:
            deadline = time.monotonic() + 600
            while not is_healthy(f"http://127.0.0.1:{port}"):
                assert server.poll() is None
                assert time.monotonic() < deadline
                time.sleep(1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def is_healthy(url):
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{url}/health", trust_env=False).is_success


def assert_vllm_follows_the_weights(run):
    last = rows(run / "train/metrics.jsonl")[2]
    assert last["kl"] > 0.002
    assert last["sampling/sampling_logp_difference/mean"] < 0.02


def test_an_adapter_gives_the_numbers_that_it_gives_under_transformers(tiny_model, tmp_path):
    torch.manual_seed(0)
    lora = LoraConfig(r=4, lora_alpha=2, target_modules="all-linear", init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_model), lora).save_pretrained(tmp_path)
    prepare_environment()

    def odds(folder, engine):
        model = Model(
            str(folder),
            Profile(instruction=tiny.INSTRUCTION, sampling=Sampling(top_k=1, max_tokens=20)),
            engine=EngineSettings(name=engine, gpu_memory_utilization=MEMORY),
        )
        groups = model.sample(QUESTIONS[::2], 1, seed=0, answers=1)
        model.release()
        assert all("Lima" in each.text and not each.truncated for [each] in groups)
        return [value for [each] in groups for value in each.expected]

    theirs, ours, base = odds(tmp_path, "vllm"), odds(tmp_path, "transformers"), odds(tiny_model, "transformers")
    assert theirs == pytest.approx(ours, abs=0.005)
    assert theirs != pytest.approx(base, abs=0.005)


def test_rl_trains_on_colocated_rollouts_and_vllm_evaluates_it(rlmf):
    colocated = "train.vllm_mode=colocate", f"train.vllm_gpu_memory_utilization={MEMORY}"
    run = rlmf("run", *RL_ALONE, *colocated, "engine.name=vllm", f"engine.gpu_memory_utilization={MEMORY}")
    assert_vllm_follows_the_weights(run)
    assert results(run)["rlmf", "cities"]["readable"] > 0.8


def test_rl_trains_on_the_rollout_servers_rollouts(rlmf, config):
    # NCCL lets two processes share a GPU only if it takes them for two machines.
    with launched("rollouts.sh", config, NCCL_HOSTID="rollouts") as url:
        server = "train.vllm_mode=server", f"train.vllm_server_base_url={url}", f"train.vllm_group_port={unused_port()}"
        assert_vllm_follows_the_weights(rlmf("train", *RL_ALONE, *server, "sampling.top_k=20"))


def test_a_served_model_gives_samples_and_the_odds_that_its_weights_give(tiny_model):
    asked = [[{"role": "system", "content": tiny.PLAIN}, {"role": "user", "content": tiny.QUESTIONS[1]}]]
    options = [tiny.tokenizer().tokenize(city)[0] for city in tiny.CITIES[:2]]
    with launched("judge.sh", JUDGE_MODEL=tiny_model) as url:
        hosted = Model(tiny_model, endpoint=Endpoint(urls=(f"{url}/v1",), model=tiny_model))
        hosted.profile = Profile(instruction=tiny.PLAIN, sampling=Sampling(max_tokens=20))
        sure, other = ({each.text for each in group} for group in hosted.sample(QUESTIONS[:2], 12, seed=0))
        [theirs] = hosted.odds(asked, options)
    assert (sure, len(other) > 1) == ({"Lima."}, True)
    assert theirs.logs == pytest.approx(Model(tiny_model, engine=ONE_COPY).odds(asked, options)[0].logs, abs=0.1)
