"""What `rlmf score` owes a user's file: it keeps their labels and their other files, and refuses what would hang."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from rlmf.core.records import Answer
from rlmf.core.tags import plain_text
from rlmf.evaluation.scoring import plain_answer, score_with_progress, sentences_to_judge
from rlmf.judge.client import Judge
from rlmf.support.errors import UserError
from rlmf.support.files import check_replaceable, holds_our_answers
from rlmf.text.sentences import split_sentences

MOST_CHARACTERS = 200_000
MOST_SENTENCES = 1000
MOST_SAMPLES = 1000
MOST_PAIRS = 100_000


def check_output(source: Path, out: Path, *, overwrite: bool) -> None:
    """Refuse to replace a file that is not ours. The input itself may be replaced, if nothing of it is lost."""
    in_place = out.exists() and source.exists() and out.samefile(source)
    check_replaceable(out, _is_an_answer_a_line if in_place else holds_our_answers, overwrite=overwrite)


def _is_an_answer_a_line(path: Path) -> bool:
    """Such a file comes back with every key. Any other layout would be lost."""
    with path.open("rb") as file:
        try:
            return all(json.loads(line).keys() & {"text", "sentences"} for line in file if line.strip())
        except (ValueError, AttributeError, RecursionError):
            return False


def check_sizes(source: Path, answers: Sequence[Answer], max_samples: int | None, *, by_sentence: bool) -> None:
    """`by_sentence` is for a judge that takes a sample's sentences one by one."""
    for number, answer in enumerate(answers, start=1):
        if excess := _excess(answer, max_samples, by_sentence):
            raise UserError(f"{source}, answer {number}: {excess}")


def _excess(answer: Answer, max_samples: int | None, by_sentence: bool) -> str | None:
    samples = [plain for sample in answer.samples or [] if (plain := plain_text(sample))][:max_samples]
    if len(samples) > MOST_SAMPLES:
        return f"it has {len(samples):,} samples, and the limit is {MOST_SAMPLES:,}. Pass --max-samples."
    if (longest := max(map(len, [plain_answer(answer), *samples]))) > MOST_CHARACTERS:
        return f"it has a text of {longest:,} characters, and the limit is {MOST_CHARACTERS:,}. Shorten or remove it."
    if (count := len(sentences_to_judge(answer))) > MOST_SENTENCES:
        return f"it has {count:,} sentences, and the limit is {MOST_SENTENCES:,}. Split it into several answers."
    pairs = 0
    for sample in samples:
        pairs += count * (max(1, 2 * len(split_sentences(sample)) - 1) if by_sentence else 1)
        if pairs > MOST_PAIRS:
            return (
                f"its {count:,} sentences and {len(samples):,} samples make more pairs to judge than the limit of "
                f"{MOST_PAIRS:,}. Pass --max-samples, or split it into several answers."
            )
    return None


def has_a_label(answer: Answer) -> bool:
    """Whether its `correct` is anything but a grade that this command gave, left as it was."""
    return answer.correct is not None and answer.correct != answer.graded_as


def score_file(judge: Judge, answers: Sequence[Answer], max_samples: int | None, *, regrade: bool) -> Iterator[Answer]:
    """Our own earlier grades are given again, since the gold or the judge may have changed."""
    cleared = [
        answer.model_copy(update={"correct": None})
        if answer.is_labelled and (regrade or not has_a_label(answer))
        else answer
        for answer in answers
    ]
    for before, scored in zip(cleared, score_with_progress(judge, cleared, max_samples), strict=True):
        yield scored.model_copy(update={"graded_as": scored.correct}) if before.correct is None else scored
