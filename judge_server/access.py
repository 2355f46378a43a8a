"""Who may call the server, and the refusal to start it."""

import ipaddress
import os
from contextlib import suppress


class CannotStartError(Exception):
    """It gets one message and no traceback."""


def key_in(variable: str | None) -> str | None:
    """No message quotes the variable, since a key is often pasted in place of its name."""
    if variable is None:
        return None
    if not (key := os.environ.get(variable, "").strip()):
        raise CannotStartError(
            "The environment variable that --api-key-env names is not set. "
            "Put the key in a variable, and give the variable's name, not the key."
        )
    if not (key.isascii() and key.isprintable()):
        raise CannotStartError("The key for --api-key-env holds a character that HTTP cannot send. Copy it again.")
    return key


def require_loopback(host: str) -> None:
    """For a server with no key."""
    with suppress(ValueError):
        if host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback:
            return
    raise CannotStartError(
        f"Anyone who can reach {host!r} could use the judge. Put a key in a variable and name it with "
        "--api-key-env, or pass --no-api-key if the network is yours alone."
    )
