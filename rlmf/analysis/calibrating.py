"""Fitting `fitted` and `p_correct`, and choosing a read-out. No answer is scored by a fit that saw its question.

Test answers are scored by the fits and the choice on all validation answers. Validation answers are scored in five
folds, and `best` is chosen from those values. Questions that differ only in case, spacing or punctuation count as one,
a conversation's turns are held out together, and questions that chose a checkpoint are left out of every fit.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rlmf.analysis.answer_sets import in_first_half
from rlmf.analysis.fitting import (
    Lacks,
    count_questions,
    fit_to_labels,
    fit_with_states,
    fit_without_states,
    has_enough_states,
    key_of,
    lacks_of,
    why_no_p_correct,
)
from rlmf.core.records import Answer, Sentence
from rlmf.core.tags import is_valid, sentences_of
from rlmf.data.splits import question_key
from rlmf.metrics.bootstrap import FEWEST_ROWS
from rlmf.metrics.faithfulness import Confidences, has_a_g
from rlmf.readouts.calibration import Calibration
from rlmf.readouts.fitted import Features, has_tokens, sentence_features
from rlmf.readouts.p_correct import GROUNDED, is_a_refusal, least_of_claims, weakest_claim
from rlmf.readouts.states import States
from rlmf.readouts.table import BEST, READOUTS, no_richer_than, with_readout
from rlmf.support.own import is_own

_FOLDS = 5


@dataclass(frozen=True)
class Calibrated:
    """The fits to save, and the answers with their held-out values in place."""

    calibration: Calibration
    validation: list[Answer]
    test: list[Answer]


def calibrate(
    unfitted: Calibration,
    validation: Sequence[Answer],
    test: Sequence[Answer],
    states: States | None = None,
    shipped: Calibration | None = None,
) -> Calibrated:
    """`unfitted` says what was asked for. With no validation answers, each half of `test` is scored by the other.

    `shipped` was fitted on `validation` earlier, perhaps by other rules. It then scores every question that is new.

    One that it saw is scored by a fit on the other half of its questions.
    """
    placed = _in_one_conversation([*validation, *test])
    is_by_halves = not (pool := _free(validation))
    pool = list(map(placed, pool or _free(test)))
    seen = set(map(_content, pool))
    has_been_seen = [is_by_halves or _content(answer) in seen for answer in test]
    halves = _halves(pool) if any(has_been_seen) else {}
    # Both halves have a fit or neither has, and none is saved that they did not try.
    lacks = lacks_of(pool, *(halves.values() if is_by_halves else ()))
    whole, scored_by = _fit_and_choose(unfitted, pool, lacks, states)
    of_half = {
        side: _fit_and_choose(unfitted, half, lacks if is_by_halves else lacks_of(half), states)[0]
        for side, half in halves.items()
    }
    whole = shipped.model_copy(update={"notes": whole.notes}) if shipped else whole
    test = [
        (of_half[not in_first_half(placed(answer))] if is_seen else whole).apply(answer, states)
        for answer, is_seen in zip(test, has_been_seen, strict=True)
    ]
    validation = [scored_by(placed(answer)).apply(answer, states) for answer in validation]
    notes = [*unfitted.notes, *_gaps([*validation, *test]), *whole.notes]
    saved = whole.model_copy(update={"fitted_on": "halves" if is_by_halves else "validation", "notes": notes})
    return Calibrated(saved, validation, test)


def with_p_correct(answers: Sequence[Answer]) -> tuple[list[Answer], str | None]:
    """Logged answers with a `p_correct` that is fitted on their own labels, or as they were and why.

    Their g is a feature too, so this fit is of no use to an answer that comes alone, and is not saved.

    Each labelled answer is scored by a fit on the other four of five folds. A report hands over by it only where it
    joins several signals, such as g and `grounded`: on one signal, a fit cannot improve the order.
    """
    described = [(answer, _all_that_is_known(answer)) for answer in map(_in_one_conversation(answers), answers)]
    labelled = [(answer, row) for answer, row in described if answer.correct is not None and not answer.failure]
    lacks = Lacks(None, why_no_p_correct(labelled, grounded=False), why_no_p_correct(labelled, grounded=True))
    if lacks.p_correct and lacks.grounded:
        has_only_passages = all(row.keys() <= {GROUNDED} for _, row in labelled) and any(row for _, row in labelled)
        return list(answers), _no_p_correct(lacks.grounded if has_only_passages else lacks.p_correct)
    fold_of = _folds_of(answer for answer, _ in labelled)
    folds = [fold_of[key_of(answer)] for answer, _ in labelled]
    fits = {
        fold: fit_to_labels([each for each, own in zip(labelled, folds, strict=True) if own != fold], lacks)
        for fold in (*range(_FOLDS), None)
    }
    chances = (fits[fold_of.get(key_of(answer))].chance(answer, row) for answer, row in described)
    return [answer.model_copy(update={"p_correct": p}) for answer, p in zip(answers, chances, strict=True)], None


def _all_that_is_known(answer: Answer) -> Features:
    sentences = sentences_of(answer)
    features = weakest_claim(answer, sentence_features(answer), [sentence.expressed for sentence in sentences])
    return {**features, **least_of_claims(answer, "intrinsic", [sentence.intrinsic for sentence in sentences])}


def _fit_and_choose(
    unfitted: Calibration, answers: Sequence[Answer], lacks: Lacks, states: States | None
) -> tuple[Calibration, Callable[[Answer], Calibration]]:
    """The fit on all the answers, and for any answer a fit that did not see its question."""
    fold_of = _folds_of(answers)
    own_folds = [fold_of[key_of(answer)] for answer in answers]
    # The last leaves nothing out.
    parts = [[a for a, own in zip(answers, own_folds, strict=True) if own != fold] for fold in range(_FOLDS + 1)]
    fits = [unfitted.model_copy(update={"readout": "fitted", **dict(fit_without_states(p, lacks))}) for p in parts]

    def held_out_by(folds: Sequence[Calibration]) -> list[Answer]:
        return [folds[fold].apply(answer, states) for answer, fold in zip(answers, own_folds, strict=True)]

    held_out, notes = held_out_by(fits), _why_simpler(unfitted.asked, answers, lacks)
    if states and not lacks.fitted and has_enough_states(answers, states):
        heads = [fit_with_states(part, lacks, states) for part in parts]
        tried = held_out_by([fit.model_copy(update={"with_states": h}) for fit, h in zip(fits, heads, strict=True)])
        gain, is_clear = _lead(_under("fitted", tried), _under("fitted", held_out), answers)
        if is_clear:
            heads = [head.model_copy(update={"gain": round(gain, 6)}) for head in heads]
            fits = [fit.model_copy(update={"with_states": head}) for fit, head in zip(fits, heads, strict=True)]
            held_out = tried
        elif unfitted.asked in ("fitted", BEST):
            notes.append(f"`fitted` does without hidden states, which brought no clear gain ({gain:+.3f}).")
    readout, scores, why = _choose(unfitted.asked, held_out)
    judges = (a.judge for a in answers if any(sentence.grounded is not None for sentence in sentences_of(a)))
    chosen = {"readout": readout, "scores": scores, "notes": notes + why, "questions": count_questions(answers)}
    chosen["judge"] = None if lacks.grounded else next(judges)
    fits = [fit.model_copy(update=chosen) for fit in fits]
    return fits[_FOLDS], lambda answer: fits[fold_of.get(key_of(answer), _FOLDS)]


def _in_one_conversation(answers: Sequence[Answer]) -> Callable[[Answer], Answer]:
    """A question that several conversations ask is held out with the first. To join them could leave one in all."""
    first = {question_key(answer): answer.conversation_id for answer in reversed(answers)}

    def placed(answer: Answer) -> Answer:
        return answer.model_copy(update={"conversation_id": first[key]}) if (key := question_key(answer)) else answer

    return placed


def _folds_of(answers: Iterable[Answer]) -> dict[str, int]:
    keys = sorted(set(map(key_of, answers)), key=lambda key: hashlib.sha256(key.encode()).digest())
    return {key: place % _FOLDS for place, key in enumerate(keys)}


def _why_simpler(asked: str, answers: Sequence[Answer], lacks: Lacks) -> list[str]:
    notes = []
    if lacks.fitted and asked in ("fitted", BEST) and any("tokens" in (a.readouts or {}) for a in answers):
        notes.append(f"There is no `fitted` read-out: {lacks.fitted}.")
    if lacks.p_correct and lacks.grounded:
        notes.append(_no_p_correct(lacks.p_correct))
    elif lacks.grounded and any(s.grounded is not None for answer in answers for s in sentences_of(answer)):
        notes.append(f"`p_correct` does without `grounded`: {lacks.grounded}.")
    return notes


def _no_p_correct(why: str) -> str:
    return f"There is no `p_correct`, the chance of being right: {why}."


def _choose(asked: str, answers: Sequence[Answer]) -> tuple[str, dict[str, float], list[str]]:
    """The read-out, each one's cMFG*, and notes. For `best`: the simplest within a standard error of the highest."""
    names = [*READOUTS, *dict.fromkeys(name for a in answers for name in a.readouts or {} if is_own(name))]
    offered = [name for name in names if any(any(map(is_valid, (a.readouts or {}).get(name, []))) for a in answers)]
    scored = [answer for answer in answers if has_a_g(sentences_of(answer))]
    under = {name: _under(name, scored) for name in offered if scored}
    scores = {name: round(each.cmfg_star(), 6) for name, each in under.items()}
    if asked != BEST:
        no_richer = [name for name in no_richer_than(asked) if name in offered]
        notes = [f"`{asked}` gave no sentence a value."] if is_own(asked) and asked not in offered else []
        return no_richer[-1] if no_richer else offered[0] if offered else asked, scores, notes
    if len(offered) < 2:
        return (offered or names)[0], scores, []
    if (count := count_questions(scored)) < FEWEST_ROWS:
        why = f"it takes {FEWEST_ROWS} questions with a g to choose one, and there were {count}"
        return offered[0], scores, [f"The simplest read-out, `{offered[0]}`, is used: {why}."]
    top = under[max(scores, key=scores.__getitem__)]
    return next(name for name in offered if not _lead(top, under[name], scored)[1]), scores, []


def _lead(ahead: Confidences, behind: Confidences, answers: Sequence[Answer]) -> tuple[float, bool]:
    """In cMFG*, and whether it is more than its standard error, question by question."""
    question = np.unique([key_of(a) for a in answers if has_a_g(sentences_of(a))], return_inverse=True)[1]
    gaps = ahead.faithfulness() - behind.faithfulness()
    lead = float(ahead.weights @ gaps)
    return lead, bool(lead > np.linalg.norm(np.bincount(question, weights=ahead.weights * (gaps - lead))))


def _under(name: str, answers: Sequence[Answer]) -> Confidences:
    """As they would ship, so with a simpler read-out's value where this one has none."""

    def sentences(answer: Answer) -> list[Sentence]:
        blank = [replace(sentence, expressed=None) for sentence in sentences_of(answer)]
        return sentences_of(with_readout(answer.model_copy(update={"sentences": blank, "text": None}), name))

    return Confidences.of(map(sentences, answers))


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


def _content(answer: Answer) -> tuple[str, ...]:
    """As in splitting, the same words about another passage are no leak between a user's own splits."""
    return question_key(answer) or answer.id or "", *(answer.context or []), *(answer.choices or [])
