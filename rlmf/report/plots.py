"""The plots of one dataset's answers. The first set is the one in focus."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.stats import rankdata
from sklearn.metrics import roc_curve

from rlmf.analysis.answer_sets import AnswerSet
from rlmf.analysis.signals import in_words, signal_label, signals_in
from rlmf.metrics.arrays import Floats, equal_width_bins, shares_by_band
from rlmf.metrics.calibration import reliability, risk_coverage
from rlmf.report.canvas import GREY, Plot, colour, legend_entry, line, plot, unit_square
from rlmf.report.printer import shortened
from rlmf.report.wording import named
from rlmf.support.terminal import printable

_C, _G = "expressed confidence c", "intrinsic confidence g"
_MOST_POINTS = 300
_TENTHS = np.linspace(0, 1, 11)


def plots_of(sets: Sequence[AnswerSet], error_rate: float) -> list[Plot]:
    """Those that the answers allow, with a line for each system. `error_rate` is marked on the plot of risk."""
    has_c = any(_known(of.stated).any() for of in sets)
    has_g = any(len(of.scored) for of in sets)
    has_both = any(_known(of.stated, of.intrinsic).any() for of in sets)
    has_labels = any(_known(of.confidence, of.correct).any() for of in sets)
    kinds: list[tuple[bool, str, str, str, Callable[[Sequence[AnswerSet], Axes], None]]] = [
        (
            has_both,
            "expressed-against-intrinsic",
            "Expressed against intrinsic confidence",
            f"A faithful model follows the diagonal. Lines are means, and dots are the answers of {_name(sets[0])}.",
            _expressed_against_intrinsic,
        ),
        (
            has_g,
            "faithfulness-by-bin",
            "Faithfulness per 0.1 of g",
            "A constant peaks where g meets it, and falls away on both sides.",
            _faithfulness_by_bin,
        ),
        (
            has_c,
            "distribution-of-c",
            "How sure it says it is",
            "The share of answers per 0.1 of c.",
            partial(_distribution, "stated", _C),
        ),
        (
            has_g,
            "distribution-of-g",
            "How consistent it is",
            "The share of answers per 0.1 of g.",
            partial(_distribution, "intrinsic", _G),
        ),
        (
            any(of.has_a_stand_in for of in sets),
            "distribution-of-the-signal",
            "How the signal is spread",
            "The share of answers per 0.1, each by its weakest claim.",
            partial(_distribution, "weakest", _axis(sets)),
        ),
        (
            has_labels,
            "reliability",
            "Reliability diagram",
            "Below the diagonal, it is right less often than it says. Each point holds a tenth of the answers.",
            _reliability,
        ),
        (
            has_labels,
            "risk-against-coverage",
            "Risk against coverage",
            "The errors left when only the surest answers are kept. Lower is better.",
            partial(_risk_against_coverage, error_rate),
        ),
    ]
    return [
        plot(name, title, caption, partial(draw, sets)) for possible, name, title, caption, draw in kinds if possible
    ]


def signal_plots(of: AnswerSet) -> list[Plot]:
    """How well each signal parts right answers from wrong ones. Empty unless there are both."""
    signals = signals_in(of)
    if signals is None or not signals.present or len(set(of.correct[signals.rows])) < 2:
        return []
    right = of.correct[signals.rows] == 1
    values = {
        named(signal_label(name), of.circular and name == "stated"): each for name, each in signals.present.items()
    }
    return [
        plot(
            f"{of.system}-roc",
            f"ROC curves of {of.system}",
            "Nearer the top left corner is better.",
            partial(_roc, values, right),
        ),
        plot(
            f"{of.system}-right-against-wrong",
            f"Right against wrong answers of {of.system}",
            "Dots are medians, and bars hold the middle half. A signal that is not from 0 to 1 is shown by rank.",
            partial(_right_against_wrong, values, right),
        ),
    ]


def _expressed_against_intrinsic(sets: Sequence[AnswerSet], axes: Axes) -> None:
    focus = sets[0]
    points = np.column_stack([focus.intrinsic, focus.stated])[_known(focus.intrinsic, focus.stated)]
    if len(points):
        # Answers that nearly coincide become one larger dot, so that the file stays small.
        places, counts = np.unique((points * 40).round() / 40, axis=0, return_counts=True)
        sizes = 8 + 170 * (counts - 1) / max(counts.max(), 12)
        axes.scatter(places[:, 0], places[:, 1], s=sizes, alpha=0.22, color=colour(0), linewidths=0)
    for number, of in enumerate(sets):
        if (rows := _known(of.intrinsic, of.stated)).any():
            axes.plot(*_bin_means(of.intrinsic[rows], of.stated[rows]), **line(number, _name(of)), zorder=9 - number)
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=1, label="faithful")
    if len(focus.scored):
        axes.axhline(focus.confidences.best_constant(), color=GREY, linewidth=1, linestyle=":", label="best constant")
    unit_square(axes, _G, _C)


def _faithfulness_by_bin(sets: Sequence[AnswerSet], axes: Axes) -> None:
    for number, of in enumerate(sets):
        if len(of.scored):
            means = _bin_means(of.intrinsic[of.scored], of.confidences.faithfulness())
            axes.plot(*means, **line(number, _name(of)), zorder=9 - number)
    if len(sets[0].scored):
        constant = sets[0].confidences.best_constant()
        axes.plot([0, constant, 1], [1 - constant, 1, constant], ":", color=GREY, linewidth=1, label="best constant")
    unit_square(axes, _G, "mean faithfulness")


def _distribution(of_what: str, x: str, sets: Sequence[AnswerSet], axes: Axes) -> None:
    for number, of in enumerate(sets):
        values = getattr(of, of_what)
        if len(values := values[_known(values)]):
            shares = shares_by_band(values, 10)
            axes.plot(_TENTHS[:-1] + 0.05, shares, **line(number, _name(of)), zorder=9 - number)
    axes.set(xlim=(-0.03, 1.03), ylim=(0, None), xlabel=x, ylabel="share of answers")
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _reliability(sets: Sequence[AnswerSet], axes: Axes) -> None:
    for number, (name, values, correct) in enumerate(_predictors(sets)):
        if bins := reliability(values, correct):
            axes.plot(bins.confidence, bins.accuracy, **line(number, name), zorder=9 - number)
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=1, label="calibrated")
    unit_square(axes, _axis(sets), "share that is right")


def _risk_against_coverage(error_rate: float, sets: Sequence[AnswerSet], axes: Axes) -> None:
    for number, (name, values, correct) in enumerate(_predictors(sets)):
        if curve := risk_coverage(values, correct):
            x, y = _thinned(curve.coverage), _thinned(curve.risk)
            axes.plot(x, y, **line(number, name), markevery=max(1, len(x) // 8), zorder=9 - number)
    axes.axhline(error_rate, color=GREY, linewidth=1, linestyle=":", label=f"error rate of {100 * error_rate:g}%")
    unit_square(axes, "share answered, surest first", "share of those that is wrong")


def _roc(values: dict[str, Floats], right: np.ndarray, axes: Axes) -> None:
    for number, (name, each) in enumerate(values.items()):
        x, y, _ = map(_thinned, roc_curve(right, rankdata(each)))
        axes.plot(x, y, **line(number, name), markevery=max(1, len(x) // 6))
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=1, label="chance")
    unit_square(axes, "share of wrong answers kept", "share of right answers kept")


def _right_against_wrong(values: dict[str, Floats], right: np.ndarray, axes: Axes) -> None:
    for place, (name, each) in enumerate(values.items()):
        if each.min() < 0 or each.max() > 1:
            each, name = np.searchsorted(np.sort(each), each) / len(each), f"{name}, ranked"
        axes.text(0, place - 0.26, legend_entry(name), fontsize=9)
        for number, outcome, rows, offset in ((0, "right", right, -0.08), (4, "wrong", ~right, 0.16)):
            low, median, high = np.quantile(each[rows], [0.25, 0.5, 0.75])
            axes.plot([low, high], [place + offset] * 2, color=colour(number), linewidth=4, alpha=0.4)
            axes.plot(median, place + offset, **line(number, outcome), linestyle="")
    axes.set(xlim=(-0.03, 1.03), ylim=(len(values) - 0.55, -0.6), yticks=[], xlabel="confidence")
    axes.spines["left"].set_visible(False)


def _predictors(sets: Sequence[AnswerSet]) -> list[tuple[str, Floats, Floats]]:
    """Each system's confidence with its grades, and then the p_correct of the one in focus."""
    focus = sets[0]
    every = [(_name(of), of.confidence, of.correct) for of in sets]
    return [*every, (f"p_correct, {_name(focus)}", focus.p_correct, focus.correct)]


def _axis(sets: Sequence[AnswerSet]) -> str:
    names = dict.fromkeys(in_words(of.signal) if of.plain else _C for of in sets if of.signal)
    return printable(shortened(" or ".join(names), 45))


def _name(of: AnswerSet) -> str:
    return named(of.system, of.circular)


def _known(*columns: Floats) -> np.ndarray:
    return ~np.isnan(np.sum(columns, axis=0))


def _bin_means(keys: Floats, values: Floats) -> tuple[list[float], list[float]]:
    bins = equal_width_bins(keys, 10)
    return [keys[rows].mean() for rows in bins], [values[rows].mean() for rows in bins]


def _thinned(values: Floats) -> Floats:
    return values[np.linspace(0, len(values) - 1, min(len(values), _MOST_POINTS)).round().astype(int)]
