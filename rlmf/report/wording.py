"""The results in words and rows, the same for the terminal and the page."""

from collections.abc import Sequence
from statistics import fmean

from rlmf.analysis.answer_sets import MIXED
from rlmf.analysis.signals import in_words
from rlmf.analysis.summary import Alarm, Difference, Handover, Result, Signal, Summary
from rlmf.core.systems import label
from rlmf.metrics.bootstrap import Estimate
from rlmf.readouts.best_signal import short_name
from rlmf.report.printer import with_interval


def number(value: float | None, digits: int = 3) -> str:
    """`n/a` for None, and never a negative zero."""
    return "n/a" if value is None else f"{value:z.{digits}f}"


def share(value: float | None) -> str:
    """A fraction as a percentage, or `n/a`."""
    return "n/a" if value is None else f"{value:.1%}"


def signed(estimate: Estimate | None) -> str:
    """A difference with its sign and its interval."""
    return with_interval(estimate, "+z.3f")


def named(system: str, circular: bool) -> str:
    """The name, marked if a hedge map both wrote and read its text."""
    return f"{system} (circular)" if circular else system


def system_on_dataset(of: Handover | Result | Signal) -> str:
    """Both names, or one where they are the same, as for a log that is named after its file."""
    return of.system if of.system == of.dataset else f"{of.system} on {of.dataset}"


def sampled(results: Sequence[Result]) -> str:
    """When their samples were drawn."""
    times = sorted(time for each in results for time in (each.first_sampled, each.last_sampled) if time)
    if not times:
        return "at an unknown time"
    first, last = (time[:16].replace("T", " ") for time in (times[0], times[-1]))
    span = first if first == last else f"{first} to {last.removeprefix(first[:11])}"
    undated = sum(each.undated for each in results)
    return f"{span} UTC" + (f", and {undated:,} at an unknown time" if undated else "")


def alarm(raised: Alarm) -> str:
    """With the run and the steps in which it was raised."""
    first, last = raised.first_step, raised.last_step
    when = f"at step {first}" if first == last else f"from step {first} to step {last}"
    return f"Training alarm in {raised.run}, {when} of {raised.steps}. {raised.sentence}"


def title(results: Sequence[Result]) -> str:
    """For the results of one dataset."""
    splits = {result.split for result in results}
    return results[0].dataset + (f", {results[0].split} split" if len(splits) == 1 and results[0].split else "")


def token_floor(summary: Summary) -> str:
    """The sentence on what training has to beat, or why that is missing. Empty for logs."""
    if summary.is_of_logs:
        return ""
    if not summary.token_floors:
        return "The floor that training has to beat is missing: there are no token probabilities of an untrained model."
    found = []
    for system in dict.fromkeys(floor.system for floor in summary.token_floors):
        floors = [floor for floor in summary.token_floors if floor.system == system]
        score, gain = fmean(each.cmfg_star for each in floors), fmean(each.gain_over_constant for each in floors)
        mean = f" on average over {len(floors)} datasets" if len(floors) > 1 else ""
        best = " or ".join(dict.fromkeys(each.readout for each in floors))
        found.append(f"{label(system)} scores {score:.3f} with the {best} read-out{mean}, a gain of {gain:+z.3f}")
    has_others = len(summary.systems) > len(found)
    opening = "The floor that training has to beat" if has_others else "If you train, the floor to beat"
    return f"{opening}: {'; '.join(found)}."


def stand_ins(difference: Difference) -> dict[str, Estimate]:
    """The changes in g and `grounded` between two logs, under the names that a sentence gives them."""
    return {f"the weakest claim's {short_name(name)}": each for name, each in difference.stand_ins.items()}


def change(difference: Difference) -> str:
    """In the figures that the two systems share."""
    figures = {
        named("cMFG*", difference.circular): difference.cmfg_star,
        "accuracy": difference.accuracy,
        "gain over the constant": difference.gain_over_constant,
        "AUROC": difference.auroc,
        "Brier score": difference.brier,
    } | stand_ins(difference)
    changes = ", ".join(f"{name} {signed(each)}" for name, each in figures.items() if each) or "no question is shared"
    readouts = difference.cmfg_star_by_readout.items()
    others = [f" With the {name} read-out: {signed(gain)}." for name, gain in readouts if gain != difference.cmfg_star]
    return f"What {difference.system} added over {label(difference.baseline)}, paired: {changes}." + "".join(others)


def no_fall(summary: Summary) -> str:
    """It names the pairs, since runs that differ only in their seed are pooled, and not compared."""
    pairs = dict.fromkeys((each.system, each.baseline) for each in summary.differences if each.gated)
    return " ".join(f"{system} is not shown to be worse than {baseline}." for system, baseline in pairs)


def handed_over_on(handover: Handover) -> str:
    """What the threshold is compared with, short enough for a column's heading."""
    return "signal" if handover.on == MIXED else short_name(handover.on)


def readout(result: Result) -> str:
    """Where its confidence comes from, or for a log, what stands in for one."""
    if result.plain:
        return f"none: by {in_words(result.signal)}" if result.signal else "none"
    return (result.readout or "") + (
        ", with hidden states" if result.used_states and result.readout == "fitted" else ""
    )


def by_its_run(results: Sequence[Result]) -> list[str]:
    """For logs that a run scored: how much that run's own threshold hands over."""
    return [
        f"The threshold of the run that scored {each.system} hands over {each.below_threshold:.1%} of {each.dataset}."
        for each in results
        if each.below_threshold is not None
    ]


def guarantee(handover: Handover) -> str:
    """The line above the trade-off, which says which threshold has one, if any."""
    if not handover.fit_questions and handover.provisional:
        return "Without labels no threshold has a guarantee. This is what each would hand over."
    if handover.provisional:
        return "Provisional: the labels are too few for a guarantee."
    if handover.threshold is None or handover.check_failed:
        return "No threshold has a guarantee."
    return f"The guarantee is for {handover.threshold:.2f}."
