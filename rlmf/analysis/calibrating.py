"""Fitting `fitted` and `p_correct`, and choosing a read-out. No answer is scored by a fit that saw its question."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from statistics import fmean

import numpy as np

from rlmf.analysis.answer_sets import in_first_half
from rlmf.core.records import Answer, Sentence
from rlmf.core.tags import is_valid, sentences_of
from rlmf.data.splits import question_key
from rlmf.metrics.bootstrap import FEWEST_ROWS
from rlmf.metrics.faithfulness import Confidences, has_a_g
from rlmf.readouts.calibration import Calibration, is_a_refusal
from rlmf.readouts.fitted import Regression, fit_regression, has_tokens, sentence_features, weakest
from rlmf.readouts.table import BEST, READOUTS, with_readout
from rlmf.text.counted import which_count

FEWEST_TO_FIT = 30
FEWEST_LABELS, FEWEST_OF_A_KIND = 50, 5
_FOLDS = 5
# A label is one draw and g the mean of several, so the fit to labels is held back more.
_PENALTY_FOR_G, _PENALTY_FOR_LABELS = 1.0, 3.0


@dataclass(frozen=True)
class Calibrated:
    calibration: Calibration
    validation: list[Answer]
    test: list[Answer]


def calibrate(unfitted: Calibration, validation: Sequence[Answer], test: Sequence[Answer]) -> Calibrated:
    """`unfitted` says what was asked for. With no validation answers, each half of `test` is scored by the other."""
    is_by_halves = not (pool := _free(validation))
    pool = pool or _free(test)
    seen = set(map(_content, pool))
    has_been_seen = [is_by_halves or _content(answer) in seen for answer in test]
    halves = _halves(pool) if any(has_been_seen) else {}
    # Both halves have a fit or neither has, and none is saved that they did not try.
    lacks = _lacks(pool, *(halves.values() if is_by_halves else ()))
    whole, scored_by = _fit_and_choose(unfitted, pool, lacks)
    of_half = {
        side: _fit_and_choose(unfitted, half, lacks if is_by_halves else _lacks(half))[0]
        for side, half in halves.items()
    }
    test = [
        (of_half[not in_first_half(answer)] if is_seen else whole).apply(answer)
        for answer, is_seen in zip(test, has_been_seen, strict=True)
    ]
    validation = [scored_by(answer).apply(answer) for answer in validation]
    notes = [*_gaps([*validation, *test]), *whole.notes]
    saved = whole.model_copy(update={"fitted_on": "halves" if is_by_halves else "validation", "notes": notes})
    return Calibrated(saved, validation, test)


@dataclass(frozen=True)
class _Lacks:
    """Why each fit cannot be made, or None."""

    fitted: str | None
    p_correct: str | None


def _fit_and_choose(
    unfitted: Calibration, answers: Sequence[Answer], lacks: _Lacks
) -> tuple[Calibration, Callable[[Answer], Calibration]]:
    """The fit on all the answers, and for any answer a fit that did not see its question."""
    keys = sorted(set(map(_key, answers)), key=lambda key: hashlib.sha256(key.encode()).digest())
    fold_of = {key: place % _FOLDS for place, key in enumerate(keys)}
    folds = [_fit(unfitted, [a for a in answers if fold_of[_key(a)] != fold], lacks) for fold in range(_FOLDS)]
    held_out = [folds[fold_of[_key(answer)]].apply(answer) for answer in answers]
    readout, scores, notes = _choose(unfitted.asked, held_out)
    if lacks.fitted and unfitted.asked in ("fitted", BEST) and any("tokens" in (a.readouts or {}) for a in answers):
        notes.insert(0, f"There is no `fitted` read-out: {lacks.fitted}.")
    if lacks.p_correct:
        notes.append(f"There is no `p_correct`, the chance of being right: {lacks.p_correct}.")
    chosen = {"readout": readout, "scores": scores, "notes": notes, "questions": len(keys)}
    whole, *folds = (each.model_copy(update=chosen) for each in (_fit(unfitted, answers, lacks), *folds))
    return whole, lambda answer: folds[fold_of[_key(answer)]] if _key(answer) in fold_of else whole


def _fit(unfitted: Calibration, answers: Sequence[Answer], lacks: _Lacks) -> Calibration:
    fits: dict[str, object] = {"readout": "fitted", "fitted": None if lacks.fitted else _fit_to_g(answers)}
    if not lacks.p_correct and (labelled := _labelled(answers)):
        rows, right = [weakest(sentence_features(a)) for a in labelled], [float(bool(a.correct)) for a in labelled]
        refusals = [bool(a.correct) for a in answers if a.correct is not None and is_a_refusal(a)]
        fits["p_correct"] = fit_regression(rows, right, [1.0] * len(rows), _PENALTY_FOR_LABELS)
        fits["refusals_right"] = fmean(refusals or [0])
    return unfitted.model_copy(update=fits)


def _fit_to_g(answers: Sequence[Answer]) -> Regression | None:
    if not (scored := _with_tokens_and_g(answers)):
        return None
    c = Confidences.of(map(sentences_of, scored))
    rows = [row for a in scored for row in compress(sentence_features(a), which_count(sentences_of(a)))]
    usable = np.flatnonzero(~np.isnan(c.g) & np.array(list(map(has_tokens, rows))))
    # cMFG* gives rare levels of g as much weight as common ones. A fit that ignores this misses them, and one that
    # follows it in full pulls every value far to the middle. The root lies between.
    shares = (np.sqrt(c.weights) / c.lengths)[c.owner][usable]
    return fit_regression([rows[n] for n in usable], c.g[usable].tolist(), shares.tolist(), _PENALTY_FOR_G)


def _choose(asked: str, answers: Sequence[Answer]) -> tuple[str, dict[str, float], list[str]]:
    """The read-out, each one's cMFG*, and notes. For `best`: the simplest within a standard error of the highest."""
    names = list(READOUTS)
    offered = [name for name in names if any(any(map(is_valid, (a.readouts or {}).get(name, []))) for a in answers)]
    scored = [answer for answer in answers if has_a_g(sentences_of(answer))]
    under = {name: Confidences.of(_sentences_under(name, scored)) for name in offered if scored}
    scores = {name: round(each.cmfg_star(), 6) for name, each in under.items()}
    if asked != BEST:
        no_richer = [name for name in offered if names.index(name) <= names.index(asked)]
        return no_richer[-1] if no_richer else offered[0] if offered else asked, scores, []
    if len(offered) < 2:
        return (offered or names)[0], scores, []
    if (count := _count(scored)) < FEWEST_ROWS:
        why = f"it takes {FEWEST_ROWS} questions with a g to choose one, and there were {count}"
        return offered[0], scores, [f"The simplest read-out, `{offered[0]}`, is used: {why}."]
    top = under[max(scores, key=scores.__getitem__)]
    question = np.unique(list(map(_key, scored)), return_inverse=True)[1]

    def ties(name: str) -> bool:
        behind = top.faithfulness() - under[name].faithfulness()
        lead = top.weights @ behind
        return bool(lead <= np.linalg.norm(np.bincount(question, weights=top.weights * (behind - lead))))

    return next(filter(ties, offered)), scores, []


def _sentences_under(name: str, answers: Sequence[Answer]) -> Iterable[list[Sentence]]:
    """As they would ship, so with a simpler read-out's value where this one has none."""
    for answer in answers:
        blank = [replace(sentence, expressed=None) for sentence in sentences_of(answer)]
        yield sentences_of(with_readout(answer.model_copy(update={"sentences": blank, "text": None}), name))


def _lacks(whole: Sequence[Answer], *halves: Sequence[Answer]) -> _Lacks:
    def first(why_not: Callable[[Sequence[Answer]], str | None]) -> str | None:
        in_a_half = next(filter(None, map(why_not, halves)), None)
        return f"in each half of the questions {in_a_half}" if in_a_half else why_not(whole)

    return _Lacks(first(_why_no_fitted), first(_why_no_p_correct))


def _why_no_fitted(answers: Sequence[Answer]) -> str | None:
    usable = _with_tokens_and_g(answers)
    if (count := _count(usable)) < FEWEST_TO_FIT:
        return f"it takes {FEWEST_TO_FIT} questions with log-probabilities and a g, and there were {count}"
    values = {s.intrinsic for answer in usable for s in sentences_of(answer) if is_valid(s.intrinsic)}
    return f"it takes a g that varies, and every sentence had {min(values):g}" if len(values) == 1 else None


def _why_no_p_correct(answers: Sequence[Answer]) -> str | None:
    labelled = _labelled(answers)
    if (count := _count(labelled)) < FEWEST_LABELS:
        return f"it takes {FEWEST_LABELS} graded answers with a confidence, and there were {count}"
    right, wrong = (_count(answer for answer in labelled if answer.correct is kind) for kind in (True, False))
    if min(right, wrong) < FEWEST_OF_A_KIND:
        return f"it takes {FEWEST_OF_A_KIND} answers of each kind, and {right} were right and {wrong} wrong"
    return None


def _gaps(answers: Sequence[Answer]) -> list[str]:
    rows = [row for answer in answers for row in sentence_features(answer)]
    if not (missing := sum(not has_tokens(row) for row in rows)):
        return []
    if missing == len(rows):
        left = "the confidence is the number that it stated" if any(rows) else "its answers have no confidence"
        return [f"The model gave no usable log-probabilities, so {left}."]
    return [
        f"{missing:,} of {len(rows):,} sentences have no word token, or a log-probability that is missing or infinite. "
        "Each has the stated number if there is one, and else no confidence."
    ]


def _free(answers: Sequence[Answer]) -> list[Answer]:
    """Those that may be fitted on. Each is read for a refusal once, and not in every fold."""
    free = (answer for answer in answers if not (answer.failure or answer.used_to_choose))
    return [answer.model_copy(update={"refused": is_a_refusal(answer)}) for answer in free]


def _halves(answers: Sequence[Answer]) -> dict[bool, list[Answer]]:
    return {side: [answer for answer in answers if in_first_half(answer) == side] for side in (True, False)}


def _with_tokens_and_g(answers: Sequence[Answer]) -> list[Answer]:
    def has_both(answer: Answer) -> bool:
        sentences = zip(answer.word_logprobs or [], sentences_of(answer), strict=False)
        return any(logs and is_valid(sentence.intrinsic) for logs, sentence in sentences)

    return list(filter(has_both, answers))


def _labelled(answers: Sequence[Answer]) -> list[Answer]:
    return [a for a in answers if a.correct is not None and any(sentence_features(a)) and not is_a_refusal(a)]


def _key(answer: Answer) -> str:
    return question_key(answer) or answer.id or ""


def _content(answer: Answer) -> tuple[str, ...]:
    """As in splitting, the same words about another passage are no leak between a user's own splits."""
    return _key(answer), *(answer.context or []), *(answer.choices or [])


def _count(answers: Iterable[Answer]) -> int:
    return len(set(map(_key, answers)))
