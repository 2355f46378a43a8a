"""Does `Scorer.score` on a stored answer's text give the confidence that the run stored?

python -m benchmarks.stored_confidence runs/demo [--system rlmf] [--answers 100]

It exits with 1 if the mean gap is over 0.03, or if an answer gets no confidence.
"""

import argparse
import sys
from pathlib import Path
from statistics import fmean

from rlmf import Scorer
from rlmf.core.records import Answer
from rlmf.core.tags import is_valid, plain_text, sentences_of
from rlmf.runs import RunFolder
from rlmf.support.environment import prepare_environment
from rlmf.support.files import read_records
from rlmf.support.progress import in_batches
from rlmf.text.counted import claims_among

LARGEST_MEAN_GAP = 0.03


def stored_confidence(answer: Answer) -> float | None:
    """The mean c of the answer's claims, or None if none of them has one."""
    known = [each.expressed for each in claims_among(sentences_of(answer), answer.question) if is_valid(each.expressed)]
    return fmean(known) if known else None


def main() -> None:
    """Score the run's test answers again from their plain text, and print the gaps to what it stored."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, help="a finished run")
    parser.add_argument("--system", help="by default, the one that the run ships")
    parser.add_argument("--answers", type=int, help="how many of its test answers; by default, all")
    options = parser.parse_args()
    prepare_environment()
    scorer = Scorer(options.run, system=options.system)
    files = sorted(RunFolder.at(options.run).evaluation(scorer.system).glob("*.jsonl")) if scorer.system else []
    stored = [each for path in files for each in read_records(path, Answer) if stored_confidence(each) is not None]
    if not (stored := stored[: options.answers]):
        parser.error(f"{options.run} holds no test answer with a confidence.")

    gaps, chances = [], []
    for batch in in_batches("Scoring", stored, "answers", 16):
        # A user has the words, and none of the numbers.
        replies = scorer.score_many(batch, [plain_text(each.text or "") for each in batch])
        for answer, reply in zip(batch, replies, strict=True):
            if reply.confidence is not None and (before := stored_confidence(answer)) is not None:
                gaps.append(abs(reply.confidence - before))
            if reply.p_correct is not None and answer.p_correct is not None:
                chances.append(abs(reply.p_correct - answer.p_correct))
    print(f"The system {scorer.system} with the read-out {scorer.readout}, on {len(stored)} answers.")
    for name, found in {"confidence": gaps, "p_correct": chances}.items():
        if found:
            print(f"{name}: a mean gap of {fmean(found):.4f} and at most {max(found):.4f}, over {len(found)} answers.")
    sys.exit(len(gaps) < len(stored) or fmean(gaps) > LARGEST_MEAN_GAP)


if __name__ == "__main__":
    main()
