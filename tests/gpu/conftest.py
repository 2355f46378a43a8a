"""What only a GPU can show. `make test-gpu` runs these, and one GPU is enough."""

import pytest
import torch

from tests.runs import settings


@pytest.fixture(scope="session", autouse=True)
def _needs_a_gpu():
    if not torch.cuda.is_available():
        pytest.skip("no GPU is visible")


@pytest.fixture(autouse=True)
def _on_loopback(monkeypatch):
    for name, value in {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo", "VLLM_HOST_IP": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def rlmf(cli, config, tmp_path):
    """A command on the tiny config, which must succeed. It gives the run folder."""

    def run(command, *assignments, options=()):
        done = cli(
            command, config, "-o", tmp_path / "run", *options, *settings("engine.name=transformers", *assignments)
        )
        assert done.returncode == 0, done.stderr
        return tmp_path / "run"

    return run
