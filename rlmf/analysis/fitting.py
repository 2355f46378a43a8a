"""The fits on one set of answers, and why there can be none. `calibrating` says which answers each may see."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import fmean

import numpy as np

from rlmf.core.records import Answer
from rlmf.core.tags import is_valid, sentences_of
from rlmf.data.splits import conversation_key, question_key
from rlmf.readouts.calibration import Fits, FitsWithStates
from rlmf.readouts.fitted import (
    Features,
    Regression,
    fit_regression,
    fit_to_g,
    fitted_confidences,
    has_tokens_and_g,
    sentence_features,
    with_head,
)
from rlmf.readouts.head import fit_head
from rlmf.readouts.p_correct import GROUNDED, is_a_refusal, weakest_claim, without_grounded
from rlmf.readouts.states import States

FEWEST_TO_FIT = 30
FEWEST_LABELS, FEWEST_OF_A_KIND = 50, 5
# A label is one draw and g the mean of several, so the fit to labels is held back more than `fit_to_g`.
_PENALTY_FOR_LABELS = 3.0

Described = tuple[Answer, Features]
"""An answer, with what `p_correct` is told of it."""


@dataclass(frozen=True)
class Lacks:
    """Why each fit cannot be made, or None."""

    fitted: str | None
    p_correct: str | None
    grounded: str | None


def fit_without_states(answers: Sequence[Answer], lacks: Lacks) -> Fits:
    """`fitted` and `p_correct` from what any engine gives, but for those that `lacks` rules out."""
    return _fit(answers, list(map(sentence_features, answers)), lacks)


def fit_with_states(answers: Sequence[Answer], lacks: Lacks, states: States) -> FitsWithStates:
    """The head's value is one more feature. The fits on it see only values from heads that did not see the question."""
    read = [(answer, state_sh) for answer in answers if (state_sh := states.of(answer)) is not None]
    answers, state_nh = [answer for answer, _ in read], np.concatenate([state_sh for _, state_sh in read])
    sentences = [(key_of(answer), sentence) for answer in answers for sentence in sentences_of(answer)]
    g_n = np.array([sentence.intrinsic for _, sentence in sentences], dtype=float)
    known = [n for n, (_, sentence) in enumerate(sentences) if is_valid(sentence.intrinsic)]
    head, held_out = fit_head(state_nh[known], g_n[known], [sentences[n][0] for n in known])
    value_n = head.predict(state_nh)
    value_n[known] = held_out
    values = iter(value_n.tolist())
    rows = [with_head(own, list(islice(values, len(own)))) for own in map(sentence_features, answers)]
    return FitsWithStates(**dict(_fit(answers, rows, lacks)), identity=states.identity, layer=states.layer, head=head)


def fit_to_labels(described: Sequence[Described], lacks: Lacks) -> Fits:
    """`p_correct`, with `grounded` and without. Refusals are left out, and get the share of them that was right."""

    def fit(rows: Sequence[Described], why_not: str | None) -> Regression | None:
        right = [float(bool(answer.correct)) for answer, _ in rows]
        if why_not or not rows:
            return None
        return fit_regression([features for _, features in rows], right, [1.0] * len(rows), _PENALTY_FOR_LABELS)

    refusals = [bool(a.correct) for a, _ in described if a.correct is not None and is_a_refusal(a)]
    return Fits(
        p_correct=fit(_labelled(described, grounded=False), lacks.p_correct),
        p_correct_grounded=fit(_labelled(described, grounded=True), lacks.grounded),
        refusals_right=fmean(refusals or [0]),
    )


def lacks_of(whole: Sequence[Answer], *halves: Sequence[Answer]) -> Lacks:
    """Which fits these answers cannot bear. If halves are given, each must bear a fit too."""

    def first(why_not: Callable[[Sequence[Answer]], str | None]) -> str | None:
        in_a_half = next(filter(None, map(why_not, halves)), None)
        return f"in each half of the questions {in_a_half}" if in_a_half else why_not(whole)

    def described(answers: Sequence[Answer]) -> list[Described]:
        return [(answer, weakest_claim(answer, sentence_features(answer))) for answer in answers]

    return Lacks(
        first(why_no_fitted),
        first(lambda answers: why_no_p_correct(described(answers), grounded=False)),
        first(lambda answers: why_no_p_correct(described(answers), grounded=True)),
    )


def why_no_fitted(answers: Sequence[Answer]) -> str | None:
    """A clause for a note, or None if there are enough questions and g varies."""
    usable = list(filter(has_tokens_and_g, answers))
    if (count := count_questions(usable)) < FEWEST_TO_FIT:
        return f"it takes {FEWEST_TO_FIT} questions with log-probabilities and a g, and there were {count}"
    values = {s.intrinsic for answer in usable for s in sentences_of(answer) if is_valid(s.intrinsic)}
    return f"it takes a g that varies, and every sentence had {min(values):g}" if len(values) == 1 else None


def has_enough_states(answers: Sequence[Answer], states: States) -> bool:
    """A head has so many weights that it can learn a conversation by heart, so each counts once."""
    return len({key_of(a) for a in answers if states.of(a) is not None and has_tokens_and_g(a)}) >= FEWEST_TO_FIT


def why_no_p_correct(described: Sequence[Described], *, grounded: bool) -> str | None:
    """A clause for a note, or None if there are enough labels, and enough of them right and wrong."""
    labelled = [answer for answer, _ in _labelled(described, grounded=grounded)]
    if (count := count_questions(labelled)) < FEWEST_LABELS:
        needed = "passages" if grounded else "a confidence"
        return f"it takes {FEWEST_LABELS} graded answers with {needed}, and there were {count}"
    right, wrong = (count_questions(answer for answer in labelled if answer.correct is kind) for kind in (True, False))
    if min(right, wrong) < FEWEST_OF_A_KIND:
        return f"it takes {FEWEST_OF_A_KIND} answers of each kind, and {right} were right and {wrong} wrong"
    return None


def key_of(answer: Answer) -> str:
    """Answers with one key are held out together."""
    return conversation_key(answer) or answer.id or ""


def count_questions(answers: Iterable[Answer]) -> int:
    """Those that differ only in case, spacing or punctuation count as one."""
    return len({question_key(answer) or answer.id for answer in answers})


def _fit(answers: Sequence[Answer], rows: Sequence[Sequence[Features]], lacks: Lacks) -> Fits:
    fitted = None if lacks.fitted else fit_to_g(answers, rows)
    described = [
        (answer, weakest_claim(answer, own, fitted_confidences(fitted, own)))
        for answer, own in zip(answers, rows, strict=True)
    ]
    return fit_to_labels(described, lacks).model_copy(update={"fitted": fitted})


def _labelled(described: Sequence[Described], *, grounded: bool) -> list[Described]:
    """Those that the fit with `grounded`, or the one without, learns from, as it sees them."""
    graded = ((answer, row) for answer, row in described if answer.correct is not None and not is_a_refusal(answer))
    if grounded:
        return [(answer, row) for answer, row in graded if GROUNDED in row]
    return [(answer, rest) for answer, row in graded if (rest := without_grounded(row))]
