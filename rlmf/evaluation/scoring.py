"""Answers to answers with g, `grounded` and a grade."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from string import ascii_uppercase

from rlmf.core.records import Answer, Question, Sentence
from rlmf.core.tags import TAG, plain_text, sentences_in
from rlmf.judge.agreement import Comparison, intrinsic_confidence, variant_of
from rlmf.judge.client import Judge
from rlmf.judge.grading import grade
from rlmf.judge.grounding import Sourced, groundedness
from rlmf.judge.verdicts import RULE
from rlmf.support.progress import in_batches
from rlmf.text.sentences import split_sentences

_ANSWERS_AT_ONCE = 64


def score_with_progress(judge: Judge, answers: Sequence[Answer], max_samples: int | None) -> Iterator[Answer]:
    """`score_answers` in batches, under a progress bar. Each batch is yielded once it is judged."""
    for batch in in_batches("Scoring", answers, "answers", _ANSWERS_AT_ONCE):
        yield from score_answers(judge, batch, max_samples)


def score_answers(
    judge: Judge, answers: Sequence[Answer], max_samples: int | None = None, *, ground: bool = True
) -> list[Answer]:
    """Fill in g from each answer's samples, `grounded` from its passages, and `correct` from its gold.

    Without them, what it had stays.
    """
    split = list(map(sentences_to_judge, answers))
    comparisons = [
        Comparison(answer.question, [s.text for s in sentences], list(map(plain_text, answer.samples or [])))
        for answer, sentences in zip(answers, split, strict=True)
    ]
    intrinsic = intrinsic_confidence(judge, comparisons, max_samples=max_samples)
    scored, variant = [], variant_of(judge.settings) if any(answer.samples for answer in answers) else None
    for answer, sentences, values in zip(with_grades(judge, answers), split, intrinsic, strict=True):
        update: dict[str, object] = {"sentences": sentences}
        if answer.samples:
            update["sentences"] = [replace(s, intrinsic=g) for s, g in zip(sentences, values, strict=True)]
            update |= {"judge": judge.name, "judge_rule": RULE, "judge_variant": variant}
        scored.append(answer.model_copy(update=update))
    return with_grounded(judge, scored) if ground else scored


def with_grounded(judge: Judge, answers: Sequence[Answer]) -> list[Answer]:
    """One that has no passages comes back as it is."""
    split = {number: sentences_to_judge(each) for number, each in enumerate(answers) if has_passages(each)}
    sourced = [_sourced(answers[number], sentences) for number, sentences in split.items()]
    grounded = list(answers)
    for number, values in zip(split, groundedness(judge, sourced), strict=True):
        sentences = [replace(s, grounded=value) for s, value in zip(split[number], values, strict=True)]
        grounded[number] = answers[number].model_copy(update={"sentences": sentences, "judge": judge.name})
    return grounded


def _sourced(answer: Answer, sentences: Sequence[Sentence]) -> Sourced:
    """A choice's letter stands for its text."""
    options = dict(zip(ascii_uppercase, answer.choices or [], strict=False))
    texts = [options.get(each.text.strip("().* "), each.text) for each in sentences]
    return Sourced(answer.question, texts, answer.context or [])


def has_passages(question: Question) -> bool:
    """Blank ones do not count."""
    return any(map(str.strip, question.context or []))


def with_grades(judge: Judge, answers: Sequence[Answer]) -> list[Answer]:
    """With `correct` filled in for each that `needs_a_grade`. The others come back as they are."""
    grades = iter(grade(judge, [(answer, plain_answer(answer)) for answer in answers if needs_a_grade(answer)]))
    return [each.model_copy(update={"correct": next(grades)}) if needs_a_grade(each) else each for each in answers]


def needs_a_grade(answer: Answer) -> bool:
    """A `correct` that is given stays. An answer that failed or was cut off is neither right nor wrong."""
    return answer.correct is None and answer.is_labelled and answer.failure is None and not answer.truncated


def sentences_to_judge(answer: Answer) -> list[Sentence]:
    """Those that it holds, or else those in its tags, or else its plain text, split."""
    if answer.sentences is not None:
        return answer.sentences
    text = answer.text or ""
    return sentences_in(text) if TAG.search(text) else [Sentence(each) for each in split_sentences(plain_text(text))]


def plain_answer(answer: Answer) -> str:
    """What it says, without tags or thinking. With no text, its sentences are joined."""
    return " ".join(s.text for s in answer.sentences or []) if answer.text is None else plain_text(answer.text)
