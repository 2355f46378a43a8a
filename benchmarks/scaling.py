"""Whether ten times the input costs about ten times as much, for reading questions and for parsing tags.

python -m benchmarks.scaling
"""

import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from rlmf import parse
from rlmf.core.tags import tag
from rlmf.data.questions import read_questions
from rlmf.data.settings import DataSettings
from rlmf.data.splits import split_questions

LINES: dict[str, tuple[str, Callable[[int], str]]] = {
    "CSV": ("question,answer\n", lambda n: f"What is {n} plus one?,{n + 1}\n"),
    "JSON Lines": ("", lambda n: json.dumps({"question": f"What is {n} plus one?", "answer": n + 1}) + "\n"),
}
TAGS = {"pairs": tag("a", "0.5"), "opening tags": "<sentence>", "confidences": "<confidence>1</confidence>"}


def seconds_to_load(kind: str, rows: int) -> float:
    """To read and split a file of so many made-up questions. Writing it is not timed."""
    header, line = LINES[kind]
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "questions").open("w") as file:
            file.write(header)
            file.writelines(map(line, range(rows)))
        settings, started = DataSettings(source=file.name), time.perf_counter()
        splits = split_questions(read_questions(settings), settings, seed=0)
        assert sum(map(len, splits.values())) == rows
        return time.perf_counter() - started


def seconds_to_parse(piece: str, characters: int) -> float:
    """For a text of about that length, which repeats one piece."""
    text, started = piece * (characters // len(piece)), time.perf_counter()
    parse(text)
    return time.perf_counter() - started


def compare(name: str, seconds: Callable[[int], float]) -> None:
    """Print the time for a million, and its ratio to the time for a hundred thousand."""
    small, large = seconds(100_000), seconds(1_000_000)
    print(f"{name}: {large:.2f} s for a million, {large / small:.1f} times as long as for a tenth of that.", flush=True)


if __name__ == "__main__":
    for name, piece in TAGS.items():
        compare(f"Characters of {name}", partial(seconds_to_parse, piece))
    for name in LINES:
        compare(f"Rows of {name}", partial(seconds_to_load, name))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"Peak memory: {peak / 1e9:.2f} GB.")
