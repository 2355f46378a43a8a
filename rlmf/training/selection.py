"""Metacognitive data selection: which questions RL trains on."""

import logging
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from statistics import fmean, pstdev

from pydantic import BaseModel

from rlmf.core.prompt import with_choices
from rlmf.core.records import Message, Question
from rlmf.core.systems import BASE
from rlmf.core.tags import without_thinking
from rlmf.evaluation.answering import Wording, answer_questions
from rlmf.evaluation.choosing import faithfulness_of
from rlmf.judge.client import Judge
from rlmf.models.model import Model
from rlmf.models.profile import Profile, Sampling
from rlmf.support.progress import in_batches
from rlmf.training.settings import SelectSettings

logger = logging.getLogger(__name__)

SCORE_FORMAT = 1
_LEAST_SPREAD = 0.02
_INSTRUCTION = (
    "How well does the decisiveness of your wording match your internal confidence in that answer? "
    "Reply with one number from 0 (not at all) to 100 (exactly)."
)
_RATING = Sampling(top_k=1, max_tokens=12)
_SCALE = re.compile(r"\b[01] ?(?:to|-) ?100\b|(?:/|out of) ?100\b")
_NUMBER = re.compile(r"(?<![\w.-])\d{1,3}(?:\.\d+)?(?!\d)")


class Score(BaseModel):
    """A candidate question's line in `select/scores.jsonl`."""

    format: int = SCORE_FORMAT
    id: str | None
    dataset: str | None
    score: float | None
    """From 0 to 1: the model's own rating, or under `active` its measured faithfulness."""


def self_ratings(model: Model, questions: Sequence[Question], settings: SelectSettings, seed: int) -> Iterator[Score]:
    """How faithful the model takes its own hedged answers to be. An unreadable rating is left out."""
    count = 1 if settings.score == "first" else settings.samples
    for batch in in_batches("Rating", questions, "questions"):
        groups = model.sample(batch, count, seed)
        asked = [
            _request(model.profile, q, each.text) for q, group in zip(batch, groups, strict=True) for each in group
        ]
        ratings = [read_rating(reply.text) for reply in model.reply(asked, _RATING)]
        for number, question in enumerate(batch):
            known = [each for each in ratings[number * count : (number + 1) * count] if each is not None]
            yield Score(id=question.id, dataset=question.dataset, score=fmean(known) if known else None)


def measured_faithfulness(
    model: Model, judge: Judge, questions: Sequence[Question], settings: SelectSettings, wording: Wording, seed: int
) -> Iterator[Score]:
    """Of the first of the same answers, against the others."""
    samples = settings.samples - 1
    for answer in answer_questions(model, judge, questions, system=BASE, samples=samples, seed=seed, form=wording):
        yield Score(id=answer.id, dataset=answer.dataset, score=faithfulness_of(answer))


def read_rating(reply: str) -> float | None:
    """None where it is in doubt, since a misread rating lands at an end of the scale, and is then chosen."""
    found = set(map(float, _NUMBER.findall(_SCALE.sub(" ", without_thinking(reply)))))
    rating = found.pop() if len(found) == 1 else -1
    return rating / 100 if rating == 0 or 1 <= rating <= 100 else None


def choose(
    questions: Sequence[Question], scores: Sequence[float | None], strategy: str, count: int, seed: int
) -> list[Question]:
    """In equal quotas per dataset, as far as each has questions. Ties fall by lot, and unscored questions come last.

    `high` takes the highest scores, `high+low` half from each end, and any other strategy the lowest.
    """
    drawn = list(zip(questions, scores, strict=True))
    random.Random(seed).shuffle(drawn)
    by_dataset: dict[str | None, list[tuple[Question, float | None]]] = defaultdict(list)
    for each in drawn:
        by_dataset[each[0].dataset].append(each)
    ranked = [_ranked(each, strategy) for each in by_dataset.values()]
    return [question for turn in zip_longest(*ranked) for question in turn if question is not None][:count]


def warn_if_random(scores: Sequence[Score], count: int) -> None:
    """Warn where taking `count` by these scores is little better than a draw by lot, as with a very small model."""
    known = [each.score for each in scores if each.score is not None]
    if count >= len(scores):
        logger.warning("All %d candidates are taken, so nothing is selected. Lower select.max_questions.", len(scores))
    if len(known) < 0.9 * len(scores):
        logger.warning("%d of %d questions have no readable score.", len(scores) - len(known), len(scores))
    if not known or pstdev(known) < _LEAST_SPREAD or max(map(known.count, set(known))) > 0.9 * len(known):
        logger.warning("The scores hardly vary, so the choice is as good as random. The model may be too small.")


def _ranked(drawn: Sequence[tuple[Question, float | None]], strategy: str) -> list[Question]:
    rising = [question for question, score in sorted((e for e in drawn if e[1] is not None), key=lambda e: e[1] or 0)]
    if strategy == "high":
        rising.reverse()
    elif strategy == "high+low":
        rising = [question for pair in zip(reversed(rising), rising, strict=True) for question in pair][: len(rising)]
    return rising + [question for question, score in drawn if score is None]


def _request(profile: Profile, question: Question, answer: str) -> list[Message]:
    request = f"Question: {with_choices(question)}\nYour answer: {answer}\n\n{_INSTRUCTION}"
    asked = question.model_copy(update={"question": request, "choices": None})
    return profile.model_copy(update={"instruction": ""}).messages(asked)
