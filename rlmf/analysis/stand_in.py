"""What can and cannot be concluded from answers that state no confidence, such as logs."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rlmf.analysis.answer_sets import MIXED
from rlmf.analysis.results import DOUBTFUL
from rlmf.analysis.signals import in_words
from rlmf.analysis.summary import Result, Ship, Signal, Summary
from rlmf.readouts.best_signal import GROUNDED, INTRINSIC, P_CORRECT, short_name

_MEANINGS = {
    INTRINSIC: "g is how often the model says the same again. It cannot show a mistake that the model always makes.",
    GROUNDED: "grounded is how far the passages support a sentence. It cannot show that they are right, or that the "
    "answer meets the question.",
}
_NOTHING = (
    "To get a signal, give `rlmf score` the passages, for grounded, or the model that answered, for g. "
    "Until then nothing tells the doubtful answers from the rest, and there is no threshold."
)


def findings_on(summary: Summary, system: str) -> Ship:
    """There is no read-out here for `Scorer` to use, so whatever is found, nothing ships."""
    own = [result for result in summary.results if result.system == system]
    signals = [signal for signal in summary.signals if signal.system == system]
    used = sum((Counter(result.signals_used) for result in own), Counter[str]())
    graded, given = sum(result.graded for result in own), sum(result.n - result.failed for result in own)
    accuracy = sum((result.accuracy or 0) * result.graded for result in own) / graded if graded else None
    right = "No answer is labelled, so the accuracy is unknown"
    if accuracy is not None:
        right = f"{accuracy:.1%} of the {graded:,} {'' if graded == given else 'labelled '}answers are right"
    if not used:
        found, reasons = "These answers state no confidence, and hold no signal to use in its place", [_NOTHING]
    else:
        found, reasons = _opening(own, used), [*_reasons(own, signals, used)]
    return Ship(
        system=None,
        readout=None,
        verdict="do not ship",
        reasons=list(dict.fromkeys(reasons)),
        sentence=f"{found}. {right}.",
        accuracy=accuracy,
    )


def _opening(own: Sequence[Result], used: Counter[str]) -> str:
    name = in_words(MIXED if len(used) > 1 else next(iter(used)))
    doubtful = round(sum((result.doubtful or 0) * sum(result.signals_used.values()) for result in own))
    found = f"By {name}, {doubtful:,} of {used.total():,} answers have a doubtful claim, under {DOUBTFUL}"
    told = {each.answer for r in own if r.verdicts and (each := r.verdicts.predicts_being_right)}
    if told == {"yes"}:
        return f"{found}, and it finds wrong answers better than chance"
    return f"{found}, but it does not find the wrong answers" if told == {"no"} else found


def _reasons(own: Sequence[Result], signals: Sequence[Signal], used: Counter[str]) -> Iterator[str]:
    each = [f"{short_name(name)} in {count:,}" for name, count in used.most_common()]
    names = f"the best signal of each: {', '.join(each)}" if len(used) > 1 else in_words(next(iter(used)))
    yield f"These answers state no confidence. In its place stands {names}. Each counts as its weakest claim."
    yield from (meaning for name, meaning in _MEANINGS.items() if name in used)
    if not any(result.graded for result in own):
        yield (
            "Without labels, nothing shows whether a low value means a wrong answer, or which threshold is safe. "
            "Type right or wrong into review.csv, for sure answers as well as doubtful ones, and run this again."
        )
    for result in own:
        yield from _better_signals(result, [signal for signal in signals if signal.dataset == result.dataset])
    if costs := {signal.signal: signal.cost for signal in signals if signal.signal in used and signal.cost}:
        yield f"For each new answer, {'; '.join(f'{short_name(name)} takes {cost}' for name, cost in costs.items())}."
    yield (
        "There is no cMFG* and no read-out to ship, since no confidence is there to hold against g. "
        "For a confidence from one generation, measure the model with `rlmf run audit`."
    )


def _better_signals(result: Result, signals: Sequence[Signal]) -> Iterator[str]:
    """p_correct needs no word: where most answers have one, the hand-over is on it."""
    for signal in signals:
        auroc, ours = signal.auroc, result.auroc
        is_usable = signal.signal not in (result.signal, P_CORRECT) and signal.spread and 2 * signal.answers > result.n
        if is_usable and auroc and auroc.interval and ours is not None and auroc.interval[0] > ours:
            name = short_name(signal.signal)
            yield f"{name} finds wrong answers better (AUROC {auroc.value:.2f}, not {ours:.2f}). Try --signal {name}."
