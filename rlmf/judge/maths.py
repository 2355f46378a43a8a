"""Maths answers by value.

Math-Verify runs in a process of its own. Its time limits work only on the main thread, and nothing but a kill
interrupts an integer such as 9^{9^{9^9}}.
"""

import atexit
import json
import logging
import re
import select
import subprocess
import sys
import threading
from contextlib import suppress
from functools import lru_cache

from rlmf.judge.final import Final
from rlmf.judge.values import values_given
from rlmf.support.errors import RLMFError

_SECONDS_TO_START = 120
_SECONDS_PER_ANSWER = 3
_MOST_MEMORY = 4 * 2**30
_LONGEST_FORMULA = 2000
_TINY = 1e-3
_NAME_OF_A_LIST = re.compile(r"^\s*[a-z]\s*=(?=[^=]*$)")


class _Worker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        atexit.register(self._stop)

    def ask(self, answer: str, gold: str) -> bool:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._stop()
                command = [sys.executable, "-m", __name__]
                self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
                if not self._read(_SECONDS_TO_START):
                    raise RLMFError("The maths grader did not start. Check that math-verify is installed.")
            print(json.dumps([answer, gold]), file=self._process.stdin, flush=True)
            return self._read(_SECONDS_PER_ANSWER) == "True"

    def _read(self, seconds: float) -> str:
        assert self._process is not None
        assert self._process.stdout is not None
        ready, _, _ = select.select([self._process.stdout], [], [], seconds)
        if not (line := self._process.stdout.readline().strip() if ready else ""):
            self._stop()
        return line

    def _stop(self) -> None:
        if self._process is not None:
            with self._process:
                self._process.kill()
        self._process = None


_worker = _Worker()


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
    return max(len(value), len(gold)) <= _LONGEST_FORMULA and _worker.ask(f"${value}$", gold)


def _bare(latex: str) -> str:
    return re.sub(r"\\(?:text|mbox)\{([^}]*)\}|\s|^\$|\$$", r"\1", latex.strip())


def _serve() -> None:
    import resource
    import signal

    from math_verify import parse, verify

    def equal(answer: str, gold: str) -> bool:
        wanted, given = (parse(text, parsing_timeout=None) for text in (f"${gold}$", answer))
        if not verify(wanted, given, timeout_seconds=None):
            return False
        # Math-Verify rounds, and to it all tiny numbers are equal.
        first, second = wanted[0], given[0]
        if getattr(first, "is_number", False) and getattr(second, "is_number", False):
            with suppress(TypeError):
                first, second = first.doit().evalf(), second.doit().evalf()
                return not (abs(first) < _TINY and abs(first - second) > abs(first) * _TINY)
        return True

    logging.disable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # macOS does not allow this limit.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))
    # The first parse builds the grammar, which must not count against an answer.
    print(equal("0.5", r"\frac{1}{2}"), flush=True)
    for line in sys.stdin:
        # Ends this process even if the one that would kill it has gone.
        signal.alarm(_SECONDS_PER_ANSWER * 10)
        print(equal(*json.loads(line)), flush=True)
        signal.alarm(0)


if __name__ == "__main__":
    _serve()
