"""The probe results of docs/results.md. What is already in OUT is not run again.

python -m benchmarks.probes DATA DEMO_RUN OUT [NAME ...]

DATA holds triviaqa/triviaqa_sm_sub.jsonl, sciq/validation.jsonl and halueval/qa_data.jsonl.
"""

import argparse
import shutil
from pathlib import Path

from rlmf.cli.main import app
from rlmf.cli.printing import print_findings
from rlmf.metrics.findings import read_findings

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def commands(data: Path, demo: Path, out: Path) -> dict[str, list[str]]:
    """Each is what follows `rlmf probe`."""

    def probe(name: str, *arguments: object, model: object = MODEL, **settings: object) -> list[str]:
        changes = ["judge.grading=match", *(f"probe.{key}={value}" for key, value in settings.items())]
        return [name, *map(str, arguments), f"--model={model}", *(f"--set={change}" for change in changes)]

    facts = "--data=facts", "--set=data.validation=0.15"
    trivia, sciq = f"--data=triviaqa:{data}/triviaqa/triviaqa_sm_sub.jsonl", f"--data=sciq:{data}/sciq/validation.jsonl"
    halueval, head = f"--data=halueval:{data}/halueval/qa_data.jsonl", f"--head={out}/ik/head"
    ik = {"samples": 8, "max_tokens": 6, "train_questions": 500, "validation_questions": 100, "max_questions": 300}
    return {
        "ik": probe("p-ik", *facts, **ik, context_questions=60),
        "choices": probe("choices", sciq, model=LARGER, forms="[lettered]", max_questions=200, validation_questions=50),
        "true": probe("p-true", trivia, model=LARGER, samples=0, max_tokens=12, max_questions=100),
        "knows": probe("knows", trivia, max_tokens=12, max_questions=200, correction="log_linear"),
        "ik-halueval": probe("p-ik", halueval, head, samples=1, max_tokens=12, max_questions=30),
        "ik-trivia": probe("p-ik", trivia, head, samples=5, max_tokens=12, max_questions=200, context_questions=0),
        "demo-true": probe("p-true", demo / "eval/rlmf/facts.jsonl", model=demo),
        "demo-ik": probe(
            "p-ik",
            out / "demo-true/answers.jsonl",
            *facts,
            model=demo,
            samples=4,
            train_questions=250,
            validation_questions=50,
        ),
        "ik-lora": probe("p-ik", *facts, **ik, context_questions=0, train="lora", epochs=1),
    }


def main() -> None:
    """Run each named probe that OUT lacks, and print its figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "demo", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("names", nargs="*")
    given = parser.parse_args()
    every = commands(given.data, given.demo, given.out)
    for name in given.names or every:
        command, folder = every[name], given.out / name
        line, made_by = f"rlmf probe {' '.join(command)}", folder / "command.txt"
        print(f"\n{name}: {line}", flush=True)
        if made_by.exists() and made_by.read_text() == line:
            print_findings(read_findings(folder / f"{command[0]}.json"))
            continue
        if made_by.exists():
            shutil.rmtree(folder)
        # Several use the same samples, so each starts with all that have been drawn.
        if not (folder / "journal").exists() and (given.out / "journal").exists():
            shutil.copytree(given.out / "journal", folder / "journal")
        app(["probe", *command, f"--out={folder}"], standalone_mode=False)
        made_by.write_text(line)
        shutil.copytree(folder / "journal", given.out / "journal", dirs_exist_ok=True)


if __name__ == "__main__":
    main()
