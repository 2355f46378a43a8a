"""Which RL settings help the demo, on validation only. Run it again to resume.

python -m benchmarks.remedies runs/remedies [CREDIT,LOSS,RATE ...]
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

# Each is a credit, a confidence_loss and a learning rate.
REMEDIES = ["all,0,2e-4", "confidence,0,2e-4", "confidence,2,2e-4", "confidence,10,2e-4"]
KEYS = ["train.credit", "train.confidence_loss", "train.learning_rate"]


def run(folder: Path, settings: list[str]) -> None:
    options = [
        word
        for setting in ["evaluate.split=validation", "evaluate.max_questions=352", *settings]
        for word in ("--set", setting)
    ]
    command = [sys.executable, "-m", "rlmf", "run", "demo", "--out", str(folder), *options]
    subprocess.run(command, check=True, stdout=sys.stderr)


def row(name: str, folder: Path) -> str:
    summary = json.loads((folder / "summary.json").read_text())
    result = summary["results"][-1]
    figures = [result[key] for key in ("cmfg_star", "constant_cmfg_star", "rank_correlation", "accuracy")]
    gains = [
        "{:+.3f} [{:+.3f}, {:+.3f}]".format(gain["value"], *gain["interval"])
        for difference in summary["differences"]
        for gain in difference["cmfg_star_by_readout"].values()
    ]
    cells = [name, *(f"{figure:.3f}" for figure in [*figures, result["intrinsic_mean"]]), *(gains or ["", ""])]
    return f"| {' | '.join(cells)} |"


def main(root: Path, names: list[str]) -> None:
    start = root / "pre-sft"
    run(start, ["train=null"])
    print("| Remedy | cMFG* | Constant | Rank correlation | Accuracy | Mean g | Gain, expected | Gain, sampled |")
    print("| --- " * 8 + "|")
    print(row(start.name, start), flush=True)
    for name in names:
        if not (root / name).exists():
            # Our files are replaced and never rewritten, so a hard link is as good as a copy.
            shutil.copytree(start, root / name, copy_function=os.link, ignore=shutil.ignore_patterns(".locks"))
        run(
            root / name,
            ["train.max_steps=30"] + [f"{key}={value}" for key, value in zip(KEYS, name.split(","), strict=True)],
        )
        print(row(name, root / name), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or REMEDIES)
