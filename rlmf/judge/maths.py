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

from rlmf.core.errors import RLMFError

_SECONDS_TO_START = 120
_SECONDS_PER_ANSWER = 3
_MOST_MEMORY = 4 * 2**30
_LAST_CHARACTERS = 2000
_BEFORE_THE_FINAL_ANSWER = re.compile(r"\bis:?\s|[a-z]:\s")
_COMMAND = re.compile(r"\\(?:text|mbox)\{[^}]*\}|\\[a-zA-Z]+|\{[a-z]*matrix\}")


class _Worker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        atexit.register(self._stop)

    def ask(self, answer: str, gold: str) -> bool:
        with self._lock:
            if self._process is None:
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
def has_the_value(answer: str, gold: str) -> bool:
    """Whether the final answer equals `gold`, which is bare LaTeX. One that takes seconds to value does not."""
    answer = (
        re.sub(r"√\s*(\d+|\w)", r"\\sqrt{\1}", answer[-_LAST_CHARACTERS:]).replace("√", r"\sqrt").replace("π", r"\pi ")
    )
    final = _BEFORE_THE_FINAL_ANSWER.split(answer)[-1].strip().rstrip(".")
    if _bare(final) == _bare(gold):
        return True
    # Math-Verify finds LaTeX only between marks, and a short answer often has none.
    is_one_formula = not re.search(r"[a-zA-Z]{3}|\$", _COMMAND.sub("", final))
    return _worker.ask(f"${final}$" if final and is_one_formula else answer, gold)


def _bare(latex: str) -> str:
    return re.sub(r"\\(?:text|mbox)\{([^}]*)\}|\s|^\$|\$$", r"\1", latex.strip())


def _serve() -> None:
    import resource
    import signal

    from math_verify import parse, verify

    def equal(answer: str, gold: str) -> bool:
        values = (parse(text, parsing_timeout=None) for text in (f"${gold}$", answer))
        return verify(*values, timeout_seconds=None)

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
