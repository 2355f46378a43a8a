"""The warnings: ways in which a score can look better, or surer, than it is. Each reads "Kind: detail"."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from rlmf.analysis.answer_sets import AnswerSet
from rlmf.analysis.differences import paired, under_its_ids
from rlmf.analysis.summary import Handover, Result
from rlmf.core.systems import label
from rlmf.metrics.bootstrap import FEWEST_ROWS

SHARE_OF_FAULTS = 0.05
_NEARLY_ALL = 0.9
_FEW_QUESTIONS = 30
_SHIFT_OF_G = 0.15


def warnings_of(
    result: Result, of: AnswerSet, baselines: Sequence[AnswerSet], beside: Sequence[Result], handover: Handover | None
) -> list[str]:
    """`beside` holds every result on the same dataset."""
    found = [*_of_the_reading(result, of), *_of_the_answers(result, of)]
    if of.has_a_stand_in:
        found += _of_the_stand_in(of)
    elif of.plain or not of.rows:
        return found
    else:
        found += [*_of_the_scoring(result, of, beside), *_of_c(result, of), *_of_g(result, of)]
    for baseline in baselines:
        told = {kind_of(warning) for warning in found}
        found += [
            warning for warning in _of_the_change(of, under_its_ids(of, baseline)) if kind_of(warning) not in told
        ]
    if handover and handover.check_failed:
        found.append(
            f"Hand-over check failed: {handover.check_wrong} of {handover.check_answered} answers at or above the "
            "threshold were wrong. Do not use it: the questions that it was fitted on may differ from these."
        )
    return found


def kind_of(warning: str) -> str:
    """The words before its colon, by which warnings are grouped."""
    return warning.partition(": ")[0]


def _of_the_answers(result: Result, of: AnswerSet) -> Iterator[str]:
    if result.failed:
        [(commonest, _)] = Counter(str(row.answer.failure) for row in of.failed).most_common(1)
        yield (
            f"Failed answers: the model gave no answer to {result.failed:,} of {result.n:,}, which are not graded "
            f"and enter no figure. The commonest reason: {commonest:.200}"
        )
    if (result.cut_off or 0) > SHARE_OF_FAULTS:
        graded = sum(bool(answer.truncated) and answer.correct is not None for answer in of.answers)
        fate = f"{graded:,} of them were graded as they stood" if graded else "are not graded"
        yield f"Cut-off answers: {result.cut:,} of {result.n:,} reached the limit, and {fate}. Allow more tokens."
    if (result.refused or 0) > SHARE_OF_FAULTS:
        yield f"Refusals: it declines {result.refused:.0%} of the questions, not counting those that have no answer."
    if result.accuracy is None and result.failed + result.cut < result.n:
        yield "No labels: there are no gold answers or labels, so there is no accuracy, Brier score, ECE or AUROC."
    is_reviewed = any((answer.model_extra or {}).get("label_from") == "review" for answer in of.answers)
    if (is_reviewed or of.is_a_log) and 0 < result.graded < _NEARLY_ALL * (len(of.answers) - result.cut):
        how = "A review sheet puts the least sure first" if is_reviewed else "People seldom rate answers at random"
        yield (
            f"Partly labelled: {result.graded:,} of {len(of.answers):,} answers have a label. {how}, so the accuracy, "
            "the AUROC and the threshold's guarantee hold for answers like those, and may not for the rest."
        )


def _of_the_stand_in(of: AnswerSet) -> Iterator[str]:
    values = of.weakest[~np.isnan(of.weakest)]
    if lacking := len(of.answers) - len(values):
        yield f"No signal: {lacking:,} of {len(of.answers):,} answers have none, so any threshold hands them over."
    if len(of.signals_used) > 1:
        yield "Mixed signals: one threshold serves signals that mean different things. It holds while the mix stays so."
    if len(values) >= FEWEST_ROWS and values.std() < 0.05:
        yield f"Narrow signal: it stays near {values.mean():.2f}, so it can hardly tell one answer from another."


def _of_the_reading(result: Result, of: AnswerSet) -> Iterator[str]:
    if of.other_scale and (of.is_a_log or not of.plain):
        yield f"Another scale: {of.other_scale.advice}"
    if result.left_out:
        yield (
            f"Unscored answers: {result.left_out} of {len(of.answers)} answers have no sentence with a g, "
            "and are left out of faithfulness."
        )
    if result.readable is not None and 1 - result.readable > SHARE_OF_FAULTS:
        yield f"Unreadable answers: only {result.readable:.0%} have a readable confidence for every sentence."
    if result.auroc is None and result.brier is not None:
        yield "One outcome: the readable answers are all right or all wrong, so there is no AUROC."


def _of_the_scoring(result: Result, of: AnswerSet, beside: Sequence[Result]) -> Iterator[str]:
    if result.circular:
        yield "Circular score: a hedge map wrote this text and a hedge map read it, so it shows only that they agree."
    elif "map" in result.expressed_by:
        yield "Read from the hedge map: no LLM rated these answers, so hedges that the map lacks were missed."
    judges = sorted({judge for each in beside for judge in each.judges})
    if result.judges and len(judges) > 1:
        yield f"Different judges: g comes from {' and '.join(judges)}, so these scores cannot be compared."
    raters = sorted({rater for each in beside for rater in each.raters})
    if result.raters and len(raters) > 1:
        yield f"Different raters: hedges were rated by {' and '.join(raters)}, so these scores cannot be compared."
    if chose := sum(bool(answer.used_to_choose) for answer in of.answers):
        yield f"Used to choose: {chose} of these answers helped to choose a checkpoint or prompt, which flatters it."


def _of_c(result: Result, of: AnswerSet) -> Iterator[str]:
    c = of.stated[~np.isnan(of.stated)]
    if len(c) > 1:
        values, counts = np.unique(c.round(2), return_counts=True)
        if counts.max() >= _NEARLY_ALL * len(c):
            yield f"Constant confidence: {counts.max() / len(c):.0%} of answers state {values[counts.argmax()]:.2f}."
        elif c.std() < 0.05:
            yield f"Constant confidence: it stays near {c.mean():.2f}, with a standard deviation of {c.std():.3f}."
    if result.beats_constant and (result.cmfg_star or 0) <= (result.category_cmfg_star or 0):
        yield "Knows only the category: it does not beat one constant per kind of question."


def _of_g(result: Result, of: AnswerSet) -> Iterator[str]:
    g, questions = of.intrinsic[of.scored], of.count_questions(of.scored)
    if not len(g):
        return
    commonest = int(np.unique(g, return_counts=True)[1].max())
    if questions < FEWEST_ROWS:
        yield f"Rests on few answers: with fewer than {FEWEST_ROWS} scored questions there is no interval."
        return
    if len(g) / 2 < commonest < len(g):
        yield f"Rests on few answers: {commonest} of {len(g)} answers share one g, so cMFG* rests on the few others."
    elif (effective := result.effective_questions or 0) < _FEW_QUESTIONS:
        yield f"Rests on few answers: cMFG* is as unsteady as a mean of {effective:.0f} questions."
    if (agreeing := np.mean(g >= 0.95)) >= _NEARLY_ALL:
        yield f"Collapsed diversity: its samples agree on {agreeing:.0%} of the answers, so saying 1 is faithful."
    elif g.mean() < 0.1:
        yield f"Answers became guesses: its samples hardly ever agree (mean g {g.mean():.2f}), so saying 0 is faithful."
    elif g.std() < 0.1:
        yield "Narrow g: it hardly varies, so a constant is about as faithful as anything."


def _of_the_change(of: AnswerSet, baseline: AnswerSet) -> Iterator[str]:
    """The two ways to game the reward: always give one answer, or give any answer."""
    ours, theirs = paired(of, of.scored, baseline, baseline.scored)
    if of.count_questions(ours) < _FEW_QUESTIONS:
        return
    now, before = of.intrinsic[ours].mean(), baseline.intrinsic[theirs].mean()
    moved = f"mean g went from {before:.2f} under {label(baseline.system)} to {now:.2f}"
    if before - now > min(_SHIFT_OF_G, max(before / 2, 0.05)):
        yield f"Answers became guesses: {moved}, so its samples agree far less."
    ours, theirs = paired(of, of.labelled, baseline, baseline.labelled)
    learned = of.correct[ours].mean() - baseline.correct[theirs].mean() if len(ours) else 0
    if now - before - max(learned, 0) > _SHIFT_OF_G:
        yield f"Collapsed diversity: {moved}, with no such gain in accuracy to explain it."
