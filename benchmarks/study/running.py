"""The plan as `rlmf` commands. Several copies of the study can share one folder, and each takes what is left."""

import json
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
from rlmf.data.questions import read_questions
from rlmf.data.settings import DataSettings
from rlmf.pipeline.config import load_config
from rlmf.support.files import whole, write_records

Task = tuple[str, Callable[[], None]]


@dataclass(frozen=True)
class Study:
    """Each part yields its tasks, and a file in `out/done` marks a task as finished."""

    demo: Path
    """A finished run of the demo, which is the first seed."""
    data: Path
    out: Path
    judge: str

    def run(self, tasks: Sequence[Task]) -> None:
        """Do the tasks that are neither finished nor taken by another copy."""
        for task in tasks:
            self._once(*task, wait=False)

    def seeds(self) -> Iterator[Task]:
        """The demo's recipe on each seed, and the untrained model for its accuracy."""
        for seed in plan.SEEDS:
            yield f"seeds-rlmf-{seed}", partial(self._a_seed, seed)
            yield f"seeds-base-{seed}", partial(self._untrained, seed)

    def calls(self) -> Iterator[Task]:
        """Pre-SFT with more and with fewer judged answers."""
        yield "calls-demo", partial(self._evaluate, self.demo / "sft/model", "calls", "demo")
        for arm, settings in plan.CALLS.items():
            yield f"calls-{arm}", partial(self._pre_sft_alone, arm, settings)

    def kinds(self) -> Iterator[Task]:
        """Whether the stated number carries over to TriviaQA, with and without NQ among the teacher's questions."""
        yield "kinds", self._other_kinds

    def trial(self) -> Iterator[Task]:
        """RLMF, GRPO and the shuffled control, from the same start on each seed."""
        for seed in plan.SEEDS:
            yield f"trial-start-{seed}", partial(self._the_start, seed)
            for arm in plan.ARMS:
                yield f"trial-{arm}-{seed}", partial(self._an_arm, arm, seed)

    @property
    def _test(self) -> Path:
        return self.demo / "data/test.jsonl"

    def _recipe(self, seed: int) -> Path:
        return self._trained(f"demo-{seed}", [f"seed={seed}"]) if seed else self.demo

    def _a_seed(self, seed: int) -> None:
        self._evaluate(self._recipe(seed) / "train/model", "seeds", "rlmf", seed)

    def _untrained(self, seed: int) -> None:
        """Asked as the demo asks it."""
        config = load_config(str(self.demo / "config.yaml"))
        assert config.sft is not None
        asked = config.sft.drafts.model_dump(include={"instruction", "examples"}) | {"sampling": dict(config.sampling)}
        settings = [f"{key}={json.dumps(value)}" for key, value in asked.items()]
        settings += [
            "readout=tokens",
            "evaluate.samples=1",
            "judge.grading=match",
            "evaluate.system=base",
            f"seed={seed}",
        ]
        self._rlmf(
            ["evaluate", f"--model={config.model}", f"--data={self._test}"], self.out / f"seeds/base-{seed}", settings
        )

    def _pre_sft_alone(self, arm: str, settings: Sequence[str]) -> None:
        self._evaluate(self._trained(arm, [*settings, "train=null"]) / "sft/model", "calls", arm)

    def _other_kinds(self) -> None:
        file, source = self.out / "questions/triviaqa.jsonl", DataSettings(source=plan.ANOTHER_KIND.format(self.data))
        write_records(file, read_questions(source)[: plan.ANOTHER_KINDS_QUESTIONS])
        mixed = self._varied(self.demo, "other-kinds", [each.format(self.data) for each in plan.OTHER_KINDS])
        for system, run in {"demo": self.demo, "other-kinds": mixed}.items():
            self._evaluate(run / "sft/model", "kinds", system, file=file)

    def _start(self, seed: int) -> Path:
        return self._varied(self._recipe(seed), f"start-{seed}", [*plan.START, f"seed={seed}"])

    def _the_start(self, seed: int) -> None:
        self._evaluate(self._start(seed) / "sft/model", "trial", "start", seed)

    def _an_arm(self, arm: str, seed: int) -> None:
        settings = [f"sft.from_run={self._start(seed)}", *plan.RL, *plan.ARMS[arm], f"seed={seed}"]
        self._evaluate(self._trained(f"{arm}-{seed}", settings) / "train/model", "trial", arm, seed)

    def _trained(self, name: str, settings: Sequence[str]) -> Path:
        folder = self.out / "runs" / name
        self._once(f"train-{name}", partial(self._rlmf, ["run", plan.CONFIG], folder, [*plan.EVERY_RUN, *settings]))
        return folder

    def _varied(self, run: Path, name: str, settings: Sequence[str]) -> Path:
        """The run's pre-SFT, redone from the first stage that the settings change."""
        folder = self.out / "runs" / name

        def train() -> None:
            if not folder.exists():
                # Our files are replaced and never rewritten, so a link is as good as a copy.
                with whole(folder) as copy:
                    shutil.copytree(run, copy, copy_function=os.link, ignore=shutil.ignore_patterns(".*"))
            self._rlmf(["sft", str(folder), "--overwrite"], folder, settings)

        self._once(f"train-{name}", train)
        return folder

    def _evaluate(self, model: Path, part: str, system: str, seed: int = 0, file: Path | None = None) -> None:
        command = ["evaluate", f"--model={model}", f"--data={file or self._test}"]
        settings = [*plan.EVALUATION, f"evaluate.system={system}", f"seed={seed}"]
        self._rlmf(command, self.out / part / f"{system}-{seed}", settings)

    def _rlmf(self, command: Sequence[str], out: Path, settings: Sequence[str]) -> None:
        """In this process, which has paid for the imports."""
        words = [*command, f"--out={out}", f"--judge={self.judge}", *(f"--set={each}" for each in settings)]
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
