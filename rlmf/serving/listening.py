"""The socket and the server that the routes stand behind."""

import ipaddress
import socket
from contextlib import suppress

import uvicorn
from fastapi import FastAPI

from rlmf.support.errors import UserError


def require_loopback(host: str) -> None:
    """For a server with no key."""
    with suppress(ValueError):
        if host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback:
            return
    raise UserError(
        f"Anyone who can reach {host!r} could use the model. Put a key in a variable and name it with "
        "--api-key-env, or pass --no-api-key if the network is yours alone."
    )


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on {host}:{port} ({error}). Choose another --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def server_for(app: FastAPI) -> uvicorn.Server:
    return uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=10))
