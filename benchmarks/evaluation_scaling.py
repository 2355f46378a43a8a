"""The time and peak memory of `rlmf evaluate` at ten times the questions, each with a cold cache.

python -m benchmarks.evaluation_scaling runs/demo/sft/model [--questions 32]
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from rlmf.runs import RunFolder


def measure(model: str, questions: int) -> tuple[float, float, float]:
    """The seconds of the command and of its stage on the test split, and the gigabytes of all its processes."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "rlmf", "evaluate", f"--model={model}", "--data=facts", f"--out={folder}/run"]
        command += [f"--set=evaluate.max_questions={questions}", "--set=judge.grading=match"]
        started, peak = time.perf_counter(), 0
        with psutil.Popen(command, env=os.environ | {"RLMF_CACHE": folder}, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    peak = max(peak, sum(each.memory_info().rss for each in family))
                time.sleep(0.2)
        stages = RunFolder(Path(folder, "run")).record().stages
        [seconds] = (stage.seconds for name, stage in stages.items() if re.match("evaluate:.+:test", name))
        assert seconds is not None
        return time.perf_counter() - started, seconds, peak / 1e9


def main() -> None:
    """Print each cost at both sizes, and their ratio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--questions", type=int, default=32)
    given = parser.parse_args()
    few, many = (measure(given.model, count) for count in (given.questions, 10 * given.questions))
    for name, small, large in zip(("The command, s", "Its stage, s", "Peak memory, GB"), few, many, strict=True):
        print(f"{name}: {small:.2f} and {large:.2f}, {large / small:.2f} times as much.")


if __name__ == "__main__":
    main()
