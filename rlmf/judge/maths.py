"""Maths answers by value.

Math-Verify runs in a process of its own. Its time limits work only on the main thread, and nothing but a kill
interrupts an integer such as 9^{9^{9^9}}.
"""

import logging
import re
import signal
import threading
from concurrent.futures import wait
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from pebble import ProcessExpired, ProcessPool

from rlmf.judge.final import Final
from rlmf.judge.values import values_given
from rlmf.support.errors import RLMFError

logger = logging.getLogger(__name__)

_SECONDS_TO_START = 120
_SECONDS_PER_ANSWER = 3
_MOST_MEMORY = 4 * 2**30
_LONGEST_FORMULA = 2000
_TINY = 1e-3
_NAME_OF_A_LIST = re.compile(r"^\s*[a-z]\s*=(?=[^=]*$)")
_ONE_AT_A_TIME = threading.Lock()


@lru_cache(4096)
def has_the_value(question: str, answer: Final, gold: str) -> bool:
    """Whether the final answer equals `gold`, which is bare LaTeX. One that takes seconds to value does not."""
    if _bare(answer.text.rstrip(".")) == _bare(gold):
        return True
    values = values_given(question, answer)
    # "1 or 4" is the answer where there are two roots, and "18 or 18.00" is one guess.
    return bool(values) and (
        _equal(", ".join(values), gold) or (1 < len(values) < 4 and all(_equal(value, gold) for value in values))
    )


def _equal(value: str, gold: str) -> bool:
    if _bare(value) == _bare(gold):
        return True
    # Math-Verify takes "x = 1, 4, 9" for its last value alone.
    value, gold = (_NAME_OF_A_LIST.sub("", each) if "," in each else each for each in (value, gold))
    return max(len(value), len(gold)) <= _LONGEST_FORMULA and _verified_in_time(value, gold)


def _bare(latex: str) -> str:
    return re.sub(r"\\(?:text|mbox)\{([^}]*)\}|\s|^\$|\$$", r"\1", latex.strip())


def _verified_in_time(value: str, gold: str) -> bool:
    with _ONE_AT_A_TIME:
        # A worker that dies between answers takes its pool with it.
        for _ in range(2):
            try:
                verdict = _pool().schedule(_verify, (value, gold), timeout=_SECONDS_PER_ANSWER)
                if wait([verdict], _SECONDS_TO_START).done:
                    return verdict.result()
            except (TimeoutError, ProcessExpired, MemoryError, RecursionError):
                return False
            except RuntimeError as error:
                logger.debug("The maths grader starts again: %s", error)
            _pool().stop()
            _pool.cache_clear()
    raise RLMFError("The maths grader did not start. Check that math-verify is installed.")


@cache
def _pool() -> ProcessPool:
    from joblib.externals.loky.backend import get_context

    # A fork is unsafe beside torch's threads, and Python's own spawn would run the user's script again.
    return ProcessPool(1, initializer=_prepare_the_worker, context=get_context("loky"))


def _prepare_the_worker() -> None:
    import resource

    logging.disable()
    # macOS does not allow this limit.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))
    # The first parse builds the grammar, which must not count against an answer.
    _verify("0.5", r"\frac{1}{2}")


def _verify(value: str, gold: str) -> bool:
    from math_verify import parse, verify

    # Ends this process even if the one that would kill it has gone.
    signal.alarm(_SECONDS_PER_ANSWER * 10)
    try:
        wanted, given = (parse(f"${text}$", parsing_timeout=None) for text in (gold, value))
        return verify(wanted, given, timeout_seconds=None) and not _are_tiny_and_unlike(wanted[0], given[0])
    finally:
        signal.alarm(0)


def _are_tiny_and_unlike(first: Any, second: Any) -> bool:
    """Math-Verify rounds, and to it all tiny numbers are equal."""
    if getattr(first, "is_number", False) and getattr(second, "is_number", False):
        with suppress(TypeError):
            first, second = first.doit().evalf(), second.doit().evalf()
            return bool(abs(first) < _TINY and abs(first - second) > abs(first) * _TINY)
    return False
