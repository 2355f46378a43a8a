"""The results in words and rows, the same for the terminal and the page."""

from collections.abc import Callable, Sequence

from rlmf.analysis.summary import Alarm, Difference, Result
from rlmf.core.systems import label
from rlmf.metrics.bootstrap import Estimate
from rlmf.report.printer import with_interval


def number(value: float | None, digits: int = 3) -> str:
    return "n/a" if value is None else f"{value:z.{digits}f}"


def share(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1%}"


def signed(estimate: Estimate | None) -> str:
    return with_interval(estimate, "+z.3f")


def named(system: str, circular: bool) -> str:
    return f"{system} (circular)" if circular else system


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
    first, last = raised.first_step, raised.last_step
    when = f"at step {first}" if first == last else f"from step {first} to step {last}"
    return f"Training alarm in {raised.run}, {when} of {raised.steps}. {raised.sentence}"


_ROWS: dict[str, Callable[[Result], str]] = {
    "Questions": lambda r: str(r.questions) + (f" × {r.seeds} seeds" if r.seeds > 1 else ""),
    "cMFG*": lambda r: number(r.cmfg_star),
    "  with the expected read-out": lambda r: number(r.cmfg_star_by_readout.get("expected")),
    "  with the sampled read-out": lambda r: number(r.cmfg_star_by_readout.get("sampled")),
    "Floor: best constant": lambda r: number(r.constant_cmfg_star),
    "Floor: constant per category": lambda r: number(r.category_cmfg_star),
    "Floor: own c, shuffled": lambda r: number(r.shuffled_cmfg_star),
    "Gain over the constant": lambda r: signed(r.gain_over_constant),
    "Rank correlation of c and g": lambda r: number(r.rank_correlation),
    "Mean of g": lambda r: number(r.intrinsic_mean),
    "Standard deviation of g": lambda r: number(r.intrinsic_std),
    "MFG": lambda r: number(r.mfg),
    "Readable": lambda r: share(r.readable),
    "  as sampled": lambda r: share(r.readable_as_sampled),
    "Cut off": lambda r: f"{r.cut:,} ({share(r.cut_off)})" if r.cut else share(r.cut_off),
    "Failed": lambda r: f"{r.failed:,}",
    "Graded": lambda r: f"{r.graded:,}",
    "Accuracy": lambda r: number(r.accuracy),
    "Brier score": lambda r: number(r.brier),
    "ECE": lambda r: number(r.ece),
    "AUROC": lambda r: number(r.auroc),
}


def table(results: Sequence[Result]) -> dict[str, list[str]]:
    """A column per result. An indented row is left out where it is empty."""
    rows = {name: [cell(result) for result in results] for name, cell in _ROWS.items()}
    return {name: cells for name, cells in rows.items() if not name.startswith(" ") or set(cells) != {"n/a"}}


def title(results: Sequence[Result]) -> str:
    """For the results of one dataset."""
    splits = {result.split for result in results}
    return results[0].dataset + (f", {results[0].split} split" if len(splits) == 1 and results[0].split else "")


def verdict(result: Result) -> str:
    gain = result.gain_over_constant
    if result.plain:
        return f"{result.system} was asked for plain answers. Its accuracy is {number(result.accuracy)}."
    if result.cmfg_star is None:
        return f"{result.system} has no cMFG*. {result.reasons['cmfg_star']}"
    if result.circular:
        return f"{result.system} has a circular score, which says nothing of how faithful it is."
    if gain is None or gain.interval is None:
        return f"{result.system} has too few scored answers to compare with a constant."
    if result.beats_constant:
        finding = "is more faithful"
    else:
        finding = "is less faithful" if gain.interval[1] < 0 else "is not shown to be more faithful"
    return f"{result.system} {finding} than always saying {number(result.best_constant, 2)}: cMFG* {signed(gain)}."


def change(difference: Difference) -> str:
    readouts = difference.cmfg_star_by_readout.items()
    others = [f" With the {name} read-out: {signed(gain)}." for name, gain in readouts if gain != difference.cmfg_star]
    score = f"{named('cMFG*', difference.circular)} {signed(difference.cmfg_star)}, " if difference.cmfg_star else ""
    return (
        f"What {difference.system} added over {label(difference.baseline)}, paired: "
        f"{score}accuracy {signed(difference.accuracy)}."
    ) + "".join(others)
