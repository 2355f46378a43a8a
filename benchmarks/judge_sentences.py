"""g on WikiBio's sentences, against people's labels. Choose on the `tune` half, and report on the other.

    python -m benchmarks.judge_sentences DATA tune|report [MODEL]

DATA holds judge/wiki_bio_gpt3_hallucination.jsonl. The cache is off, so that the costs are whole. The rule of release
0.1.0 is slow, so the two rules' costs are compared on a few passages.
"""

import sys
import time
from collections.abc import Sequence
from itertools import groupby, pairwise
from pathlib import Path
from statistics import fmean

from rlmf.evaluation.audit import auroc_over_topics
from rlmf.evaluation.audit_rows import AuditRow, Half, choose, read_audit_rows
from rlmf.judge.agreement import Comparison, intrinsic_confidence
from rlmf.judge.client import Judge
from rlmf.judge.local import serving
from rlmf.judge.settings import JudgeSettings
from rlmf.judge.verdicts import FIRST_RULE, RULE
from rlmf.report.printer import with_interval
from rlmf.support.environment import prepare_environment
from rlmf.text.sentences import split_sentences

SAMPLES, PASSAGES_TIMED, PASSAGES_SWAPPED = 4, 6, 40


def g_of(judge: Judge, compared: Sequence[Comparison], rule: int = RULE) -> list[float | None]:
    """One value for each sentence of each passage, in order."""
    return [g for answer in intrinsic_confidence(judge, compared, max_samples=SAMPLES, rule=rule) for g in answer]


def show_ranking(judge: Judge, rows: Sequence[AuditRow], passages: Sequence[Comparison]) -> None:
    """Print how well g tells accurate sentences from inaccurate ones."""
    found = zip(rows, g_of(judge, passages), strict=True)
    scored = [(row.topic, bool(row.label), g) for row, g in found if g is not None]
    print(f"{len(passages)} passages, {len(scored)} of {len(rows)} sentences scored, {SAMPLES} samples")
    print(f"AUROC of g: {with_interval(auroc_over_topics(scored))}")
    for name, wanted in (("accurate", True), ("inaccurate", False)):
        print(f"Mean g, {name}: {fmean(g for _, label, g in scored if label == wanted):.3f}", flush=True)


def show_leniency(judge: Judge, passages: Sequence[Comparison]) -> None:
    """Each passage against the samples of the next. Taken alone, a sentence's "He" could be anyone."""
    swapped = [each._replace(samples=other.samples) for each, other in pairwise(passages)]
    alone = [each._replace(sentences=[sentence]) for each in swapped for sentence in each.sentences]
    for name, compared in (("in its passage", swapped), ("taken alone", alone)):
        found = [g for g in g_of(judge, compared) if g is not None]
        print(f"Mean g, about someone else, {name}: {fmean(found):.3f} ({len(found)} sentences)", flush=True)


def show_costs(settings: JudgeSettings, passages: Sequence[Comparison]) -> None:
    """Print the pairs, tokens and seconds that a sentence takes, by the first rule and by today's."""
    # The splitter loads on first use.
    split_sentences("It was Dr. Lee. He left.")
    for rule in (FIRST_RULE, RULE):
        judge, started = Judge(settings), time.monotonic()
        count = len(g_of(judge, passages, rule))
        print(
            f"Rule {rule}, a sentence of {count}: {judge.cost.pairs_sent / count:.2f} pairs, "
            f"{judge.cost.tokens / count:.0f} tokens, {(time.monotonic() - started) / count:.3f} s",
            flush=True,
        )


def main(data: Path, half: Half, model: str | None) -> None:
    """`model` is an NLI model to use in place of the default judge."""
    rows = choose(read_audit_rows(data / "judge/wiki_bio_gpt3_hallucination.jsonl", {}), half, None)
    firsts = (next(same) for _, same in groupby(rows, lambda row: row.topic))
    passages = [Comparison("", row.answer, row.samples) for row in firsts]
    with serving(JudgeSettings(model=model, cache_megabytes=0)) as settings:
        show_ranking(Judge(settings), rows, passages)
        show_leniency(Judge(settings), passages[: PASSAGES_SWAPPED + 1])
        show_costs(settings, passages[-PASSAGES_TIMED:])


if __name__ == "__main__":
    prepare_environment()
    main(Path(sys.argv[1]), "tune" if sys.argv[2] == "tune" else "report", sys.argv[3] if sys.argv[3:] else None)
