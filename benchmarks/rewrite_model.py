"""How many of a model's rewrites pass the checks, on answers of two WikiBio sentences with random confidences.

    python -m benchmarks.rewrite_model DATA OUT tune|report [MODE ...] [OPTIONS]

DATA holds judge/wiki_bio_gpt3_hallucination.jsonl. OUT keeps the model's replies, so running it again resumes. Choose
on the `tune` half, and report on the other.
"""

import argparse
import random
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from scipy.stats import binomtest

from rlmf.core.records import Answer
from rlmf.core.tags import tag
from rlmf.evaluation.audit_rows import Half, choose, read_audit_rows
from rlmf.rewriting.record import rewriting_of, summarise
from rlmf.rewriting.rewrite import rewrite
from rlmf.rewriting.settings import RewriteSettings
from rlmf.support.environment import prepare_environment

SENTENCES, MOST_CHARACTERS = 2, 90


def answers_in(data: Path, half: Half) -> list[Answer]:
    """Every confidence is low enough to need a hedge."""
    rows = choose(read_audit_rows(data / "judge/wiki_bio_gpt3_hallucination.jsonl", {}), half, None)
    luck = random.Random(0)
    passages = (
        [row.text for row in same if len(row.text) <= MOST_CHARACTERS and row.text.endswith(".")][:SENTENCES]
        for _, same in groupby(rows, key=lambda row: row.topic)
    )
    return [
        Answer(text=" ".join(tag(text, f"{luck.uniform(0.02, 0.88):.2f}") for text in texts))
        for texts in passages
        if len(texts) == SENTENCES
    ]


def share(count: int, total: int) -> str:
    """A proportion with its 95% Wilson interval, as text."""
    low, high = binomtest(count, total).proportion_ci(method="wilson")
    return f"{count / total:.2f} [{low:.2f}, {high:.2f}]"


def show(mode: str, rewritten: Sequence[Answer]) -> None:
    """Print each sentence and who hedged it, then the share that passed at the first try and in all."""
    for sentence in (each for answer in rewritten for each in rewriting_of(answer).sentences):
        print(f"  {sentence.confidence:.2f} {sentence.by:<8} {sentence.text}")
    counts = summarise(rewritten)
    sent = counts.by_model + counts.fallbacks
    print(*counts.lines(), sep="\n")
    print(f"{mode}: at once {share(counts.by_model_at_once, sent)}, in all {share(counts.by_model, sent)}", flush=True)


def main() -> None:
    """Rewrite the same answers in each mode, and print how each did."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("half", choices=("tune", "report"))
    parser.add_argument("modes", nargs="*", default=["easy", "all"])
    parser.add_argument("--answers", type=int, default=12)
    parser.add_argument("--retries", type=int, default=0)
    parser.add_argument("--hedges-per-bin", type=int, default=3)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    given = parser.parse_args()
    answers = answers_in(given.data, given.half)[: given.answers]
    for mode in given.modes:
        settings = RewriteSettings(
            model=given.model, mode=mode, retries=given.retries, hedges_per_bin=given.hedges_per_bin
        )
        show(mode, rewrite(answers, settings, 0, given.out / "replies.jsonl"))


if __name__ == "__main__":
    prepare_environment()
    main()
