"""When to hand a question over to a person: a threshold fitted on some questions, and checked on others."""

import hashlib
from collections.abc import Set
from itertools import groupby

import numpy as np
from scipy.stats import binomtest, norm

from rlmf.analysis.answer_sets import MIXED, AnswerSet, in_first_half
from rlmf.analysis.signals import in_words
from rlmf.analysis.summary import Handover, TradeOff
from rlmf.analysis.verdicts import about
from rlmf.metrics.arrays import Floats, Indices
from rlmf.metrics.bootstrap import FEWEST_ROWS, Estimate
from rlmf.metrics.threshold import (
    CHANCE_OF_FAILURE,
    GRID,
    answered_and_wrong,
    fewest_questions,
    lowest_safe_threshold,
)
from rlmf.readouts.best_signal import CONFIDENCE, GROUNDED, P_CORRECT

DEFAULT_ERROR_RATE = 0.1
_SHOWN_THRESHOLDS = (0.0, 0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def handover_of(of: AnswerSet, validation: AnswerSet | None, chose: Set[str], error_rate: float | None) -> Handover:
    """The threshold, its check, and what some other thresholds would do. The check never moves the threshold.

    It is fitted on validation answers whose questions are neither in `of` nor in `chose`, which holds those that chose
    a checkpoint. With none, a hash of the question picks one half of `of`, and the other half is the check. Like
    accuracy, the guarantee rests on the grading.
    """
    fit, fit_rows, check_rows = _fit_and_check(of, validation, chose)
    rate, on_p_correct = error_rate or DEFAULT_ERROR_RATE, of.has_p_correct and fit.has_p_correct
    fit_values, values = (each.p_correct if on_p_correct else each.weakest for each in (fit, of))
    answered, wrong = answered_and_wrong(fit_values[fit_rows], fit.correct[fit_rows])
    handover = Handover(
        system=of.system,
        dataset=of.dataset,
        on=P_CORRECT if on_p_correct else of.signal or CONFIDENCE,
        over="weakest",
        error_rate=rate,
        named=error_rate is not None,
        threshold=lowest_safe_threshold(answered, wrong, rate),
        reason="",
        outcome="found",
        confidence_level=1 - CHANCE_OF_FAILURE,
        fitted_on="half" if fit is of else "validation",
        fit_questions=len(fit_rows),
        check_questions=of.count_questions(check_rows),
    )
    if of.why_no_confidence and not of.has_a_stand_in:
        handover.threshold, handover.outcome = None, "cannot tell"
        handover.reason = f"Cannot tell. {of.why_no_confidence}"
        return handover
    labelled = _one_per_question(of, np.intersect1d(check_rows, of.labelled))

    def at(threshold: float) -> TradeOff:
        return _trade_off(threshold, values[check_rows], of.correct[labelled[values[labelled] >= threshold]])

    if handover.threshold is not None:
        _check(handover, at(handover.threshold))
    elif len(of.labelled) and not len(fit_rows) and all(_chose(of, chose)):
        handover.outcome = "cannot tell"
        handover.reason = "Cannot tell: all these questions helped to choose a checkpoint or prompt. It needs others."
    else:
        _explain_the_lack(handover, answered, wrong)
    if handover.outcome == "cannot tell":
        handover.provisional = True
        if len(kept := GRID[(answered >= FEWEST_ROWS) & (wrong <= rate * answered)]):
            _offer_provisionally(handover, at(float(kept.min())))
    if len(check_rows):
        found = {handover.threshold, handover.provisional_threshold}
        handover.trade_off = list(map(at, sorted({*_SHOWN_THRESHOLDS, *filter(None, found)})))
    if handover.usable_threshold is not None and not on_p_correct and any(len(each) > 1 for each in of.claims):
        handover.reason += " An answer counts as its weakest claim."
    if len(fit_rows):
        half = "one half of the questions, for lack of fresh validation answers"
        handover.reason += f" Fitted on {half if fit is of else f'{len(fit_rows):,} validation questions'}."
    return handover


def _fit_and_check(of: AnswerSet, validation: AnswerSet | None, chose: Set[str]) -> tuple[AnswerSet, Indices, Indices]:
    everything = np.arange(len(of.answers))
    if validation is not None and validation.signal == of.signal:
        spent = _chose(validation, chose | of.named_questions)
        steps = {answer.checkpoint for answer in of.answers}
        spent |= np.array([answer.checkpoint not in steps for answer in validation.answers], dtype=bool)
        if len(rows := validation.labelled[~spent[validation.labelled]]):
            return validation, _one_per_question(validation, rows), everything
    if not len(of.labelled):
        return of, of.labelled, everything
    # One fit gave p_correct to each half, and the guarantee needs answers that were all scored alike.
    halves = map(in_first_half, of.answers) if of.has_p_correct else (_digest(key)[0] % 2 == 0 for key in of.keys)
    first = np.fromiter(halves, dtype=bool)
    free = first & ~_chose(of, chose)
    return of, _one_per_question(of, of.labelled[free[of.labelled]]), everything[~first]


def _chose(of: AnswerSet, chose: Set[str]) -> np.ndarray:
    """Per answer. A question that chose under one seed is spent under all."""
    spent = chose | {key for key, answer in zip(of.keys, of.answers, strict=True) if answer.used_to_choose}
    return np.array([key in spent for key in of.keys], dtype=bool)


def _one_per_question(of: AnswerSet, rows: Indices) -> Indices:
    """Answers to one question are not independent, so one of them, picked blind, stands for it."""
    groups = ((key, list(group)) for key, group in groupby(rows.tolist(), key=of.keys.__getitem__))
    return np.array([group[int.from_bytes(_digest(key)[1:9]) % len(group)] for key, group in groups], dtype=np.intp)


def _digest(question: str) -> bytes:
    return hashlib.sha256(question.encode()).digest()


def _trade_off(threshold: float, values: Floats, correct: Floats) -> TradeOff:
    """`correct` is of the labelled answers that reach the threshold."""
    errors = None
    if len(correct):
        test = binomtest(int(np.sum(correct == 0)), len(correct))
        low, high = test.proportion_ci()
        errors = Estimate(float(test.statistic), (float(low), float(high)))
    handed_over = float(np.mean(~(values >= threshold))) if len(values) else 1
    return TradeOff(threshold=threshold, handed_over=handed_over, answered=len(correct), errors_left=errors)


def _check(handover: Handover, check: TradeOff) -> None:
    handover.reason = (
        f"Answer at {_a_value(handover)} {check.threshold:.2f} or more, and hand over the rest: with "
        f"{handover.confidence_level:.0%} certainty, at most {_percent(handover.error_rate)} of its answers are wrong."
    )
    if handover.check_questions:
        handover.coverage = round(1 - check.handed_over, 12)
    errors = check.errors_left
    handover.check_answered, handover.check_wrong = (
        check.answered,
        round(errors.value * check.answered) if errors else 0,
    )
    if not (errors and errors.interval):
        handover.reason += " It could not be checked: no other labelled answer reaches it."
        return
    handover.check_error, handover.check_failed = errors, errors.interval[0] > handover.error_rate
    handover.reason += (
        f" In the check it answered {handover.coverage:.0%} of the questions, and {errors.value:.1%} of "
        f"those were wrong.{' So the check failed: do not use it.' if handover.check_failed else ''}"
    )


def _offer_provisionally(handover: Handover, check: TradeOff) -> None:
    handover.provisional_threshold = check.threshold
    left = f", and {check.errors_left.value:.1%} of the rest were wrong" if check.errors_left else ""
    handover.reason = (
        f"Provisionally, answer at {_a_value(handover)} {check.threshold:.2f} or more. In the check that handed "
        f"over {check.handed_over:.0%} of the questions{left}. To guarantee {_percent(handover.error_rate)} takes "
        f"about {handover.questions_needed:,} {_kind_needed(handover)}."
    )


def _kind_needed(handover: Handover) -> str:
    return "labelled questions" if handover.fitted_on == "half" else "labelled validation questions"


def _explain_the_lack(handover: Handover, answered: Floats, wrong: Floats) -> None:
    rate, questions = handover.error_rate, handover.fit_questions
    # Half of the questions go to the check, where there are no validation answers.
    for_the_check = 2 if handover.fitted_on == "half" else 1
    risk = wrong / np.maximum(answered, 1)
    margin = np.where(answered >= FEWEST_ROWS, (rate - risk) * np.sqrt(answered / (rate * (1 - rate))), 0)
    best = int(margin.argmax())
    if margin[best] > 0:
        needed = questions * max(1.5, (norm.isf(CHANCE_OF_FAILURE / 10) / margin[best]) ** 2)
        needed = max(needed, fewest_questions(rate) * questions / answered[best])
        seen = (
            f"from {_a_value(handover)} {GRID[best]:.2f}, {wrong[best]:.0f} of {answered[best]:.0f} answers "
            f"were wrong, but that is too little evidence to guarantee {_percent(rate)}"
        )
    elif questions < fewest_questions(rate):
        needed, seen = 4 * fewest_questions(rate), f"too few answers are labelled to guarantee {_percent(rate)}"
    else:
        handover.outcome = "none"
        handover.reason = f"No threshold can be shown to keep wrong answers to {_percent(rate)}."
        return
    handover.outcome, handover.questions_needed = "cannot tell", about(for_the_check * needed)
    handover.reason = f"Cannot tell: {seen}. It needs about {handover.questions_needed:,} {_kind_needed(handover)}."


def _a_value(handover: Handover) -> str:
    named = {P_CORRECT: "chance of being right (p_correct)", GROUNDED: "grounded value", MIXED: "best signal"}
    return f"a {named.get(handover.on) or in_words(handover.on)} of"


def _percent(rate: float) -> str:
    return f"{100 * rate:g}%"
