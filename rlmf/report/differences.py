"""One system less another, with both given the same resamples of the questions that they share."""

import numpy as np

from rlmf.metrics.arrays import Floats, Indices
from rlmf.metrics.bootstrap import Estimate, estimates
from rlmf.metrics.floors import Confidences
from rlmf.metrics.resampled import ResampledFaithfulness, ResampledMean
from rlmf.report.answer_sets import AnswerSet
from rlmf.report.summary import Difference

_NONE_SHARED = "No question, by its id and text, is {} in both."


def difference_of(of: AnswerSet, baseline: AnswerSet) -> Difference:
    ours, theirs = paired(of, of.scored, baseline, baseline.scored)
    faithfulness, by_readout = _faithfulness(of, ours, baseline, theirs) if len(ours) else (None, {})
    now, before = paired(of, of.labelled, baseline, baseline.labelled)
    accuracy = _accuracy(of, now, baseline, before) if len(now) else None
    missing = {"cmfg_star": (faithfulness, "scored"), "accuracy": (accuracy, "labelled")}
    return Difference(
        system=of.system,
        baseline=baseline.system,
        dataset=of.dataset,
        circular=of.circular or baseline.circular,
        n=of.count_questions(ours),
        labelled=of.count_questions(now),
        cmfg_star=faithfulness,
        cmfg_star_by_readout=by_readout,
        accuracy=accuracy,
        reasons={name: _NONE_SHARED.format(what) for name, (value, what) in missing.items() if value is None},
    )


def paired(of: AnswerSet, ours: Indices, other: AnswerSet, theirs: Indices) -> tuple[Indices, Indices]:
    """Of some answers from each set, those whose question is among both."""
    shared = {of.keys[row] for row in ours} & {other.keys[row] for row in theirs} & of.named_questions

    def kept(answers: AnswerSet, rows: Indices) -> Indices:
        return rows[np.array([answers.keys[row] in shared for row in rows], dtype=bool)]

    return kept(of, ours), kept(other, theirs)


def _faithfulness(
    of: AnswerSet, ours: Indices, baseline: AnswerSet, theirs: Indices
) -> tuple[Estimate, dict[str, Estimate]]:
    our_questions, their_questions = of.questions(ours), baseline.questions(theirs)

    def gain(a: Confidences, b: Confidences) -> Estimate:
        now = ResampledFaithfulness(a.take(np.searchsorted(of.scored, ours)), our_questions)
        before = ResampledFaithfulness(b.take(np.searchsorted(baseline.scored, theirs)), their_questions)
        effective = min(now.effective_questions, before.effective_questions)
        return estimates(
            lambda counts: {"gain": now.cmfg_star(counts) - before.cmfg_star(counts)},
            of.count_questions(ours),
            effective,
        )["gain"]

    as_written, by_readout = gain(of.confidences, baseline.confidences), {}
    for name, a in of.under_each_readout.items():
        if (b := baseline.under_each_readout.get(name)) is not None:
            is_as_written = _same(a.c, of.confidences.c) and _same(b.c, baseline.confidences.c)
            by_readout[name] = as_written if is_as_written else gain(a, b)
    return as_written, by_readout


def _accuracy(of: AnswerSet, ours: Indices, baseline: AnswerSet, theirs: Indices) -> Estimate:
    now = ResampledMean(of.correct[ours], of.questions(ours))
    before = ResampledMean(baseline.correct[theirs], baseline.questions(theirs))
    return estimates(lambda counts: {"gain": now(counts) - before(counts)}, of.count_questions(ours))["gain"]


def _same(a: Floats, b: Floats) -> bool:
    return np.array_equal(a, b, equal_nan=True)
