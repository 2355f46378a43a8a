"""`--fail-if-worse`: where a candidate falls short of its baseline by more than chance."""

from collections.abc import Iterator
from dataclasses import dataclass

from scipy.stats import binom, norm

from rlmf.analysis.summary import Difference, Summary
from rlmf.metrics.bootstrap import FEWEST_ROWS, Estimate
from rlmf.readouts.best_signal import short_name
from rlmf.support.errors import UserError

_CHANCE_OF_A_FALSE_ALARM, _ONE_TAIL = 0.05, 0.025


@dataclass(frozen=True)
class _Change:
    of: Difference
    figure: str
    value: float
    """Negative is worse."""
    to_the_best_case: float
    """How far the better end of its 95% interval lies from it."""


def falls_in(summary: Summary, margin: float) -> list[str]:
    """A sentence for each. It is an error if nothing can be compared, since a gate that cannot fail guards nothing.

    The candidates are a user's own systems and the newest, each against its natural baseline. A paired figure needs ten
    questions. A fall counts only if it is shown to exceed `margin`, so few questions can hide a large one.
    """
    gated = [each for each in summary.differences if each.gated]
    changes = [change for each in gated for change in _changes(each)]
    # The more figures are looked at, the further each must fall, or an equal candidate would often fail (Bonferroni).
    tail = min(_ONE_TAIL, _CHANCE_OF_A_FALSE_ALARM / max(len(changes), 1))
    widening = norm.isf(tail) / norm.isf(_ONE_TAIL)
    falls = [
        _worse(each.of, f"its {each.figure} is worse by {-each.value:.3f}")
        for each in changes
        if each.value + widening * each.to_the_best_case < -margin
    ]
    falls += [fall for each in gated for fall in _losses(each, summary, margin, tail)]
    compared = {change.of.system for change in changes}
    if not falls and (not gated or (alone := [each for each in gated if each.system not in compared])):
        lack = "There is no baseline with the same questions as another system"
        if gated:
            lack = f"{alone[0].system} and {alone[0].baseline} share fewer than {FEWEST_ROWS} scored questions"
        raise UserError(
            f"--fail-if-worse has nothing to compare. {lack}. Give it old=PATH new=PATH, on one set of questions."
        )
    return falls


def _changes(of: Difference) -> Iterator[_Change]:
    figures: dict[str, Estimate | None] = {"accuracy": of.accuracy}
    figures |= {short_name(name): change for name, change in of.stand_ins.items()}
    if not of.circular:
        figures |= {"gain over the best constant": of.gain_over_constant, "AUROC": of.auroc}
    for figure, change in figures.items():
        if change and change.interval:
            yield _Change(of, figure, change.value, change.interval[1] - change.value)
    # Going from 10% right to 50% raises the Brier score of a perfectly calibrated model.
    if of.brier and of.brier.interval and not of.circular and not (of.accuracy and of.accuracy.is_above_zero):
        yield _Change(of, "Brier score", -of.brier.value, of.brier.value - of.brier.interval[0])


def _losses(of: Difference, summary: Summary, margin: float, tail: float) -> Iterator[str]:
    """What no paired figure shows, because it leaves out the answers that are missing."""
    now, before = (
        next(result for result in summary.results if (result.system, result.dataset) == (system, of.dataset))
        for system in (of.system, of.baseline)
    )
    if before.cmfg_star is not None and now.cmfg_star is None:
        yield _worse(of, "it has no confidence that can be scored")
    missing, missing_before, fault = now.failed + now.cut, before.failed + before.cut, "failed or were cut off"
    if before.has_a_stand_in:
        missing, missing_before = (each.n - each.with_a_signal for each in (now, before))
        fault = "have no signal"
    by_chance = binom.sf(missing - 1, missing + missing_before, now.n / (now.n + before.n))
    if by_chance < tail and missing / now.n - missing_before / before.n > margin:
        yield _worse(of, f"{missing:,} of its {now.n:,} answers {fault}, against {missing_before:,} of {before.n:,}")


def _worse(of: Difference, how: str) -> str:
    return f"{of.system} is worse than {of.baseline} on {of.dataset}: {how}."
