"""Working from the disk where the Hub cannot be reached."""

import logging
import os
from functools import cache
from pathlib import Path

import httpx

logger = logging.getLogger(__name__)

_SECONDS_TO_CONNECT = 10


def expect_from_the_hub(name: str) -> None:
    """Call it before loading by name. With no network, the libraries would retry each optional file for minutes."""
    if not Path(name).exists():
        _go_offline_if_unreachable()


@cache
def _go_offline_if_unreachable() -> None:
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE or "HF_HUB_OFFLINE" in os.environ:
        return
    try:
        httpx.head(constants.ENDPOINT, timeout=_SECONDS_TO_CONNECT)
    except httpx.TransportError:
        logger.warning("The Hub cannot be reached, so only what is on disk is used. HF_HUB_OFFLINE=0 keeps trying.")
        os.environ["HF_HUB_OFFLINE"], constants.HF_HUB_OFFLINE = "1", True
