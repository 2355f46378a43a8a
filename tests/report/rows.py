"""Answers to report on."""

import json

import numpy as np

from rlmf.analysis.evidence import read_evidence
from rlmf.analysis.summarising import summarise

G = np.random.default_rng(0).integers(0, 11, 120) / 10


def answers(system, c, g=G, correct=None, first=0, **more):
    """Unless `correct` is given, the consistent answers are the right ones."""
    right = np.asarray(g) > 0.5 if correct is None else np.broadcast_to(correct, len(g))
    return [
        {"id": str(first + i), "question": f"Q{first + i}?", "system": system, "dataset": "d", "correct": bool(y)}
        | {"sentences": [{"text": "Lima.", "expressed": float(stated), "intrinsic": float(each)}]}
        | more
        for i, (stated, each, y) in enumerate(zip(np.broadcast_to(c, len(g)), g, right, strict=True))
    ]


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def summary_of(*paths, split="test", error_rate=None, baseline=None):
    return summarise(read_evidence(paths, split, baseline), error_rate)


def plain(system, **more):
    """Answers of a model that was asked for no confidence."""
    rows = answers(system, G, expressed_by="none", **more)
    return [row | {"sentences": [row["sentences"][0] | {"expressed": None}]} for row in rows]


def run_folder(path, systems, settings=None, config="{}"):
    """As the pipeline records a run: only what is trained by RL rests on the `train.` settings."""
    settings = settings or {}
    before_rl = {key: value for key, value in settings.items() if not key.startswith("train.")}
    stages = {"sft": {"fingerprint": before_rl}, "train": {"fingerprint": settings}}
    for system, rows in systems.items():
        write(path / (output := f"eval/{system}/d.jsonl"), rows)
        fingerprint = settings if system == "rlmf" else before_rl
        stages[f"evaluate:{system}"] = {"fingerprint": fingerprint, "outputs": [output], "lines": {output: len(rows)}}
    write(path / "run.json", [{"format": 1, "stages": stages}])
    (path / "config.yaml").write_text(config)
    return path
