"""A result, broken down by its answers' `category`."""

import numpy as np
from scipy.stats import beta

from rlmf.analysis.answer_sets import AnswerSet
from rlmf.analysis.evidence import spellings
from rlmf.analysis.results import per_answer_figures
from rlmf.analysis.summary import Category, Handover
from rlmf.metrics.arrays import Floats
from rlmf.metrics.bootstrap import Estimate
from rlmf.readouts.best_signal import P_CORRECT


def categories_of(of: AnswerSet, handover: Handover | None) -> list[Category]:
    """The largest first, or none if no answer names one. An accuracy has an exact (Clopper-Pearson) interval."""
    written = [answer.category or "" for answer in of.answers]
    spelled = spellings(written)
    if not any(spelled.values()):
        return []
    names = sorted(set(spelled.values()))
    numbers = {name: number for number, name in enumerate(names)}
    group = np.array([numbers[spelled[each]] for each in written])

    def counts(values: Floats) -> Floats:
        return np.bincount(group, weights=~np.isnan(values)).astype(float)

    def means(values: Floats) -> Floats:
        return np.bincount(group, weights=np.nan_to_num(values)) / np.where(
            (known := counts(values)) > 0, known, np.nan
        )

    figures = {name: means(values) for name, values in _figures(of, handover).items()}
    sizes, graded, accuracy = np.bincount(group), counts(of.correct), means(of.correct)
    # Several seeds' answers to one question are no more evidence than one.
    asked = np.bincount([number for number, _ in {(group[row], of.keys[row]) for row in of.labelled}], None, len(names))
    right, wrong = accuracy * asked, (1 - accuracy) * asked
    low = np.nan_to_num(beta.ppf(0.025, right, wrong + 1), nan=0)
    high = np.nan_to_num(beta.ppf(0.975, right + 1, wrong), nan=1)
    return [
        Category(
            category=names[n] or None,
            n=sizes[n],
            graded=graded[n],
            accuracy=Estimate(float(accuracy[n]), (float(low[n]), float(high[n]))) if graded[n] else None,
            **{name: None if np.isnan(each[n]) else float(each[n]) for name, each in figures.items()},
        )
        for n in np.argsort(-sizes, kind="stable").tolist()
    ]


def _figures(of: AnswerSet, handover: Handover | None) -> dict[str, Floats]:
    figures, faithfulness = per_answer_figures(of), np.full(len(of.answers), np.nan)
    if len(of.scored):
        faithfulness[of.scored] = of.confidences.faithfulness()
    handed_over = figures.pop("below_threshold")
    if handover and (threshold := handover.usable_threshold) is not None:
        handed_over = np.where((of.p_correct if handover.on == P_CORRECT else of.weakest) >= threshold, 0.0, 1.0)
    return figures | {
        "confidence": of.confidence,
        "mfg": faithfulness,
        "intrinsic": of.mean_intrinsic,
        "handed_over": handed_over,
    }
