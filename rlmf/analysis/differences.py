"""One system less another, with both given the same resamples of the questions that they share."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean

import numpy as np

from rlmf.analysis.answer_sets import AnswerSet, question_of, question_text
from rlmf.analysis.summary import Difference
from rlmf.core.records import Answer
from rlmf.metrics.arrays import Floats, Indices
from rlmf.metrics.bootstrap import (
    FEWEST_ROWS,
    Estimate,
    ResampledCalibration,
    ResampledFaithfulness,
    ResampledMean,
    estimates,
)
from rlmf.metrics.faithfulness import Confidences
from rlmf.readouts.best_signal import GROUNDED, INTRINSIC

_Statistics = Callable[[Floats], dict[str, Floats]]
_NONE_SHARED = "No question is {} in both."


def difference_of(of: AnswerSet, baseline: AnswerSet) -> Difference:
    """Each figure is on the questions that have it in both, matched by id and text, or else by what was asked."""
    baseline = under_its_ids(of, baseline)
    ours, theirs = paired(of, of.scored, baseline, baseline.scored)
    faithfulness, by_readout = _faithfulness(of, ours, baseline, theirs) if len(ours) else ({}, {})
    prediction = _prediction(of, baseline)
    now, before = paired(of, of.labelled, baseline, baseline.labelled)
    accuracy = _change_of_mean(of, of.correct, baseline, baseline.correct)
    reasons = {} if accuracy else dict.fromkeys(("accuracy", "baseline_accuracy"), _NONE_SHARED.format("labelled"))
    lack = baseline.why_no_confidence or of.why_no_confidence
    if not faithfulness:
        reasons |= dict.fromkeys(("cmfg_star", "gain_over_constant"), lack or _NONE_SHARED.format("scored"))
    if not prediction:
        reasons |= dict.fromkeys(("auroc", "brier"), lack or _NONE_SHARED.format("labelled and readable"))
    elif "auroc" not in prediction:
        reasons["auroc"] = "The answers of one of them are all right or all wrong."
    right, right_before = _share_right(of), _share_right(baseline)
    changes = [share - right_before[question] for question, share in right.items() if question in right_before]
    ungraded = {question for question, share in right_before.items() if share > 0.5} - right.keys()
    cut = {question_of(answer) for answer in of.answers if answer.truncated}
    return Difference(
        system=of.system,
        baseline=baseline.system,
        dataset=of.dataset,
        circular=of.circular or baseline.circular,
        n=of.count_questions(ours),
        labelled=of.count_questions(now),
        cmfg_star=faithfulness.get("cmfg_star"),
        cmfg_star_by_readout=by_readout,
        gain_over_constant=faithfulness.get("gain"),
        auroc=prediction.get("auroc"),
        brier=prediction.get("brier"),
        stand_ins=_stand_ins(of, baseline) if of.is_a_log and baseline.is_a_log else {},
        accuracy=accuracy,
        baseline_accuracy=float(baseline.correct[before].mean()) if accuracy else None,
        gained=sum(change > 0 for change in changes),
        lost=sum(change < 0 for change in changes),
        lost_to_cuts=len(ungraded & cut),
        lost_to_failures=len((ungraded - cut) & {question_of(row.answer) for row in of.failed}),
        reasons=reasons,
    )


def gains_over(of: AnswerSet, baseline: AnswerSet, readout: str) -> dict[str, Estimate]:
    """Under each of its read-outs: its gain over its best constant, less the baseline's under this one."""
    baseline = under_its_ids(of, baseline)
    ours, theirs = paired(of, of.scored, baseline, baseline.scored)
    if not len(ours):
        return {}
    places, their_places = np.searchsorted(of.scored, ours), np.searchsorted(baseline.scored, theirs)
    now = ResampledFaithfulness(of.confidences.take(places), of.questions(ours))
    before = ResampledFaithfulness(baseline.under_each_readout[readout].take(their_places), baseline.questions(theirs))
    under = now.under({name: each.take(places) for name, each in of.under_each_readout.items()})

    def changes(counts: Floats) -> dict[str, Floats]:
        (scores, floor), gain = under(counts), before.against_the_constant(counts)["gain"]
        return {name: each - floor - gain for name, each in scores.items()}

    return estimates(changes, of.count_questions(ours), min(now.effective_questions, before.effective_questions))


def under_its_ids(of: AnswerSet, other: AnswerSet) -> AnswerSet:
    """`other`, with the ids that `of` gives the same questions. A row added to a sheet shifts their numbers."""
    if other.named_questions <= of.named_questions:
        return other
    ours, theirs = _ids_by_what_is_asked(of), _ids_by_what_is_asked(other)
    moved = {asked: ours[asked] for asked in ours.keys() & theirs.keys() if ours[asked] != theirs[asked]}
    if not moved:
        return other
    rows = [
        row._replace(answer=row.answer.model_copy(update={"id": moved[asked]}))
        if (asked := _asked(row.answer)) in moved
        else row
        for row in other.rows + other.failed
    ]
    ordered = AnswerSet.of(other.system, other.dataset, rows)
    return replace(other, rows=ordered.rows, failed=ordered.failed)


def _ids_by_what_is_asked(of: AnswerSet) -> dict[str, str | None]:
    """Of the questions that have a text and only one id."""
    ids = defaultdict(set)
    for row in of.rows + of.failed:
        if row.answer.question.strip():
            ids[_asked(row.answer)].add(row.answer.id)
    return {asked: each.pop() for asked, each in ids.items() if len(each) == 1}


def _asked(answer: Answer) -> str:
    """A system prompt belongs to the system, and not to the question."""
    history = [turn for turn in answer.messages or [] if turn.get("role") != "system"]
    return repr((question_text(answer), history, answer.context or None, answer.choices or None))


def paired(of: AnswerSet, ours: Indices, other: AnswerSet, theirs: Indices) -> tuple[Indices, Indices]:
    """Of some answers from each set, those whose question is among both."""
    shared = {of.keys[row] for row in ours} & {other.keys[row] for row in theirs} & of.named_questions

    def kept(answers: AnswerSet, rows: Indices) -> Indices:
        return rows[np.array([answers.keys[row] in shared for row in rows], dtype=bool)]

    return kept(of, ours), kept(other, theirs)


def _faithfulness(
    of: AnswerSet, ours: Indices, baseline: AnswerSet, theirs: Indices
) -> tuple[dict[str, Estimate], dict[str, Estimate]]:
    """In cMFG* and in the gain over the constant, and then in cMFG* under each read-out that both have."""
    our_questions, their_questions = of.questions(ours), baseline.questions(theirs)

    def gain(a: Confidences, b: Confidences, *, with_constant: bool = False) -> dict[str, Estimate]:
        now = ResampledFaithfulness(a.take(np.searchsorted(of.scored, ours)), our_questions)
        before = ResampledFaithfulness(b.take(np.searchsorted(baseline.scored, theirs)), their_questions)
        effective = min(now.effective_questions, before.effective_questions)
        sides = (each.against_the_constant if with_constant else each.cmfg_star for each in (now, before))
        return estimates(_less(*sides), of.count_questions(ours), effective)

    as_written, by_readout = gain(of.confidences, baseline.confidences, with_constant=True), {}
    for name, a in of.under_each_readout.items():
        if (b := baseline.under_each_readout.get(name)) is not None:
            is_as_written = _same(a.c, of.confidences.c) and _same(b.c, baseline.confidences.c)
            by_readout[name] = (as_written if is_as_written else gain(a, b))["cmfg_star"]
    return as_written, by_readout


def _prediction(of: AnswerSet, baseline: AnswerSet) -> dict[str, Estimate]:
    """In AUROC and Brier score."""
    if (of.plain or baseline.plain) and of.signal != baseline.signal:
        return {}
    readable = [each.labelled[~np.isnan(each.confidence[each.labelled])] for each in (of, baseline)]
    ours, theirs = paired(of, readable[0], baseline, readable[1])
    if not len(ours):
        return {}
    sides = (of, ours), (baseline, theirs)
    now, before = (ResampledCalibration(s.confidence[rows], s.correct[rows], s.questions(rows)) for s, rows in sides)
    found = estimates(_less(now, before), of.count_questions(ours))
    rarest = min(s.count_questions(rows[s.correct[rows] == outcome]) for s, rows in sides for outcome in (0, 1))
    if 0 < rarest < FEWEST_ROWS:
        found["auroc"] = Estimate(found["auroc"].value, None)
    return found


def _less(ours: _Statistics, theirs: _Statistics) -> _Statistics:
    def change(counts: Floats) -> dict[str, Floats]:
        before = theirs(counts)
        return {name: values - before[name] for name, values in ours(counts).items()}

    return change


def _stand_ins(of: AnswerSet, baseline: AnswerSet) -> dict[str, Estimate]:
    """Only these two mean the same for any system."""
    ours, theirs = of.stand_ins, baseline.stand_ins
    shared = (name for name in (INTRINSIC, GROUNDED) if name in ours and name in theirs)
    return {name: change for name in shared if (change := _change_of_mean(of, ours[name], baseline, theirs[name]))}


def _change_of_mean(of: AnswerSet, values: Floats, baseline: AnswerSet, earlier: Floats) -> Estimate | None:
    ours, theirs = paired(of, np.flatnonzero(~np.isnan(values)), baseline, np.flatnonzero(~np.isnan(earlier)))
    if not len(ours):
        return None
    now = ResampledMean(values[ours], of.questions(ours))
    before = ResampledMean(earlier[theirs], baseline.questions(theirs))
    return estimates(lambda counts: {"gain": now(counts) - before(counts)}, of.count_questions(ours))["gain"]


def _share_right(of: AnswerSet) -> dict[str, float]:
    """By question, over its seeds."""
    grades = defaultdict(list)
    for row in of.labelled.tolist():
        if of.keys[row] in of.named_questions:
            grades[of.keys[row]].append(bool(of.answers[row].correct))
    return {question: fmean(each) for question, each in grades.items()}


def _same(a: Floats, b: Floats) -> bool:
    return np.array_equal(a, b, equal_nan=True)
