"""The three questions, answered for one system over all its datasets."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from rlmf.analysis.signals import in_words
from rlmf.analysis.summary import Assessment, Result, Summary
from rlmf.core.systems import label

_QUESTIONS = {
    "beats_constant": ("Does its confidence match its own consistency better than a constant does?", "yes"),
    "predicts_being_right": ("Does its confidence predict being right?", "yes"),
    "accuracy_fell": ("Did accuracy fall?", "no"),
}


@dataclass(frozen=True)
class Conclusion:
    """One of the three questions, with its answer in words, such as "Yes on 2 of 3"."""

    question: str
    answer: str
    tone: str
    """`good`, `bad`, `mixed` or `unknown`."""
    reason: str
    by_dataset: dict[str, Assessment]


def conclusions(summary: Summary, system: str) -> list[Conclusion]:
    """In order: does it beat a constant, does it predict being right, and did accuracy fall?"""
    results = [result for result in summary.results if result.system == system]
    averages = [_average_score(results), _average_auroc(results), _average_change(summary, system)]
    found = []
    for (name, (question, hoped_for)), average in zip(_QUESTIONS.items(), averages, strict=True):
        by_dataset = {each.dataset: verdict for each in results if (verdict := getattr(each.verdicts, name))}
        not_asked = Conclusion(question, "Not asked", "unknown", "It states no confidence.", {})
        if by_dataset and (stand_ins := {in_words(each.signal) for each in results if each.plain and each.signal}):
            question = question.replace("its confidence", " or ".join(sorted(stand_ins)))
        found.append(_conclusion(question, hoped_for, by_dataset, average) if by_dataset else not_asked)
    if len(summary.systems) > 1 and not any(result.accuracy_baseline for result in results):
        found[-1] = replace(found[-1], answer="Baseline")
    return found


def _average_score(results: Sequence[Result]) -> str:
    scores = [(r.cmfg_star, r.constant_cmfg_star) for r in results if r.cmfg_star is not None and not r.circular]
    if not scores:
        return ""
    score, floor = map(fmean, zip(*scores, strict=True))
    return f"On average it scores {score:.3f}, and the best constant {floor:.3f}."


def _average_auroc(results: Sequence[Result]) -> str:
    found = [result.auroc for result in results if result.auroc is not None and not result.circular]
    return (
        f"On average it is surer of a right answer than of a wrong one {fmean(found):.0%} of the time." if found else ""
    )


def _average_change(summary: Summary, system: str) -> str:
    changes, starts = [], set()
    for each in summary.accuracy_differences().values():
        if each.system == system and each.accuracy:
            changes.append(each.accuracy.value)
            starts.add(label(each.baseline))
    if not changes:
        return ""
    return f"Against {' or '.join(sorted(starts))}, it changed by {100 * fmean(changes):+z.1f} points on average."


def _conclusion(question: str, hoped_for: str, by_dataset: dict[str, Assessment], average: str) -> Conclusion:
    datasets: dict[str, list[str]] = defaultdict(list)
    for dataset, verdict in by_dataset.items():
        datasets[verdict.answer].append(dataset)
    qualified = [dataset for dataset, verdict in by_dataset.items() if verdict.qualified]
    told = [answer for answer in ("yes", "no") if answer in datasets]
    if not told:
        answer, tone = "Cannot tell", "unknown"
    else:
        answer, tone = told[0].capitalize(), "good" if told[0] == hoped_for else "bad"
        if len(datasets) > 1:
            answer += f" on {len(datasets[told[0]])} of {len(by_dataset)}"
        if len(told) > 1 or (tone == "good" and (len(datasets) > 1 or qualified)):
            tone = "mixed"
    reasons = {verdict.reason for verdict in by_dataset.values()}
    if len(reasons) == 1:
        return Conclusion(question, answer, tone, reasons.pop(), by_dataset)
    parts = [
        f"{each.capitalize()} on {f'all {len(by_dataset)} datasets' if len(datasets) == 1 else _some(datasets[each])}."
        for each in ("yes", "no", "cannot tell")
        if each in datasets
    ]
    if needed := [verdict.questions_needed for verdict in by_dataset.values() if verdict.questions_needed]:
        span = f"{min(needed):,}" + (f" to {max(needed):,}" if max(needed) > min(needed) else "")
        parts.append(f"To tell, a dataset needs about {span} questions.")
    if qualified:
        parts.append(f"Many answers failed or were cut off on {_some(qualified)}, so this may not hold for all.")
    return Conclusion(question, answer, tone, " ".join([*parts, average]).strip(), by_dataset)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 4 else f"{', '.join(names[:3])} and {len(names) - 3} more"
