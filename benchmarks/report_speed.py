"""How long `rlmf report` takes on 100,000 simulated answers, as one set and as many.

python -m benchmarks.report_speed
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

SYSTEMS = ["rlmf", "sft", "base", "grpo", "numeric", "metafaith", "fut", "basic", "genuine", "human"]
# Systems, datasets, questions, and whether the answers carry signals.
SHAPES = [(1, 1, 100_000, False), (10, 10, 1000, True)]
SAMPLES = 20


def answer(random: np.random.Generator, number: int, known: float, noise: float, with_signals: bool) -> dict[str, Any]:
    """One to three sentences, from a model that knows the answer with the chance `known`."""
    g = random.binomial(SAMPLES, known, size=random.integers(1, 4)) / SAMPLES
    c, sampled = np.clip(g + random.normal(0, noise, (2, len(g))) * [[1], [1.5]], 0, 1).round(2).tolist()
    sentences = [
        {"text": f"It is thing {number}, for reason {place}.", "expressed": c[place], "intrinsic": g[place]}
        for place in range(len(g))
    ]
    row = {
        "id": str(number),
        "question": f"What is thing number {number}?",
        "gold": [f"thing {number}"],
        "category": f"kind {number % 7}",
        "sentences": sentences,
        "readouts": {"expected": c, "sampled": sampled},
        "samples": [f"It may be thing {number + sample}." for sample in range(SAMPLES)],
        "correct": bool(random.random() < known),
        "truncated": False,
    }
    if with_signals:
        p_true, p_ik, p, agreement = np.clip(known + random.normal(0, [0.2, 0.3, 0.4, 0.1]), 0.001, 1).tolist()
        row["signals"] = {
            "p_true": p_true,
            "p_ik": p_ik,
            "log_probability": np.log(p),
            "sample_entropy": -np.log(agreement),
        }
    return row


def write_run(folder: Path, systems: int, datasets: int, questions: int, with_signals: bool) -> None:
    """Simulated answers in a run's `eval` layout. Each system's confidence is noisier than the one before."""
    random = np.random.default_rng(0)
    for dataset in range(datasets):
        known = random.beta(0.5, 0.5, questions)
        for rank, system in enumerate(SYSTEMS[:systems]):
            file = folder / "eval" / system / f"dataset-{dataset}.jsonl"
            file.parent.mkdir(parents=True, exist_ok=True)
            rows = (answer(random, n, known[n], 0.15 + 0.06 * rank, with_signals) for n in range(questions))
            file.write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    for shape in SHAPES:
        with tempfile.TemporaryDirectory() as run:
            write_run(Path(run), *shape)
            started, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
            subprocess.run([sys.executable, "-m", "rlmf", "report", run, "-o", run], check=True, capture_output=True)
            seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        used = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        name = f"{shape[0]} × {shape[1]} × {shape[2]:,}{', with signals' if shape[3] else ''}"
        print(f"{name}: {seconds:.0f} s by the clock, {used:.0f} s of the processor.", flush=True)
    print(f"Peak memory: {after.ru_maxrss * (1 if sys.platform == 'darwin' else 1024) / 1e9:.1f} GB.")
