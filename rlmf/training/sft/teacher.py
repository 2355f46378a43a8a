"""Answers whose g is estimated from their one generation, by a fit to those that were judged."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import linear_regression

from rlmf.core.records import Answer, Question
from rlmf.core.systems import BASE, SFT
from rlmf.core.tags import sentences_of
from rlmf.evaluation.answering import as_drawn
from rlmf.models.model import Model
from rlmf.readouts.fitted import has_tokens_and_g
from rlmf.readouts.table import read_out
from rlmf.readouts.teacher import Teacher
from rlmf.support.progress import in_batches
from rlmf.training.settings import Drafts
from rlmf.training.sft.drafts import as_a_draft, claims_of

TEACHER = "teacher"
"""The `judge` of an answer whose g is an estimate."""

Estimator = Callable[[Sequence[Answer]], list[list[float | None]]]
"""For each answer, the g of each sentence."""


def teacher_of(answers: Sequence[Answer]) -> Teacher | None:
    """Fitted to those that were judged, if any has log-probabilities."""
    judged = [answer for answer in answers if answer.judge != TEACHER and has_tokens_and_g(answer)]
    return Teacher.fit(judged) if judged else None


def unshrunk(estimate: Estimator, judged: Sequence[Answer]) -> Estimator:
    """Set by least squares to the judged answers. A logistic fit keeps clear of 0 and 1, where most g lie."""
    pairs = [
        (value, sentence.intrinsic)
        for answer, values in zip(judged, estimate(judged), strict=True)
        for sentence, value in zip(sentences_of(answer), values, strict=True)
        if value is not None and sentence.intrinsic is not None
    ]
    values, intrinsic = zip(*pairs, strict=True)
    if len(set(values)) == 1:
        return estimate
    slope, offset = linear_regression(values, intrinsic)
    return lambda answers: [[g and min(max(slope * g + offset, 0), 1) for g in each] for each in estimate(answers)]


def draw_taught(
    model: Model, estimate: Estimator, questions: Sequence[Question], each: int, seed: int, drafts: Drafts | None
) -> Iterator[Answer]:
    """Plain ones under the settings of `drafts`, or without those, answers in tags."""
    common = {"system": BASE if drafts else SFT, "seed": seed, "judge": TEACHER}
    asked = list(map(drafts.directed, questions)) if drafts else questions
    for batch in in_batches("Answers for the teacher", asked, "questions", model.questions_at_once(each)):
        answers = []
        groups = model.sample(batch, each, seed, each, tagged=not drafts, more_room=False)
        for question, group in zip(batch, groups, strict=True):
            for completion in group:
                read = read_out(completion, "sampled", tagged=not drafts).model_dump(exclude_unset=True)
                answer = Answer.model_validate(question.model_dump() | common | as_drawn(completion) | read)
                answers.append(as_a_draft(answer, drafts) if drafts else answer)
        yield from map(_labelled, answers, estimate(answers))


def _labelled(draft: Answer, values: Sequence[float | None]) -> Answer:
    """As under the judge, a sentence that claims nothing has no g."""
    rows = zip(sentences_of(draft), values, claims_of(draft), strict=True)
    sentences = [replace(sentence, intrinsic=g if is_a_claim else None) for sentence, g, is_a_claim in rows]
    return draft.model_copy(update={"sentences": sentences})
