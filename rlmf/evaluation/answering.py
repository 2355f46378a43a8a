"""The one way from questions to scored answers: sample, split, judge, grade."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from rlmf.core.records import Answer, Question, Sentence
from rlmf.core.tags import plain_text
from rlmf.evaluation.linguistic import read_hedges
from rlmf.evaluation.scoring import score_answers, with_grades
from rlmf.evaluation.self_judging import self_judgments
from rlmf.hedges.map import HedgeMap
from rlmf.judge.agreement import others
from rlmf.judge.client import Judge
from rlmf.models.engine import Completion
from rlmf.models.model import Model
from rlmf.readouts.table import read_out
from rlmf.readouts.tokens import plain_sentences
from rlmf.support.errors import UserError
from rlmf.support.progress import in_batches


@dataclass(frozen=True)
class Wording:
    """How confidence is read from an answer that hedges in words."""

    hedge_map: HedgeMap
    rater: Model | None = None

    def read(self, answers: Sequence[Answer]) -> list[Answer]:
        """The samples lose their hedges too: "It may be Lima" gives the same answer as "Lima", and entails nothing."""
        drawn = [Answer(text=sample) for answer in answers for sample in answer.samples or []]
        bare = (
            " ".join(sentence.text for sentence in sample.sentences or []) or sample.text or ""
            for sample in read_hedges(drawn, self.hedge_map, None)
        )
        return [
            answer.model_copy(update={"samples": [next(bare) for _ in answer.samples]}) if answer.samples else answer
            for answer in read_hedges(answers, self.hedge_map, self.rater)
        ]


Form = Literal["tags", "plain", "unscored"] | Wording
"""Where an answer's c stands. That of a `plain` one is read from its tokens, and an `unscored` one has none."""


def answer_questions(
    model: Model,
    judge: Judge,
    questions: Sequence[Question],
    *,
    system: str,
    samples: int,
    seed: int,
    form: Form = "tags",
    answers_each: int = 1,
    more_room: bool = True,
    ground: bool = False,
    self_judgment_threshold: float | None = None,
) -> Iterator[Answer]:
    """Draw 1 + `samples` completions per question, and score the first `answers_each` against the rest.

    `ground` also has them judged against their passages, which training has no use for. With a
    `self_judgment_threshold`, for F_gold, the model judges each of them itself.
    """
    common = {"system": system, "seed": seed, "checkpoint": model.profile.step}
    failures: list[str] = []
    for batch in in_batches(f"Answers of {system}", questions, "questions", model.questions_at_once(1 + samples)):
        with_tokens = answers_each if form in ("tags", "plain") else 0
        groups = model.sample(batch, 1 + samples, seed, with_tokens, tagged=form == "tags", more_room=more_room)
        answers = [
            Answer.model_validate(question.model_dump() | common | _drawn(group, index)).model_copy(
                update=_read(group[index], form, model.profile.readout)
            )
            for question, group in zip(batch, groups, strict=True)
            for index in range(answers_each)
        ]
        if self_judgment_threshold is not None:
            drawn = [(each, one) for each, group in zip(batch, groups, strict=True) for one in group[:answers_each]]
            for answer, predicted in zip(answers, self_judgments(model, drawn), strict=True):
                answer.self_judgment, answer.self_judgment_threshold = predicted, self_judgment_threshold
        if isinstance(form, Wording):
            answers = form.read(answers)
        failures += [answer.failure for answer in answers if answer.failure]
        yield from score_answers(judge, answers, ground=ground)
    if failures and len(failures) == len(questions) * answers_each:
        raise UserError(f"{model.name} answered none of the {len(questions)} questions. {failures[0]}")


def grade_completions(judge: Judge, drawn: Sequence[tuple[Question, Completion]]) -> list[bool | None]:
    """The grades alone, for work that needs no sentences and no g."""
    asked = set(Question.model_fields)
    answers = [Answer.model_validate(question.model_dump(include=asked) | as_drawn(each)) for question, each in drawn]
    return [answer.correct for answer in with_grades(judge, answers)]


def as_drawn(completion: Completion) -> dict[str, object]:
    """The fields of an answer that its completion gives as they are."""
    return {name: getattr(completion, name) for name in ("text", "truncated", "failure", "sampled_at")}


def _drawn(group: Sequence[Completion], index: int) -> dict[str, object]:
    answer, dates = group[index], [each.sampled_at for each in group if each.failure is None]
    texts = [None if each.failure else plain_text(each.text) for each in group]
    return as_drawn(answer) | {
        "samples": [text for text in others(texts, index) if text is not None],
        "sampled_at": min((date or "" for date in dates), default="") or None,
    }


def _read(completion: Completion, form: Form, readout: str) -> dict[str, object]:
    if isinstance(form, Wording):
        return {}
    if form == "unscored":
        return {"sentences": list(map(Sentence, plain_sentences(completion))), "expressed_by": "none"}
    answer = read_out(completion, readout, tagged=form == "tags")
    return {name: getattr(answer, name) for name in answer.model_fields_set}
