"""What a failed reply means: try again, send less, or stop."""

import math
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

import httpx2

from rlmf.support.errors import RLMFError, UserError
from rlmf.transport.keys import Mask

_WORTH_RETRYING = (408, 409, 429)
_TOO_LONG = re.compile(
    r"maximum context length|exceed_context_size|context_length_exceeded|less than \d+ tokens|than max_model_len"
)
_SLOW_DOWN = re.compile(r'"(?:code|status)":\s*"?429|rate.?limit', re.IGNORECASE)
_QUOTED = 300
# Enough that a key which begins in the quoted part ends in it too, however it is escaped.
_SEARCHED = 20_000
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"([\d.]+)s"')


class OutageError(RLMFError):
    """The endpoint gave no usable reply, and may later."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


class UnreachableError(OutageError):
    """No request reached the server, so none is to blame."""


class RateLimitError(OutageError):
    """The server asks for fewer requests. A spent quota, which no wait clears, is not one."""


class PersistentError(OutageError):
    """One request has failed several times running, which may be its own fault."""


class ForbiddenError(UserError):
    """A 403: for the key, or from some gateways, for a prompt that their moderation stops."""


class RefusedError(UserError):
    """The endpoint will never take this request, though it may take another."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class TooLongError(RefusedError):
    """The request is past the model's context or the server's size limit, and may be taken in parts."""


def fault_of(reply: httpx2.Response, text: str, mask: Mask) -> RLMFError:
    """`text` is the body, or the error that a 200 holds."""
    text, status = text[:_SEARCHED], reply.status_code
    said = f"{reply.url} answered {status}: {' '.join(mask.text(text).split())[:_QUOTED]}"
    if status == 402 or "insufficient_quota" in text:
        return UserError(f"{said}\nThe account's quota is spent. Add to it, or use another endpoint.")
    if status in (401, 403):
        advice = "Check the API key, and that api_key_env names the variable that holds it."
        return (UserError if status == 401 else ForbiddenError)(f"{said}\n{advice}")
    if status == 413 or _TOO_LONG.search(text):
        return TooLongError(said, status)
    if reply.is_success or reply.is_server_error or status in _WORTH_RETRYING:
        wait = _wait_asked_for(reply, text)
        return (RateLimitError if wait or status == 429 or _SLOW_DOWN.search(text) else OutageError)(said, wait)
    if reply.has_redirect_location:
        target = mask.text(reply.headers["location"].partition("?")[0])[:_QUOTED]
        return RefusedError(
            f"{reply.url} redirects to {target}.\nIf you trust that address, give it as the URL.", status
        )
    return RefusedError(f"{said}\nCheck the URL, the model's name and the endpoint's kind.", status)


def _wait_asked_for(reply: httpx2.Response, text: str) -> float:
    header, in_body = reply.headers.get("retry-after", ""), _RETRY_DELAY.search(text)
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
