import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from tests.vllm_refusals import WINDOW

MEMORY = 0.2
# With chunked prefill, a request with a seed kills some builds for the CPU.
FLAGS = (
    *("--max-model-len", str(WINDOW), "--dtype", "float32", "--gpu-memory-utilization", str(MEMORY)),
    *("--enforce-eager", "--no-enable-chunked-prefill"),
)


@contextmanager
def started(command, port):
    """A server's URL, once it answers."""
    url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 600
    with subprocess.Popen(list(map(str, command)), stdout=sys.stderr) as server:
        try:
            while not _is_healthy(url):
                assert server.poll() is None, "The server has stopped."
                assert time.monotonic() < deadline
                time.sleep(0.5)
            yield url
        finally:
            server.terminate()


def _is_healthy(url):
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{url}/health", trust_env=False).is_success


def python_of_vllm():
    return Path(shutil.which("vllm")).resolve().with_name("python")
