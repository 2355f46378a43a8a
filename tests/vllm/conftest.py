"""What only the real vLLM can show. `make test-vllm` runs these, on a GPU or with a build for the CPU."""

import os
import shutil
from functools import partial

import pytest
import torch

from tests import tiny
from tests.shared import built_once

_ON_LOOPBACK = {"VLLM_HOST_IP": "127.0.0.1", "MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
_UNREPORTED = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
_ON_A_CPU = {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "VLLM_CPU_KVCACHE_SPACE": "1", "TORCH_COMPILE_DISABLE": "1"}


def pytest_configure():
    if not shutil.which("vllm"):
        raise pytest.UsageError(
            "These tests need `vllm` on the PATH. On a Linux machine with a GPU, run "
            "`.venv/bin/pip install -c constraints.txt '.[vllm]'`."
        )
    os.environ.update(_ON_LOOPBACK | _UNREPORTED | ({} if torch.cuda.is_available() else _ON_A_CPU))


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """With the smallest heads that vLLM takes on a CPU."""
    return str(built_once(tmp_path_factory, "tiny-for-vllm", partial(tiny.build, head_dim=32)))
