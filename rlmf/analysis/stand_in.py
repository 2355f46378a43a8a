"""What can and cannot be concluded from logs: answers that lack a confidence, or a g to hold it against."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rlmf.analysis.answer_sets import MIXED
from rlmf.analysis.results import DOUBTFUL, NO_G
from rlmf.analysis.signals import in_words
from rlmf.analysis.summary import Result, Ship, ShipVerdict, Signal, Summary
from rlmf.readouts.best_signal import CONFIDENCE, GROUNDED, INTRINSIC, P_CORRECT, short_name

_MEANINGS = {
    INTRINSIC: "g is how often the model says the same again. It cannot show a mistake that the model always makes.",
    GROUNDED: "grounded is how far the passages support a sentence. It cannot show that they are right, or that the "
    "answer meets the question.",
}
_NO_CONFIDENCE = (
    "There is no cMFG* and no verdict on shipping: both take a confidence to hold against g. "
    "For a confidence from one generation, measure the model with `rlmf run audit`."
)
_NONE_GIVEN = "Do not ship: the model has no confidence to ship. It states none, and gave no token probabilities."
_NOTHING = (
    "To get a signal, give `rlmf score` the passages, for grounded, or the model that answered, for g. "
    "Until then nothing tells the doubtful answers from the rest, and there is no threshold."
)


def findings_on(summary: Summary, system: str, *, was_asked: bool) -> Ship:
    """No confidence is measured here, so nothing ships. That counts against a system only if it `was_asked` for one."""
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
    verdict: ShipVerdict
    if CONFIDENCE in used:
        verdict, why = "too few questions", f"There is no cMFG*, and so no verdict on the confidence. {NO_G}"
    else:
        verdict, why = ("do not ship", _NONE_GIVEN) if was_asked else ("not measured", _NO_CONFIDENCE)
    return Ship(
        system=None,
        readout=None,
        verdict=verdict,
        reasons=list(dict.fromkeys([*reasons, why])),
        sentence=f"{found}. {right}.",
        accuracy=accuracy,
    )


def _opening(own: Sequence[Result], used: Counter[str]) -> str:
    name = in_words(MIXED if len(used) > 1 else next(iter(used)))
    doubtful = round(sum((result.doubtful or 0) * result.with_a_signal for result in own))
    total = sum(result.with_a_signal for result in own)
    found = f"By {name}, {doubtful:,} of {total:,} answers have a doubtful claim, under {DOUBTFUL}"
    told = {each.answer for r in own if r.verdicts and (each := r.verdicts.predicts_being_right)}
    if told == {"yes"}:
        return f"{found}, and it finds wrong answers better than chance"
    return f"{found}, but it does not find the wrong answers" if told == {"no"} else found


def _reasons(own: Sequence[Result], signals: Sequence[Signal], used: Counter[str]) -> Iterator[str]:
    each = [f"{short_name(name)} in {count:,}" for name, count in used.most_common()]
    names = f"the best signal of each: {', '.join(each)}" if len(used) > 1 else in_words(next(iter(used)))
    if CONFIDENCE not in used:
        yield f"These answers state no confidence. In its place stands {names}. Each counts as its weakest claim."
    yield from (meaning for name, meaning in _MEANINGS.items() if name in used)
    if not any(result.graded for result in own):
        yield (
            "Without labels, nothing shows whether a low value means a wrong answer, or which threshold is safe. "
            "Type right or wrong into review.csv, for sure answers as well as doubtful ones, and run this again."
        )
    for result in own:
        yield from _other_signals(result, [signal for signal in signals if signal.dataset == result.dataset])
    if costs := {signal.signal: signal.cost for signal in signals if signal.signal in used and signal.cost}:
        yield f"For each new answer, {'; '.join(f'{short_name(name)} takes {cost}' for name, cost in costs.items())}."


def _other_signals(result: Result, signals: Sequence[Signal]) -> Iterator[str]:
    """p_correct needs no word: where it adds to the signal, the hand-over is on it."""
    for signal in signals if result.plain else ():
        if signal.signal in (result.signal, P_CORRECT) or signal.doubtful is None or 2 * signal.answers <= result.n:
            continue
        name, auroc, ours = short_name(signal.signal), signal.auroc, result.auroc
        found = f"By {name} alone, {signal.doubtful * signal.answers:,.0f} of {signal.answers:,} are doubtful"
        if auroc and auroc.interval and ours is not None and auroc.interval[0] > ours:
            found += f", and it finds wrong answers better (AUROC {auroc.value:.2f}, not {ours:.2f})"
        yield f"{found}. To go by it, pass --signal {name}."
