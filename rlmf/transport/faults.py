"""What a failed reply means: try again, send less, or stop."""

import math
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

import httpx

from rlmf.core.errors import RLMFError, UserError

_WORTH_RETRYING = (408, 409, 429)
_TOO_LONG = re.compile(r"maximum context length|exceed_context_size|context_length_exceeded|less than \d+ tokens")
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"([\d.]+)s"')


class OutageError(RLMFError):
    """The endpoint gave no usable reply, and may later."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


class RefusedError(UserError):
    """The endpoint will never take this request, though it may take another."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class TooLongError(RefusedError):
    pass


def fault_of(reply: httpx.Response, key: str | None) -> RLMFError:
    # Some servers quote the key that they refuse.
    text = reply.text.replace(key, "[key]") if key else reply.text
    said, status = f"{reply.url} answered {reply.status_code}: {' '.join(text.split())[:300]}", reply.status_code
    if "insufficient_quota" in text:
        return UserError(f"{said}\nThe account's quota is spent. Add to it, or use another endpoint.")
    if status in (401, 403):
        return UserError(f"{said}\nCheck the API key, and that api_key_env names the variable that holds it.")
    if status == 413 or _TOO_LONG.search(text):
        return TooLongError(said, status)
    if reply.is_success or reply.is_server_error or status in _WORTH_RETRYING:
        return OutageError(said, _wait_asked_for(reply))
    return RefusedError(f"{said}\nCheck the URL, the model's name and the endpoint's kind.", status)


def _wait_asked_for(reply: httpx.Response) -> float:
    header, in_body = reply.headers.get("retry-after", ""), _RETRY_DELAY.search(reply.text)
    readings = (
        lambda: float(reply.headers.get("retry-after-ms", "")) / 1000,
        lambda: float(header),
        lambda: parsedate_to_datetime(header).timestamp() - time.time(),
        lambda: float(in_body[1] if in_body else ""),
    )
    for read in readings:
        with suppress(ValueError, OverflowError):
            if math.isfinite(seconds := read()):
                return max(0, seconds)
    return 0
