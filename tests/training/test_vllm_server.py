"""TRL's own client against a server with vLLM's routes. Only NCCL, which needs a GPU, is replaced."""

from queue import SimpleQueue

import pytest
import torch
from transformers import AutoModelForCausalLM
from trl.generation import vllm_client, vllm_generation
from trl.trainer import grpo_trainer

from rlmf.pipeline import checks
from tests.runs import settings
from tests.servers import Reply, serve
from tests.training.toy import recorder, trainer_for

INFO = {
    "weight_transfer_config": {"backend": "nccl"},
    "model_config": {"logprobs_mode": "processed_logprobs", "return_sampling_mask": True},
}


class Rollouts:
    def __init__(self, model):
        self.model, self.wire = AutoModelForCausalLM.from_pretrained(model), SimpleQueue()

    def __call__(self, request):
        path, body = request.path.partition("?")[0], request.body
        if path == "/update_weights":
            weights = self.wire.get(timeout=60)
            assert list(weights) == body["update_info"]["names"]
            self.model.load_state_dict(weights)
        if path == "/v1/completions":
            return {"choices": [self._choice(prompt, body) for prompt in body["prompt"] for _ in range(body["n"])]}
        if path == "/inference/v1/generate":
            asked = body["sampling_params"]
            return {"choices": [self._choice(body["token_ids"], asked) for _ in range(asked["n"])]}
        fixed = {"/v1/models": {"data": [{"id": "tiny"}]}, "/server_info": {"vllm_config": INFO}}
        return (fixed | {"/get_world_size": {"world_size": 1}}).get(path, {})

    @torch.no_grad()
    def _choice(self, prompt, asked):
        tokens, logs, masks = [], [], []
        while len(tokens) < asked["max_tokens"] and 2 not in tokens:
            logits = self.model(torch.tensor([prompt + tokens])).logits[0, -1] / asked["temperature"]
            values, kept = logits.topk(asked["top_k"] or len(logits))
            place = torch.multinomial(values.softmax(-1), 1)
            tokens.append(int(kept[place]))
            logs.append(float(values.log_softmax(-1)[place]))
            masks.append(kept.tolist())
        logprobs = {
            "tokens": [f"token_id:{t}" for t in tokens],
            "token_logprobs": logs,
            "top_logprobs": [None] * len(logs),
        }
        return {"prompt_token_ids": prompt, "token_ids": tokens, "logprobs": logprobs, "sampling_mask": masks}


@pytest.fixture
def rollouts(tiny_model, monkeypatch):
    mock, connect = Rollouts(tiny_model), vllm_client.VLLMClient.init_communicator
    for module in (vllm_client, vllm_generation, grpo_trainer):
        monkeypatch.setattr(module, "is_vllm_available", lambda min_version="0": min_version <= "0.28.0")
    nccl = {
        "_HAS_STATEFUL_TRAINER_ENGINE": True,
        "get_ip": lambda: "127.0.0.1",
        "open_trainer_endpoint": lambda info: None,
        "packed_nccl_broadcast_producer": lambda iterator, **_: mock.wire.put({n: w.clone() for n, w in iterator}),
    }
    for name, value in nccl.items():
        monkeypatch.setattr(vllm_client, name, value, raising=False)
    monkeypatch.setattr(vllm_client.VLLMClient, "init_communicator", lambda self, device: connect(self, "cuda"))
    with serve(mock) as server:
        yield server


@pytest.mark.parametrize(("top_k", "route"), [(0, "/v1/completions"), (5, "/inference/v1/generate")])
def test_training_runs_on_a_servers_rollouts_and_judges_itself(tiny_model, judge_url, tmp_path, rollouts, top_k, route):
    seen, server = [], {"use_vllm": True, "vllm_mode": "server", "vllm_server_base_url": rollouts.url}
    options = {"max_steps": 2, "top_k": top_k, "gradient_accumulation_steps": 1, "credit": "confidence"}
    trainer = trainer_for(tiny_model, judge_url, tmp_path, recorder(seen), learning_rate=5e-2, **server, **options)
    trainer.train()
    paths = [request.path for request in rollouts.requests]
    assert (paths.count("/update_weights"), paths.count(route)) == (2, 2)
    assert [0 <= judgment <= 1 for _, _, judgment in seen] == [True] * 16
    second = trainer.state.log_history[1]
    # The weights have moved, and the server has the same ones.
    assert second["kl"] > 1e-5
    assert second["sampling/sampling_logp_difference/max"] < 1e-3


@pytest.mark.parametrize(("reply", "code"), [({"vllm_config": INFO}, 0), (Reply({}, 404), 2)])
def test_a_dry_run_checks_that_the_server_can_take_weights(cli, config, tmp_path, monkeypatch, reply, code):
    monkeypatch.setattr(checks, "find_spec", bool)
    with serve(lambda _: reply) as server:
        options = settings("train.use_vllm=true", "train.vllm_mode=server", f"train.vllm_server_base_url={server.url}")
        done = cli("run", config, "-o", tmp_path / "run", "--dry-run", *options)
    assert (done.returncode, "launch/rollouts.sh" in done.stderr) == (code, bool(code))
