"""The study of docs/results.md. Run it again to resume, or twice at once with OMP_NUM_THREADS=1 to use two cores.

    rlmf run demo
    python -m benchmarks.study runs/demo DATA runs/study [seeds] [calls] [kinds] [trial] [figures]

DATA holds triviaqa/triviaqa_sm_sub.jsonl and nq-open/NQ-open.dev.jsonl, which only `kinds` reads.
"""

import argparse
import logging
from contextlib import redirect_stdout
from pathlib import Path
from sys import stderr

from benchmarks.study.running import Study
from rlmf.judge.local import serving
from rlmf.judge.settings import JudgeSettings
from rlmf.support.environment import prepare_environment
from rlmf.support.progress import log_to_stderr

PARTS = {"seeds": Study.seeds, "calls": Study.calls, "kinds": Study.kinds, "trial": Study.trial}


def main() -> None:
    """Run the named parts in order, each with a judge of its own."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("demo", "data", "out"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("parts", nargs="*", default=[*PARTS, "figures"])
    given = parser.parse_args()
    prepare_environment()
    log_to_stderr(logging.INFO)
    for part in given.parts:
        if part == "figures":
            from benchmarks.study.figures import show

            show(given.demo, given.out)
            continue
        with serving(JudgeSettings()) as judge, redirect_stdout(stderr):
            study = Study(given.demo, given.data, given.out, judge.urls[0])
            study.run(list(PARTS[part](study)))


if __name__ == "__main__":
    main()
