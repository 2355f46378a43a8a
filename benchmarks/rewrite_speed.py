"""How long `rlmf rewrite` takes with templates, from the command line, start-up included.

python -m benchmarks.rewrite_speed
"""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rlmf.core.tags import tag

ANSWERS, RUNS = 10_000, 3
SENTENCES = (
    "The bridge at Lima was opened in {}.",
    "However, it carried only {} people in its first year, far fewer than the city had hoped.",
    "Maria Okafor designed {} of its arches.",
    "{}.",
    "Open Settings and choose option {}.",
)


def seconds_to_rewrite(sentences: int) -> tuple[float, float]:
    """By the clock, and of processor time, which is less on a busy machine."""
    luck = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        answers = Path(folder, "answers.jsonl")
        with answers.open("w") as file:
            for number in range(ANSWERS):
                texts = [text.format(luck.randrange(2000)) for text in luck.sample(SENTENCES, sentences)]
                tagged = " ".join(tag(text, f"{luck.random():.2f}") for text in texts)
                print(json.dumps({"question": f"What about bridge {number} in Lima?", "text": tagged}), file=file)
        command = [sys.executable, "-m", "rlmf", "rewrite", str(answers), "-o", f"{folder}/hedged.jsonl"]
        started, before = time.perf_counter(), _processor_time()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - started, _processor_time() - before


def _processor_time() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    for length in (1, 3, 5):
        clock, processor = sorted(seconds_to_rewrite(length) for _ in range(RUNS))[RUNS // 2]
        print(f"{ANSWERS} answers of {length} sentences: {clock:.1f} s, {processor:.1f} s of processor time")
