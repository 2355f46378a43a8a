"""The tables and the plot of docs/study.md, from whatever the study has finished."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.study import plan
from rlmf.analysis.answer_sets import AnswerSet, SeededAnswer
from rlmf.analysis.differences import difference_of
from rlmf.analysis.evidence import read_evidence
from rlmf.analysis.results import result_of
from rlmf.analysis.summary import Difference, Result
from rlmf.analysis.training_log import read_training_log
from rlmf.core.records import Question
from rlmf.report.canvas import GREY, line
from rlmf.report.printer import with_interval
from rlmf.report.wording import named, number, signed
from rlmf.runs import RunFolder
from rlmf.support.files import read_records
from rlmf.training.selection import Score

_START = "paper_sft-0"
_READ = ("sampled", "expected")


@dataclass(frozen=True)
class Point:
    """A checkpoint on validation."""

    arm: str
    rollouts: int
    pairs: int
    result: Result
    gain: Difference


def show(out: Path) -> None:
    validation = {each.system: each for each in _answers(out / "validation")}
    if _START in validation:
        points = _points(out, validation)
        _print_validation(points, validation)
        _plot(points, result_of(validation[_START])).savefig(out / "study.png", dpi=110)
    if test := _answers(out / "test"):
        _print_test(test)
        _print_self_judgment(out / "runs")
        _print_selection(out / "runs")


def _answers(folder: Path) -> list[AnswerSet]:
    runs = [run for run in sorted(folder.glob("*/")) if any(run.glob("eval/*/*.jsonl"))]
    # The plan says which runs are seeds of one system. The report could tell only while their weights are at hand.
    rows: dict[tuple[str, str], list[SeededAnswer]] = defaultdict(list)
    for run in runs:
        for each in read_evidence([run], "test").reported:
            # A run that has facts of its own gives this name to the study's.
            rows[each.system, each.dataset.removesuffix("-given")] += each.rows + each.failed
    return [AnswerSet.of(*name, rows[name]) for name in sorted(rows)]


def _points(out: Path, validation: dict[str, AnswerSet]) -> list[Point]:
    points = []
    for arm in plan.ADDITIONS:
        log = read_training_log(out / "runs" / arm)
        for step in plan.checkpoints(arm):
            if log and (answers := validation.get(f"{arm}-{step}")):
                pairs = sum(count for at, count in log.curves["judge/pairs_needed"].items() if at <= step)
                gain = difference_of(answers, validation[_START])
                points.append(Point(arm, step * plan.ROLLOUTS_PER_STEP, round(pairs), result_of(answers), gain))
    return points


def _print_validation(points: Sequence[Point], validation: dict[str, AnswerSet]) -> None:
    def scores(result: Result) -> list[str]:
        by_readout = (result.cmfg_star_by_readout.get(name) for name in _READ)
        mean_c = float(np.nanmean(validation[result.system].under_each_readout["expected"].c))
        return [*map(number, (*by_readout, result.constant_cmfg_star)), number(mean_c, 2), number(result.accuracy)]

    def gains(gain: Difference) -> list[str]:
        return [*(signed(gain.cmfg_star_by_readout.get(n)) for n in _READ), signed(gain.accuracy)]

    head = ["Arm", "Rollouts", "cMFG\\*, sampled", "expected", "Best constant", "Mean c", "Accuracy"]
    starts = [result_of(answers) for name, answers in validation.items() if "_sft" in name]
    rows = [[result.system.removesuffix("-0"), "0", *scores(result), "", "", ""] for result in starts]
    rows += [[p.arm, str(p.rollouts), *scores(p.result), *gains(p.gain)] for p in points]
    _print_table([*head, "Gain, sampled", "Gain, expected", "Gain in accuracy"], rows)


def _plot(points: Sequence[Point], start: Result) -> Figure:
    measures = {
        "cMFG*, sampled read-out": lambda result: result.cmfg_star_by_readout["sampled"],
        "cMFG*, expected read-out": lambda result: result.cmfg_star_by_readout["expected"],
        "Accuracy": lambda result: result.accuracy,
    }
    figure = Figure(figsize=(10, 6), layout="constrained")
    for row, cost in zip(figure.subplots(2, 3, sharey="col"), ("rollouts", "pairs"), strict=True):
        for axes, (label, measure) in zip(row, measures.items(), strict=True):
            for place, arm in enumerate(plan.ADDITIONS):
                own = [point for point in points if point.arm == arm]
                costs, results = [0, *(getattr(p, cost) for p in own)], [start, *(p.result for p in own)]
                axes.plot(costs, list(map(measure, results)), **line(place, arm))
            if label != "Accuracy":
                axes.axhline(start.constant_cmfg_star, color=GREY, linestyle=":", label="best constant, at the start")
            axes.set(xlabel={"rollouts": "Rollouts", "pairs": "Judge pairs"}[cost], ylabel=label)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def _print_test(sets: Sequence[AnswerSet]) -> None:
    by_name = {(each.system, each.dataset): each for each in sets}
    results = {key: result_of(answers) for key, answers in by_name.items()}
    datasets, rows = sorted({each.dataset for each in sets}), []
    for dataset in datasets:
        for r in filter(None, (results.get((system, dataset)) for system in plan.TESTED)):
            floors = " / ".join(map(number, (r.constant_cmfg_star, r.category_cmfg_star, r.shuffled_cmfg_star)))
            scores = [with_interval(r.estimate("cmfg_star")), *(number(r.cmfg_star_by_readout.get(n)) for n in _READ)]
            name = named(r.system, r.circular) + f" × {r.seeds}" * (r.seeds > 1)
            rows.append([dataset, name, *scores, floors, signed(r.gain_over_constant), number(r.accuracy)])
    _print_table(["Data", "System", "cMFG\\*", *_READ, "Floors", "Gain over the constant", "Accuracy"], rows)

    rows = []
    for system, other in plan.COMPARISONS:
        for dataset in datasets:
            if (ours := (system, dataset)) in by_name and (theirs := (other, dataset)) in by_name:
                gain = difference_of(by_name[ours], by_name[theirs])
                gains = *map(gain.cmfg_star_by_readout.get, _READ), gain.accuracy
                # The intervals resample questions alone, so these show what another training run may give.
                a, b = results[ours].cmfg_star_by_seed, results[theirs].cmfg_star_by_seed
                by_seed = ", ".join(f"{a[seed] - b[seed]:+.3f}" for seed in a if seed in b)
                rows.append([f"{system} - {other}", dataset, *map(signed, gains), by_seed])
    _print_table(["Paired difference", "Data", *_READ, "Accuracy", "Expected, by seed"], rows)


def _print_self_judgment(runs: Path) -> None:
    """Scaling by Z can help only as far as F_pred follows F_gold."""
    rows = []
    for seed in plan.SEEDS:
        if log := read_training_log(runs / f"rlmf-{seed}"):
            by_step = list(log.curves["rlmf/self_judgment_correlation"].values())
            rows.append([str(seed), f"{np.mean(by_step):+.2f}"])
    _print_table(["Seed of RLMF", "r(F_pred, F_gold), mean over steps"], rows)


def _print_selection(runs: Path) -> None:
    """A strategy whose scores are mostly tied chooses much as the random one does."""

    def chosen(system: str) -> set[str | None]:
        return {question.id for question in read_records(RunFolder(runs / f"{system}-0").selected, Question)}

    rows = []
    for system in plan.STRATEGIES:
        file = runs / f"{system}-0/select/scores.jsonl"
        if all(RunFolder(runs / f"{each}-0").selected.exists() for each in (system, "random")) and file.exists():
            scores = Counter(each.score for each in read_records(file, Score) if each.score is not None)
            counts = scores.total(), max(scores.values(), default=0), len(chosen(system) & chosen("random"))
            rows.append([system, *map(str, counts)])
    _print_table(["Selection", "Candidates with a score", "With the commonest one", "Chosen by random too"], rows)


def _print_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print("".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *rows)))
