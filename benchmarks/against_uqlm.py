"""One generation of ours beside UQLM's scorers: AUROC for being right, and the time an answer takes.

pip install --no-deps uqlm==0.6.7 bert-score sentence-transformers && pip install langchain-core optuna
python -m benchmarks.against_uqlm runs/demo 300 [--system base] [--nli facebook/bart-large-mnli]

Every scorer ranks the same answers to the run's test questions, on which nothing was fitted. UQLM has its default
scorers, and each is charged only for its own work. Its samples come from our sampler, which reads a prompt once for all
six answers, both at the run's temperature and at UQLM's own of 1. It sees no tags, and its pauses are taken out. An
interrupted run goes on where it stopped.
"""

import argparse
import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass, field
from functools import partial
from io import StringIO
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import numpy as np

from rlmf import Scorer
from rlmf.analysis.shipped import shipped_system
from rlmf.core.records import Question
from rlmf.core.tags import find_pairs, plain_text
from rlmf.judge.client import Judge
from rlmf.judge.grading import grade
from rlmf.judge.local import DEFAULT_JUDGE, serving
from rlmf.judge.settings import JudgeSettings
from rlmf.metrics.arrays import Floats
from rlmf.metrics.bootstrap import Estimate, ResampledCalibration, estimates
from rlmf.models.engine import Completion
from rlmf.runs import RunFolder
from rlmf.support.environment import prepare_environment
from rlmf.support.files import read_records
from rlmf.support.journal import Journal, key_for
from rlmf.support.progress import in_batches

Result = TypeVar("Result")

SAMPLES = 5
WHITE_BOX = ("sequence_probability", "min_probability")
BY_NLI, WITHOUT_NLI = ("semantic_negentropy", "noncontradiction"), ("exact_match", "cosine_sim")
# UQLM takes every NLI model to have its labels in this order.
LABELS = ("contradiction", "neutral", "entailment")


@dataclass
class Measured:
    """Of some questions, by scorer."""

    correct: list[bool | None] = field(default_factory=list)
    scores: dict[str, list[float | None]] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)

    def add(self, name: str, scores: Sequence[float | None], seconds: float) -> None:
        """Append one scorer's scores and time. NaN becomes None."""
        self.scores.setdefault(name, []).extend(None if s is None or np.isnan(s) else float(s) for s in scores)
        self.seconds[name] = self.seconds.get(name, 0) + seconds

    def extend(self, other: "Measured") -> None:
        """Append another batch of questions."""
        self.correct += other.correct
        for name, scores in other.scores.items():
            self.add(name, scores, other.seconds[name])


class Contest:
    """Our `Scorer` and UQLM's scorers, each loaded once."""

    def __init__(self, run: Path, system: str | None, nli_models: Sequence[str], judge: Judge) -> None:
        from uqlm import WhiteBoxUQ

        self._scorer, self._judge = Scorer(run, system=system), judge
        self._tagged = shipped_system(run, system).measured.writes_tags
        self._white_box = WhiteBoxUQ(scorers=list(WHITE_BOX))
        self._temperatures = sorted({self._scorer.model.profile.sampling.temperature, 1.0})
        scorers = [(name, None) for name in WITHOUT_NLI] + [(name, nli) for nli in nli_models for name in BY_NLI]
        # One for each row, so that none is served from another's cache of pairs.
        self._black_boxes = {
            temperature: {f"{name} by {nli}" if nli else name: black_box(name, nli) for name, nli in scorers}
            for temperature in self._temperatures
        }

    def measure(self, questions: Sequence[Question]) -> Measured:
        """Answer one batch, and have every scorer rank those same answers."""
        model = self._scorer.model
        with ThreadPoolExecutor(len(questions)) as pool:
            replies, seconds = timed(lambda: list(pool.map(lambda q: self._scorer.ask(q, seed=seed_of(q)), questions)))
        texts = [plain_text(reply.text) for reply in replies]
        found = Measured(grade(self._judge, list(zip(questions, texts, strict=True))))
        found.add("rlmf confidence", [reply.confidence for reply in replies], seconds)
        found.add("rlmf p_correct", [reply.p_correct for reply in replies], seconds)

        # It would have written the answer itself, so it is charged for one generation and not for reading ours.
        _, writing = timed(partial(model.sample, questions, 1, 0, 1, tagged=False))
        read = model.score(questions, [reply.text for reply in replies], tagged=self._tagged)
        logprobs = [logprobs_of(each, self._tagged) for each in read]
        result, seconds = timed(lambda: asyncio.run(self._white_box.score(logprobs, show_progress_bars=False)))
        for name in WHITE_BOX:
            found.add(f"UQLM white-box {name}", result.data[name], writing + seconds)

        for temperature, black_boxes in self._black_boxes.items():
            samples, writing = timed(partial(self._samples, questions, temperature))
            for name, uq in black_boxes.items():
                # Its clustering draws a progress bar regardless.
                with patch("time.sleep"), redirect_stdout(StringIO()):
                    result, seconds = timed(partial(uq.score, list(texts), list(samples), show_progress_bars=False))
                label = f"UQLM {SAMPLES} samples at {temperature:g}, {name}"
                found.add(label, result.data[name.split()[0]], writing + seconds)
        return found

    def _samples(self, questions: Sequence[Question], temperature: float) -> list[list[str]]:
        """One more is drawn, for the time that the answer itself would take."""
        model, profile = self._scorer.model, self._scorer.model.profile
        sampling = profile.sampling.model_copy(update={"temperature": temperature})
        model.profile = profile.model_copy(update={"sampling": sampling})
        try:
            groups = model.sample(questions, 1 + SAMPLES, 0)
        finally:
            model.profile = profile
        return [[plain_text(each.text) for each in group[1:]] for group in groups]


def black_box(scorer: str, nli_model: str | None) -> Any:
    """One of UQLM's scorers that compare samples, with the NLI model's labels in UQLM's order."""
    from uqlm import BlackBoxUQ

    # With `use_best` it would score another answer than the one that is graded.
    uq = BlackBoxUQ(scorers=[scorer], use_best=False, nli_model_name=nli_model)
    if nli_model:
        [model] = {each.nli.model for each in uq.scorer_objects.values()}
        places = {label.lower(): place for place, label in model.config.id2label.items()}
        order = [places[label] for label in LABELS]
        model.register_forward_hook(lambda _model, _inputs, output: type(output)(logits=output.logits[:, order]))
    return uq


def logprobs_of(completion: Completion, tagged: bool) -> list[dict[str, Any]]:
    """As a server would list them, but for tags and confidences, which would only blur UQLM's scores."""
    tokens, pairs = completion.tokens or [], find_pairs(completion.text) if tagged else []
    said = [(span.start, span.end) for span, _ in pairs] or [(-1, len(completion.text))]
    ends = accumulate(len(token.text) for token in tokens)
    return [
        {"token": token.text, "logprob": token.logprob}
        for token, end in zip(tokens, ends, strict=True)
        if token.logprob is not None and any(start < end and end - len(token.text) < stop for start, stop in said)
    ]


def seed_of(question: Question) -> int:
    """The same whichever batch the question falls in."""
    return int(key_for(question.question)[:7], 16)


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    """The result, and the seconds by the clock."""
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def table(measured: Measured) -> str:
    """An answer that a scorer gives no score ranks last. The differences are paired, by question."""
    correct = np.array(measured.correct, dtype=float)
    graded = ~np.isnan(correct)
    count, right = int(graded.sum()), int(np.nansum(correct))
    if right in (0, count):
        return f"{right} of {count} graded answers are right, so there is no AUROC. Take more questions."
    aurocs = {
        name: ResampledCalibration(np.array([s or 0 for s in scores])[graded], correct[graded], np.arange(count))
        for name, scores in measured.scores.items()
        if any(score is not None for score in scores)
    }
    ours = "rlmf p_correct" if "rlmf p_correct" in aurocs else "rlmf confidence"

    def statistics(counts: Floats) -> dict[str, Floats]:
        own = {name: auroc(counts)["auroc"] for name, auroc in aurocs.items()}
        return own | {f"over {name}": own[ours] - own[name] for name in own if name != ours}

    found = estimates(statistics, count)
    lines = [
        f"{right} of {count} graded answers are right. Intervals are 95%.\n",
        f"| Scorer | AUROC | {ours} minus it | Seconds an answer | Times ours |\n" + "| --- " * 5 + "|",
    ]
    for name in aurocs:
        seconds = measured.seconds[name]
        cells = [name, shown(found[name], ".3f"), shown(found.get(f"over {name}"), "+.3f")]
        lines.append(f"| {' | '.join(cells)} | {seconds / len(correct):.3f} | {seconds / measured.seconds[ours]:.1f} |")
    return "\n".join(lines)


def shown(estimate: Estimate | None, form: str) -> str:
    """A value and its interval, or nothing where it is missing."""
    if estimate is None:
        return ""
    low_high = f" [{estimate.interval[0]:{form}}, {estimate.interval[1]:{form}}]" if estimate.interval else ""
    return f"{estimate.value:{form}}{low_high}"


def main() -> None:
    """Measure the batches that the journal lacks, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, help="a finished run of a local model, with a validation split")
    parser.add_argument("questions", type=int, help="how many of its test questions")
    parser.add_argument("--system", help="by default, the one that the run ships")
    parser.add_argument("--nli", nargs="+", default=[DEFAULT_JUDGE], help="UQLM's NLI models")
    parser.add_argument("--batch", type=int, default=8, help="how many questions are asked at once")
    options = parser.parse_args()
    prepare_environment()
    folder, shipped = RunFolder.at(options.run), shipped_system(options.run, options.system)
    splits = [folder.split(name) for name in ("validation", "test")]
    validation, test = (list(read_records(path, Question)) if path.exists() else [] for path in splits)
    if not validation or shipped.measured.endpoint:
        parser.error("The run needs a local model, and a validation split so that no fit has seen its test questions.")
    if min(options.questions, options.batch) < 1:
        parser.error("Give 1 or more questions, and a batch of 1 or more.")
    questions = [question for question in test if question.is_labelled][: options.questions]
    fits = shipped.calibration and shipped.calibration.model_dump(mode="json")
    setting = shipped.measured.model_dump(mode="json"), shipped.readout, fits, options.nli

    journal, measured, contest = Journal(folder.journal("against_uqlm")), Measured(), None
    with serving(JudgeSettings()) as judge:
        for batch in in_batches("Against UQLM", questions, "questions", options.batch):
            key = key_for(setting, [question.model_dump(mode="json") for question in batch])
            if journal.get(key) is None:
                if contest is None:
                    contest = Contest(options.run, options.system, options.nli, Judge(judge))
                    # The first calls pay for loading.
                    contest.measure(validation[:2])
                journal.put(key, asdict(contest.measure(batch)))
            measured.extend(Measured(**journal.get(key)))
    print(f"The system {shipped.name} with the read-out {shipped.readout}, {options.batch} questions at a time.")
    print(table(measured))


if __name__ == "__main__":
    main()
