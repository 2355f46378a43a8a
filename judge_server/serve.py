"""Load the model and listen."""

import socket
from collections.abc import Callable

import torch
import uvicorn
from transformers.utils import logging

from judge_server.app import create_app
from judge_server.errors import CannotStartError
from judge_server.nli import Classifier


def serve(model: str, host: str, port: int, key: str | None, on_ready: Callable[[str], None]) -> None:
    """Serve until stopped. `on_ready` gets the URL, which names the chosen port if `port` is 0."""
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    torch.set_flush_denormal(True)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        # Without this, a reply's body waits 40 ms for the acknowledgement of its head.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    except (OSError, OverflowError) as error:
        raise CannotStartError(f"Cannot listen on {host}:{port} ({error}). Choose another --port.") from error
    try:
        classifier = Classifier(model)
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise CannotStartError(f"Cannot load the judge {model}: {reason} Name an NLI model or its folder.") from error
    on_ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
    uvicorn.Server(uvicorn.Config(create_app(classifier, key), log_level="warning")).run([listener])
