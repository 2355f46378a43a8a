"""The three questions of the first screen, answered for one system on one dataset."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom

from rlmf.analysis.answer_sets import AnswerSet
from rlmf.analysis.cautions import SHARE_OF_FAULTS
from rlmf.analysis.lineup import Entrant
from rlmf.analysis.results import why_no_labels
from rlmf.analysis.summary import Assessment, Assessments, Difference, Result
from rlmf.core.systems import BASE, label
from rlmf.metrics.bootstrap import FEWEST_ROWS, Estimate

# "No" needs an interval that rules out an effect of this size.
GAIN_THAT_MATTERS, _AUROC_THAT_MATTERS, _FALL_THAT_MATTERS = 0.02, 0.05, 0.05
# An effect is found four times in five when it is this many standard errors.
_POWER = 2.8
# Without an interval to go by: a typical standard deviation per question, over the effect to find.
_FOR_A_GAIN, _FOR_AN_AUROC, _FOR_A_FALL = 0.25 / 0.05, 0.58 / 0.1, 0.4 / _FALL_THAT_MATTERS

_CHANCE, _MOST = 0.025, 0.5

_CIRCULAR = "The score is circular: a hedge map wrote these words, and a hedge map read them. Have an LLM rate them."


@dataclass(frozen=True)
class Start:
    """What a fall in accuracy is judged against."""

    system: Entrant
    result: Result
    difference: Difference


def verdicts_of(result: Result, of: AnswerSet, start: Start | None, *, alone: bool) -> Assessments:
    """Each answer is by a 95% interval, and is "cannot tell" between a yes and a no.

    It beats a constant if the gain lies above 0, and does not if it lies below 0.02. It predicts being right if AUROC
    lies above 0.5, and does not if it lies below 0.55. Accuracy fell if the paired change lies below 0, and did not if
    it lies above -0.05. `alone` says that no other system answered this dataset.
    """
    fell = _no_longer_finishes(result, start) or _qualified(
        _accuracy_fell(start, alone), "no", [result, start.result] if start else []
    )
    if of.plain:
        predicts = _qualified(_predicts_being_right(result, of), "yes", [result]) if of.has_a_stand_in else None
        return Assessments(beats_constant=None, predicts_being_right=predicts, accuracy_fell=fell)
    off_scale = of.other_scale.advice if of.other_scale and of.other_scale.prevails else None
    if lack := of.why_no_confidence or off_scale or (_CIRCULAR if result.circular else None):
        unknown = Assessment(answer="cannot tell", reason=lack)
        return Assessments(beats_constant=unknown, predicts_being_right=unknown, accuracy_fell=fell)
    return Assessments(
        beats_constant=_qualified(_beats_constant(result, of), "yes", [result]),
        predicts_being_right=_qualified(_predicts_being_right(result, of), "yes", [result]),
        accuracy_fell=fell,
    )


def about(count: float) -> int:
    """Rounded up to two digits, since it is an estimate."""
    unit = max(10, 10 ** (math.floor(math.log10(max(count, 1))) - 1))
    return math.ceil(count / unit) * unit


def _beats_constant(result: Result, of: AnswerSet) -> Assessment:
    gain, questions = result.gain_over_constant, of.count_questions(of.scored)
    if np.isnan(of.stated).all():
        advice = "If it hedges in words, evaluate it with `--set evaluate.baselines=genuine`."
        return Assessment(answer="no", reason=f"It states no confidence that could be read. {advice}")
    if gain is None:
        return _needs("No answer was compared with other samples. Run `rlmf score`.", _FOR_A_GAIN, "scored ")
    if gain.interval is None:
        return _needs(f"Too few questions are scored: {questions}.", _FOR_A_GAIN)
    scores = (
        f"It scores {result.cmfg_star:.3f}, and always saying {result.best_constant:.2f} "
        f"scores {result.constant_cmfg_star:.3f}."
    )
    if result.beats_constant:
        return Assessment(answer="yes", reason=f"{scores} The gap is more than chance.")
    if gain.interval[1] < 0:
        return Assessment(answer="no", reason=f"{scores} The constant is better.")
    if gain.interval[1] < GAIN_THAT_MATTERS and (result.effective_questions or 0) >= FEWEST_ROWS:
        return Assessment(answer="no", reason=f"{scores} A gain of {GAIN_THAT_MATTERS} or more is ruled out.")
    spread = _spread(gain, questions) / max(abs(gain.value), GAIN_THAT_MATTERS)
    return _needs(f"{scores} With {questions:,} questions, that could be chance.", spread, has=questions)


def _predicts_being_right(result: Result, of: AnswerSet) -> Assessment:
    if result.cut == len(of.answers) and not len(of.labelled):
        return Assessment(answer="cannot tell", reason=why_no_labels(of))
    if not len(of.labelled):
        return _needs("No answer is marked right or wrong.", _FOR_AN_AUROC, "labelled ")
    rows = of.labelled[~np.isnan(of.confidence[of.labelled])]
    if not len(rows):
        return Assessment(answer="cannot tell", reason=result.reasons["auroc"])
    auroc, questions = result.estimate("auroc"), of.count_questions(rows)
    if auroc is None or auroc.interval is None:
        right, wrong = (of.count_questions(rows[of.correct[rows] == each]) for each in (1, 0))
        enough_of_both = 2 * FEWEST_ROWS * (questions + 2) / (min(right, wrong) + 1)
        reason = f"It got {right:,} questions right and {wrong:,} wrong, and {FEWEST_ROWS} of each is the least."
        return _needs(reason, max(_FOR_AN_AUROC, math.sqrt(enough_of_both) / _POWER), "labelled ", questions)
    odds = (
        f"Given a right and a wrong answer, it is surer of the right one {auroc.value:.0%} of the time. Chance is 50%."
    )
    if auroc.interval[0] > 0.5:
        return Assessment(answer="yes", reason=odds + (" That is a weak signal." if auroc.value < 0.65 else ""))
    if auroc.interval[1] < 0.5 + _AUROC_THAT_MATTERS:
        return Assessment(answer="no", reason=odds)
    spread = _spread(auroc, questions) / max(abs(auroc.value - 0.5), _AUROC_THAT_MATTERS)
    return _needs(f"{odds} With {questions:,} questions, that could be luck.", spread, "labelled ", questions)


def _accuracy_fell(start: Start | None, alone: bool) -> Assessment:
    if start is None:
        lack = "There is no other system to compare with. To see a change, add an earlier or a later one."
        return Assessment(answer="cannot tell", reason=lack if alone else "The others are compared with it.")
    name, paired = label(start.system.name), start.difference
    change, questions, before = paired.accuracy, paired.labelled, paired.baseline_accuracy
    if change is None or before is None:
        return _needs(f"No labelled question is shared with {name}.", _FOR_A_FALL, "labelled ")
    moved = f"{'rose' if change.value > 0 else 'fell'} by {100 * abs(change.value):.1f} points"
    moved += f", from {before:.0%} to {before + change.value:z.0%}"
    told = f"Against {name}, it {moved if abs(change.value) >= 0.0005 else f'stayed the same, at {before:.0%}'}."
    unlike = ""
    if not (start.system.is_untrained or start.system.is_the_users):
        unlike = f" That leaves out any fall on the way to {name}, which is not the untrained model."
    if change.interval is None:
        if _more_than_chance(paired.lost, paired.gained):
            return Assessment(answer="yes", reason=f"{told} That is more than chance.{unlike}")
        return _needs(f"{told} Too few labelled questions are shared: {questions}.{unlike}", _FOR_A_FALL, "labelled ")
    if change.interval[1] < 0:
        return Assessment(answer="yes", reason=f"{told} That is more than chance.{unlike}")
    # Resampling never shows a change that no question made, and up to 3 in n such changes can hide.
    worst = min(change.interval[0], change.value - 3 / questions)
    ungraded = paired.lost_to_cuts + paired.lost_to_failures
    if worst > -_FALL_THAT_MATTERS:
        worst = (worst * questions - ungraded) / (questions + ungraded)
        if worst > -_FALL_THAT_MATTERS:
            bound = "Any fall" if worst >= 0 else f"A fall of more than {-100 * worst:.1f} points"
            return Assessment(answer="no", reason=f"{told} {bound} is ruled out.{unlike}")
        hidden = f"But it has no grade for {ungraded:,} questions that {name} got right, which may hide a fall."
        return Assessment(answer="cannot tell", reason=f"{told} {hidden}{unlike}")
    # Enough to show the fall that was seen, or to rule out one that matters.
    effect = max(-change.value, change.value + _FALL_THAT_MATTERS)
    spread = max(_spread(change, questions) / effect, math.sqrt(3 / _FALL_THAT_MATTERS) / _POWER)
    reason = f"{told} With {questions:,} questions, a fall of {-100 * worst:.0f} points is not ruled out.{unlike}"
    return _needs(reason, spread, "labelled ", questions)


def _no_longer_finishes(result: Result, start: Start | None) -> Assessment | None:
    """A model that training has wrecked often writes until the limit, and so has no grades to fall in."""
    if start is None or start.system.role != BASE or not _share_cut(result) > _MOST >= _share_cut(start.result):
        return None
    paired = start.difference
    if not (paired.lost_to_cuts and _more_than_chance(paired.lost + paired.lost_to_cuts, paired.gained)):
        return None
    reason = (
        f"It no longer finishes its answers: {result.cut:,} of {result.n:,} were cut off and have no grade, "
        f"on {paired.lost_to_cuts:,} questions that {label(start.system.name)} got right."
    )
    return Assessment(answer="yes", reason=reason, qualified=True)


def _share_cut(result: Result) -> float:
    return result.cut / result.n


def _more_than_chance(lost: int, gained: int) -> bool:
    """The sign test, which is exact however few the questions."""
    return bool(binom.cdf(gained, lost + gained, 0.5) < _CHANCE)


def _qualified(verdict: Assessment, hoped_for: str, rests_on: Sequence[Result]) -> Assessment:
    """The answers that fail or are cut off are seldom like the others. The system's own result comes first."""
    shares = [(each.failed + each.cut) / each.n for each in rests_on]
    lacks = [
        f"Of its {each.n:,} answers, {_unanswered(each)}."
        if each is rests_on[0]
        else f"Of the {each.n:,} answers of {label(each.system)}, {_unanswered(each)}."
        for each, share in zip(rests_on, shares, strict=True)
        if share > SHARE_OF_FAULTS
    ]
    if not lacks:
        return verdict
    answer = "cannot tell" if verdict.answer == hoped_for and max(shares) > _MOST else verdict.answer
    caveat = "" if verdict.answer == "cannot tell" else " So this may not hold for all of them."
    reason = f"{verdict.reason} {' '.join(lacks)}{caveat}"
    return verdict.model_copy(update={"answer": answer, "reason": reason, "qualified": True})


def _spread(estimate: Estimate, questions: int) -> float:
    """The standard deviation per question that would give this interval."""
    low, high = estimate.interval or (estimate.value, estimate.value)
    return (high - low) / (2 * 1.96) * math.sqrt(questions)


def _needs(reason: str, spread_over_effect: float, kind: str = "", has: int = 0) -> Assessment:
    needed = about(max((_POWER * spread_over_effect) ** 2, 1.5 * has))
    return Assessment(
        answer="cannot tell", reason=f"{reason} It needs about {needed:,} {kind}questions.", questions_needed=needed
    )


def _unanswered(result: Result) -> str:
    counts = {"failed": result.failed, "was cut off" if result.cut == 1 else "were cut off": result.cut}
    return " and ".join(f"{count:,} {what}" for what, count in counts.items() if count)
