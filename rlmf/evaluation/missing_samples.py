"""Samples for answers that were logged without them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rlmf.core.records import Answer
from rlmf.core.tags import plain_text
from rlmf.evaluation.scoring import plain_answer
from rlmf.models.model import Missing, Model
from rlmf.support.errors import UserError
from rlmf.support.progress import progress_bar


class Lack(NamedTuple):
    """The answers, by their places, that each lack so many."""

    samples: int
    seed: int
    places: list[int]


def lacks_of(answers: Sequence[Answer], count: int, seed: int, *, top_up: bool) -> list[Lack]:
    """Without `top_up`, an answer that has any sample lacks none. Nor does an empty one, which has nothing to check."""
    places: dict[int, list[int]] = defaultdict(list)
    for place, answer in enumerate(answers):
        held = sum(bool(plain_text(sample)) for sample in answer.samples or [])
        if held < (count if top_up else 1) and answer.question.strip() and plain_answer(answer):
            places[held].append(place)
    # Under the seed that drew an answer or its earlier samples, the model would only repeat them.
    return [Lack(count - held, seed + 1 + held, own) for held, own in places.items()]


def missing_for(model: Model, answers: Sequence[Answer], lacks: Sequence[Lack]) -> set[Missing]:
    """Those that the journal does not hold."""
    asked = ((lack, [answers[place] for place in lack.places]) for lack in lacks)
    return {each for lack, own in asked for each in model.missing(own, lack.samples, lack.seed)}


def with_samples(
    model: Model, answers: Sequence[Answer], lacks: Sequence[Lack], *, insists: bool = True
) -> tuple[list[Answer], list[str]]:
    """Each is asked with its own passages and history. With them comes why, for each that got no sample.

    If it `insists`, it raises where none has any.
    """
    updated, failures = list(answers), []
    with progress_bar("Sampling", wanted := sum(len(lack.places) for lack in lacks), "answers") as progress:
        for lack, places in _batches(model, lacks):
            groups = model.sample([answers[n] for n in places], lack.samples, lack.seed, tagged=False)
            for place, group in zip(places, groups, strict=True):
                if drawn := [plain_text(each.text) for each in group if not each.failure]:
                    samples = [*(answers[place].samples or []), *drawn]
                    updated[place] = answers[place].model_copy(update={"samples": samples})
                else:
                    failures.append(str(group[0].failure))
            progress.update(len(places))
    # A few rows that are refused each time must not stop a log whose other rows have their samples.
    if insists and failures and len(failures) == wanted and not any(answer.samples for answer in answers):
        raise UserError(f"{model.name} answered none of the {wanted} questions. {failures[0]}")
    return updated, failures


def _batches(model: Model, lacks: Sequence[Lack]) -> Iterator[tuple[Lack, list[int]]]:
    for lack in lacks:
        size = model.questions_at_once(lack.samples)
        yield from ((lack, lack.places[start : start + size]) for start in range(0, len(lack.places), size))
