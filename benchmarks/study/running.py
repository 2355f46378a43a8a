"""The plan as `rlmf` commands. Several copies of the study can share one folder, and each takes what is left."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from benchmarks.study import plan
from rlmf.cli.main import app
from rlmf.core.records import Question
from rlmf.data.questions import read_questions
from rlmf.data.settings import DataSettings
from rlmf.support.files import read_records, whole, write_records

Task = tuple[str, Callable[[], None]]


@dataclass(frozen=True)
class Study:
    demo: Path
    data: Path
    out: Path
    judge: str

    def run(self, tasks: Sequence[Task]) -> None:
        self._once("questions", self._write_questions)
        for task in tasks:
            self._once(*task, wait=False)

    def on_validation(self) -> Iterator[Task]:
        yield "demo_sft-0", partial(self._evaluate, self.demo / "sft/model", "demo_sft-0", "validation")
        yield "paper_sft-0", lambda: self._evaluate(self._papers_sft() / "sft/model", "paper_sft-0", "validation")
        for arm in plan.ADDITIONS:
            yield f"{arm}-checkpoints", partial(self._checkpoints, arm)

    def on_test(self) -> Iterator[Task]:
        for seed in plan.SEEDS:
            for system, settings in plan.OVER_SEEDS.items():
                yield f"{system}-{seed}", partial(self._tested, system, settings, seed)
        yield "baselines", self._baselines
        yield "paper-0", lambda: self._evaluate(self._addition("paper"), "paper", "test")
        for system, strategy in plan.STRATEGIES.items():
            yield f"{system}-0", partial(self._tested, system, [*plan.SELECTION, f"select.strategy={strategy}"])

    def _write_questions(self) -> None:
        def of_the_demo(split: str) -> list[Question]:
            return list(read_records(self.demo / "data" / f"{split}.jsonl", Question))

        folder = self.out / "questions"
        write_records(folder / "validation/facts.jsonl", of_the_demo("validation")[: plan.VALIDATION_QUESTIONS])
        write_records(folder / "test/facts.jsonl", of_the_demo("test")[plan.DEMO_TEST])
        for name, source in plan.OTHER_SETS.items():
            questions = read_questions(DataSettings(source=source.format(self.data)))
            write_records(folder / "test" / f"{name}.jsonl", questions[: plan.OTHER_QUESTIONS])

    def _papers_sft(self) -> Path:
        folder = self.out / "runs/paper_sft"

        def train() -> None:
            if not folder.exists():
                # The drafts are the demo's. Our files are replaced and never rewritten, so a link is as good as a copy.
                with whole(folder) as copy:
                    shutil.copytree(self.demo, copy, copy_function=os.link, ignore=shutil.ignore_patterns(".*"))
            self._rlmf(["sft", plan.CONFIG, "--overwrite"], folder, plan.PAPERS_SFT)

        self._once("paper_sft", train)
        return folder

    def _addition(self, arm: str) -> Path:
        saving = [f"train.save_steps={plan.checkpoints(arm)[0]}", "train.save_total_limit=null"]
        return self._trained(arm, self._papers_sft(), [*plan.ADDITIONS[arm], *saving])

    def _checkpoints(self, arm: str) -> None:
        for step in plan.checkpoints(arm):
            self._evaluate(self._addition(arm) / f"train/checkpoint-{step}", f"{arm}-{step}", "validation")

    def _tested(self, system: str, settings: Sequence[str], seed: int = 0) -> None:
        self._evaluate(self._trained(f"{system}-{seed}", self.demo, [*settings, f"seed={seed}"]), system, "test", seed)

    def _baselines(self) -> None:
        files = ", ".join(map(str, self._files("test")))
        settings = [f"evaluate.baselines=[{plan.PROMPT}, fut]", f"evaluate.data=[{files}]", "train=null"]
        settings += [f"sft.from_run={self.demo}", f"evaluate.samples={plan.SAMPLES}"]
        self._rlmf(["run", plan.CONFIG], self.out / "test/baselines", settings)

    def _trained(self, name: str, start: Path, settings: Sequence[str]) -> Path:
        folder, settings = self.out / "runs" / name, [f"sft.from_run={start}", "evaluate=null", *settings]
        self._once(f"train-{name}", partial(self._rlmf, ["run", plan.CONFIG], folder, settings))
        return folder

    def _evaluate(self, model: Path, system: str, split: str, seed: int = 0) -> None:
        command = ["evaluate", f"--model={model}", *(f"--data={file}" for file in self._files(split))]
        settings = [f"evaluate.system={system}", f"evaluate.samples={plan.SAMPLES}", f"seed={seed}"]
        self._rlmf(command, self.out / split / f"{system}-{seed}", [*settings, "judge.grading=match"])

    def _files(self, split: str) -> list[Path]:
        return sorted((self.out / "questions" / split).glob("*.jsonl"))

    def _rlmf(self, command: Sequence[str], out: Path, settings: Sequence[str]) -> None:
        """In this process, which has paid for the imports."""
        shared = plan.EVERY_RUN if plan.CONFIG in command else ()
        words = [*command, f"--out={out}", f"--judge={self.judge}", *(f"--set={s}" for s in [*shared, *settings])]
        print(f"\nrlmf {' '.join(words)}", file=sys.stderr, flush=True)
        if app(words, standalone_mode=False):
            sys.exit("Stopped. Run the same command to go on.")

    def _once(self, name: str, work: Callable[[], None], *, wait: bool = True) -> None:
        done = self.out / "done" / name
        done.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(f"{done}.lock").acquire(blocking=wait)
        except Timeout:
            return
        with lock:
            if not done.exists():
                work()
                done.touch()
