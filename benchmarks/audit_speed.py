"""`rlmf run audit` with no cached verdict, by stage, against plain `generate` of its samples alone.

python -m benchmarks.audit_speed [--out runs/audit] [--slice 8]

The models should be downloaded already. `generate` is timed on a slice of the questions, and scaled up. For a CPU
with neither bf16 nor AVX-512, set ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.sampling_speed import plain_generate
from rlmf.core.records import Question
from rlmf.models.engine import ONE_COPY
from rlmf.models.model import Model
from rlmf.pipeline.config import load_config
from rlmf.runs import RunFolder
from rlmf.support.environment import prepare_environment
from rlmf.support.files import read_records


def cold_audit(run: RunFolder) -> float:
    """The command's seconds by the clock, from its start to its exit."""
    with tempfile.TemporaryDirectory() as cache:
        command, started = [sys.executable, "-m", "rlmf", "run", "audit", "-o", str(run.path)], time.perf_counter()
        subprocess.run(command, env=os.environ | {"RLMF_CACHE": cache}, check=True)
        return time.perf_counter() - started


def by_stage(run: RunFolder, whole: float) -> dict[str, float]:
    """Seconds, from the run's own record."""
    stages = {name.partition(":")[0]: entry for name, entry in run.record().stages.items()}
    judging = float((stages["evaluate"].judge_cost or {})["seconds"])
    parts = {
        "sampling": (stages["evaluate"].seconds or 0) - judging,
        "judging": judging,
        "hidden states and fits": stages["calibrate"].seconds or 0,
    }
    return parts | {"start-up and report": whole - sum(parts.values())}


def generate_alone(run: RunFolder, count: int) -> float:
    """The seconds that `generate` would take for all the run's samples, at the better of two batch sizes."""
    config = load_config(str(run.config))
    assert config.evaluate is not None
    [answers] = run.path.glob("eval/*/facts.jsonl")
    questions, model = list(read_records(answers, Question)), Model(config.model, config.profile, engine=ONE_COPY)
    some, samples = questions[:count], 1 + config.evaluate.samples
    plain_generate(model, some[:1], 1, samples=1)
    return min(plain_generate(model, some, at_once, samples) for at_once in (2, 8)) * len(questions) / len(some)


def main() -> None:
    """Print the times and their ratio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="Keep the run in this new folder.")
    parser.add_argument("--slice", type=int, default=8, help="How many questions `generate` answers.")
    given = parser.parse_args()
    if given.out and given.out.exists():
        parser.error(f"{given.out} exists, so the audit would not start cold. Name a new folder.")
    with tempfile.TemporaryDirectory() as scratch:
        run = RunFolder(given.out or Path(scratch, "audit"))
        whole = cold_audit(run)
        parts = ", ".join(f"{name} {seconds:.0f} s" for name, seconds in by_stage(run, whole).items())
        print(f"The audit: {whole:.0f} s ({parts}).", flush=True)
        prepare_environment()
        plain = generate_alone(run, given.slice)
    print(f"Plain generate, for the samples alone: {plain:.0f} s, {plain / whole:.1f} times as long as the audit.")


if __name__ == "__main__":
    main()
