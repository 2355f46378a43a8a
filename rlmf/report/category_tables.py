"""A result's categories as tables: the weakest first, and apart from them those too small to rank."""

from collections.abc import Callable, Sequence

from rlmf.analysis.results import DOUBTFUL
from rlmf.analysis.signals import in_words
from rlmf.analysis.summary import Category, Result
from rlmf.metrics.bootstrap import FEWEST_ROWS
from rlmf.report.cells import Cell, Table
from rlmf.report.printer import interval, shortened
from rlmf.report.wording import number, share


def ranked(result: Result) -> list[Category]:
    """By accuracy where each has the labels for it, and else by confidence."""
    large = [each for each in result.categories if each.n >= FEWEST_ROWS]
    if all(each.graded >= FEWEST_ROWS for each in large):
        return sorted(large, key=lambda each: each.accuracy.value if each.accuracy else 1)
    return sorted(large, key=lambda each: 2 if each.confidence is None else each.confidence)


def small(result: Result) -> list[Category]:
    """Those of under ten answers, whose rank would be mostly luck."""
    return [each for each in result.categories if each.n < FEWEST_ROWS]


def table(result: Result, categories: Sequence[Category]) -> Table:
    """Without the columns that no category has."""
    confidence = f"Weakest {in_words(result.signal or '')}" if len(result.signals_used) == 1 else "Weakest signal"
    figures: dict[str, tuple[str, Callable[[float | None], str]]] = {
        "confidence": (confidence if result.plain else "Confidence", number),
        "mfg": ("Faithfulness", number),
        "intrinsic": ("Mean g", number),
        "grounded": ("Mean grounded", number),
        "doubtful": (f"A claim under {DOUBTFUL}", share),
        "handed_over": ("Handed over", share),
    }
    held = {
        name: each for name, each in figures.items() if any(getattr(c, name) is not None for c in result.categories)
    }
    rows = [
        [
            Cell("(none)" if each.category is None else shortened(each.category, 80)),
            Cell(f"{each.n:,}", f"{each.graded:,} labelled" if 0 < each.graded < each.n else ""),
            *([_accuracy(each)] if result.graded else []),
            *(Cell(style(getattr(each, name))) for name, (_, style) in held.items()),
        ]
        for each in categories
    ]
    columns = ["Category", "Answers", *(["Right"] if result.graded else []), *(label for label, _ in held.values())]
    return Table(columns, {"": rows} if rows else {}, [])


def _accuracy(of: Category) -> Cell:
    return Cell(f"{of.accuracy.value:.0%}", interval(of.accuracy, ".0%")) if of.accuracy else Cell("n/a")
