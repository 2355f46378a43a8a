"""The NLI server that starts on loopback when no judge is named."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rlmf.core.errors import RLMFError, UserError
from rlmf.transport.endpoint import Endpoint

DEFAULT_JUDGE = "cross-encoder/nli-deberta-v3-xsmall"


@contextmanager
def serving(endpoint: Endpoint) -> Iterator[Endpoint]:
    """The endpoint itself if it has a URL, or else a server that lives as long as the block."""
    if endpoint.urls:
        yield endpoint
        return
    if endpoint.is_chat:
        raise UserError("A judge of kind chat needs a URL. Set judge.urls.")
    model = endpoint.model or DEFAULT_JUDGE
    # The server stops when its stdin closes, so it goes even if this process is killed outright.
    command = [*_command(model, "127.0.0.1", port=0), "--attached"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as server:
        try:
            assert server.stdout is not None
            first_line = server.stdout.readline().strip()
            if not first_line:
                raise RLMFError(f"The judge {model} stopped as it started. Its own message is above.")
            if not first_line.startswith("http://"):
                raise UserError(first_line)
            yield Endpoint(urls=(first_line,), kind="nli", model=model)
        finally:
            server.kill()


def become_server(model: str | None, host: str, port: int) -> None:
    """Replace this process with the server, so that signals and the exit code are its own."""
    os.execv(sys.executable, _command(model or DEFAULT_JUDGE, host, port))


def _command(model: str, host: str, port: int) -> list[str]:
    return [sys.executable, "-m", "judge_server", "--model", model, "--host", host, "--port", str(port)]
