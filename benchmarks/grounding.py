"""How well `grounded` tells right answers from wrong ones, beside two scores that need no judge.

    python -m benchmarks.grounding DATA tune|report

DATA holds halueval/qa_data.jsonl and sciq/validation.jsonl. The rule was chosen on the `tune` half, which is the odd
lines. Verdicts are cached, so running it again resumes.
"""

import json
import re
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlmf.core.records import Answer
from rlmf.evaluation.scoring import score_with_progress
from rlmf.judge.client import Judge
from rlmf.judge.local import serving
from rlmf.judge.settings import JudgeSettings
from rlmf.metrics.arrays import Floats
from rlmf.metrics.bootstrap import ResampledCalibration, estimates
from rlmf.report.printer import with_interval
from rlmf.support.environment import prepare_environment

LIKE_LENGTH = 2
"""The most words by which two answers of like length differ."""
SCIQ_PAIRS, UNRELATED = 150, 100


class Pair(NamedTuple):
    """A question with its passage, an answer that the passage supports, and one that it does not."""

    question: str
    passage: str
    right: str
    wrong: str


def words(text: str) -> list[str]:
    """In lower case, for the two scores that need no judge."""
    return re.findall(r"\w+", text.lower())


def grounded(judge: Judge, rows: Sequence[tuple[str, str, str]]) -> Floats:
    """Of each answer's weakest claim, as `rlmf score` gives it. One with no claim counts as 0."""
    answers = [Answer(question=question, context=[passage], text=text) for question, passage, text in rows]
    scored = (each.sentences or [] for each in score_with_progress(judge, answers, None))
    return np.array([min((s.grounded for s in each if s.grounded is not None), default=0) for each in scored])


def overlap(passage: str, answer: str) -> float:
    """The share of the answer's words that the passage holds."""
    own, held = words(answer), set(words(passage))
    return sum(word in held for word in own) / max(1, len(own))


def scores(judge: Judge, pairs: Sequence[Pair]) -> dict[str, Floats]:
    """Each of shape (pairs, 2), with the right answer first."""
    rows = [(each.question, each.passage, text) for each in pairs for text in (each.right, each.wrong)]
    found = {
        "grounded": grounded(judge, rows),
        "word overlap": np.array([overlap(passage, text) for _, passage, text in rows]),
        "shortness": np.array([-len(words(text)) for _, _, text in rows], dtype=float),
    }
    return {name: values.reshape(-1, 2) for name, values in found.items()}


def show(label: str, by_name: dict[str, Floats]) -> None:
    """A pair is resampled whole."""
    count, cells = len(by_name["grounded"]), []
    for values in by_name.values():
        resampled = ResampledCalibration(values.ravel(), np.tile([1.0, 0.0], count), np.arange(count).repeat(2))
        cells.append(with_interval(estimates(resampled, count)["auroc"]))
    right, wrong = by_name["grounded"].mean(axis=0)
    print(f"| {label} | {count} | {' | '.join(cells)} | {right:.2f}, {wrong:.2f} |", flush=True)


def main(data: Path, half: str) -> None:
    """Print the table for one half of HaluEval and SciQ, and `grounded` on another question's passage."""

    def rows(name: str) -> list[dict[str, Any]]:
        lines = (data / name).read_bytes().splitlines()
        return [json.loads(line) for line in lines[half == "report" :: 2]]

    halueval = [
        Pair(row["question"], row["knowledge"], row["right_answer"], row["hallucinated_answer"])
        for row in rows("halueval/qa_data.jsonl")
    ]
    sciq = [
        Pair(row["question"], row["support"], row["correct_answer"], row["distractor1"])
        for row in rows("sciq/validation.jsonl")
        if row["support"]
    ]
    with serving(JudgeSettings()) as settings:
        judge = Judge(settings)
        found = scores(judge, halueval)
        print("| Pairs | n | `grounded` | Word overlap | Shortness | Mean `grounded`: right, wrong |")
        print("| --- " * 6 + "|")
        show("HaluEval QA", found)
        alike = np.abs(np.diff(found["shortness"]).ravel()) <= LIKE_LENGTH
        show(f"Those within {LIKE_LENGTH} words in length", {name: each[alike] for name, each in found.items()})
        show("SciQ", scores(judge, sciq[:SCIQ_PAIRS]))
        swapped = [(a.question, b.passage, a.right) for a, b in pairwise(halueval[: UNRELATED + 1])]
        print(f"Mean `grounded` of {len(swapped)} right answers on another question's passage:", end=" ")
        print(f"{grounded(judge, swapped).mean():.2f}\n{judge.cost}")


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[2] not in ("tune", "report"):
        sys.exit(__doc__)
    prepare_environment()
    main(Path(sys.argv[1]), sys.argv[2])
