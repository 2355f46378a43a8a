"""The NLI server that starts on loopback when no judge is named."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rlmf.judge.settings import JudgeSettings
from rlmf.support.errors import RLMFError, UserError

DEFAULT_JUDGE = "cross-encoder/nli-deberta-v3-xsmall"
_SERVER = (sys.executable, "-m", "judge_server")


@contextmanager
def serving(settings: JudgeSettings) -> Iterator[JudgeSettings]:
    """The settings themselves if they have a URL, or else those of a server that lives as long as the block."""
    if settings.urls:
        yield settings
        return
    if settings.is_chat:
        raise UserError("A judge of kind chat needs a URL. Start one with `rlmf judge serve`, and pass --judge.")
    model = settings.model or DEFAULT_JUDGE
    # The server stops when its stdin closes, so it goes even if this process is killed outright.
    command = [*_SERVER, "--model", model, "--kind", "nli", "--port", "0", "--attached"]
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
            yield settings.model_copy(update={"urls": (first_line,), "kind": "nli", "model": model})
        finally:
            server.kill()


def become_server(arguments: Sequence[str]) -> None:
    """Replace this process with the server, so that signals and the exit code are its own."""
    os.execv(sys.executable, [*_SERVER, "--model", DEFAULT_JUDGE, *arguments])
