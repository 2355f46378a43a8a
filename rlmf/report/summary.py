"""The figures of summary.json. One that is undefined is null, and `warnings` says why."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from pydantic import BaseModel
from scipy.stats import spearmanr

from rlmf.core.records import Answer
from rlmf.core.tags import is_valid
from rlmf.metrics import auroc, brier, cmfg, cmfg_star, ece, mfg
from rlmf.metrics.bootstrap import FEWEST_ROWS, Estimate, estimate
from rlmf.metrics.floors import Confidences
from rlmf.report.reading import AnswerSet, sentences_of

SUMMARY_FORMAT = 1


class Result(BaseModel):
    system: str
    dataset: str
    split: str | None = None
    judge: str | None = None
    n: int
    left_out: int
    readable: float
    readable_as_sampled: float | None = None
    """The expected read-out always writes a number. This is the share where the model itself did."""
    readout: str | None = None
    mfg: float | None = None
    cmfg: float | None = None
    cmfg_star: float | None = None
    cmfg_star_by_readout: dict[str, float] = {}
    best_constant: float | None = None
    constant_cmfg_star: float | None = None
    category_cmfg_star: float | None = None
    shuffled_cmfg_star: float | None = None
    gain_over_constant: Estimate | None = None
    beats_constant: bool = False
    rank_correlation: float | None = None
    intrinsic_mean: float | None = None
    intrinsic_std: float | None = None
    accuracy: float | None = None
    brier: float | None = None
    ece: float | None = None
    auroc: float | None = None
    warnings: list[str] = []


class Difference(BaseModel):
    """A system less the one that it was trained from, on the questions that both answered."""

    system: str
    baseline: str
    dataset: str
    n: int
    cmfg_star: Estimate | None
    cmfg_star_by_readout: dict[str, Estimate]
    accuracy: Estimate | None


class Summary(BaseModel):
    format: int = SUMMARY_FORMAT
    results: list[Result]
    differences: list[Difference]


def summarise(sets: Sequence[AnswerSet]) -> Summary:
    baselines = {each.dataset: each for each in sets if each.system in ("base", "sft")}
    differences = [
        _difference(each, baselines[each.dataset])
        for each in sets
        if each.dataset in baselines and each.system not in ("base", "sft")
    ]
    return Summary(results=[_result(each) for each in sets], differences=differences)


def _result(of: AnswerSet) -> Result:
    stated = [[s.expressed for s in sentences_of(answer)] for answer in of.answers]
    valid = [list(filter(is_valid, each)) for each in stated]
    confidence = np.array([fmean(each) if each else np.nan for each in valid])
    correct = np.array([answer.correct for answer in of.answers], dtype=float)
    result = Result(
        system=of.system,
        dataset=of.dataset,
        split=_shared([answer.split for answer in of.answers]),
        judge=_shared([answer.judge for answer in of.answers]),
        readout=_shared([answer.readout for answer in of.answers]),
        n=len(of.answers),
        left_out=len(of.answers) - len(of.scored),
        readable=fmean(bool(each) and all(map(is_valid, each)) for each in stated),
        accuracy=None if np.isnan(correct).all() else float(np.nanmean(correct)),
        brier=brier(confidence, correct),
        ece=ece(confidence, correct),
        auroc=auroc(confidence, correct),
    )
    sampled = [(answer.readouts or {}).get("sampled") for answer in of.answers]
    if None not in sampled:
        result.readable_as_sampled = fmean(bool(each) and all(map(is_valid, each or [])) for each in sampled)
    if of.scored:
        _add_faithfulness(result, of)
    result.warnings = _warnings(result, of)
    return result


def _add_faithfulness(result: Result, of: AnswerSet) -> None:
    scores = of.confidences
    f, c, g = scores.faithfulness(), scores.per_answer(scores.c), scores.per_answer(scores.g)
    result.mfg, result.cmfg, result.cmfg_star = mfg(f), cmfg(f, g), cmfg_star(f, g)
    result.cmfg_star_by_readout = {name: each.cmfg_star() for name, each in of.under_each_readout().items()}
    result.best_constant, result.constant_cmfg_star = scores.best_constant(), scores.constant_floor()
    result.category_cmfg_star = scores.category_floor([answer.category or "" for answer in of.scored])
    result.shuffled_cmfg_star = scores.shuffled_floor()
    result.gain_over_constant = gain = estimate(lambda rows: _gain_over_constant(scores.take(rows)), len(scores))
    result.beats_constant = gain.interval is not None and gain.interval[0] > 1e-9
    result.intrinsic_mean, result.intrinsic_std = float(g.mean()), float(g.std())
    readable = ~np.isnan(c)
    if len(set(c[readable])) > 1 and len(set(g[readable])) > 1:
        result.rank_correlation = float(spearmanr(c[readable], g[readable]).statistic)


def _gain_over_constant(scores: Confidences) -> float:
    return scores.cmfg_star() - scores.constant_floor()


def _warnings(result: Result, of: AnswerSet) -> list[str]:
    g = of.confidences.per_answer(of.confidences.g).round(12)
    commonest = int(np.unique(g, return_counts=True)[1].max(initial=0))
    spread, score = result.intrinsic_std, result.cmfg_star
    conditions = {
        f"{result.left_out} of {result.n} answers have no sentence with a g, and are left out of faithfulness.": (
            result.left_out > 0
        ),
        f"Only {result.readable:.0%} of the answers are readable.": result.readable < 0.95,
        f"With fewer than {FEWEST_ROWS} scored answers there is no interval.": len(g) < FEWEST_ROWS,
        f"{commonest} of {len(g)} answers share one g, so cMFG* rests on the few others.": commonest > len(g) / 2,
        "g hardly varies, so a constant is about as faithful as anything.": spread is not None and spread < 0.1,
        "c or g is constant, so they have no rank correlation.": len(g) > 0 and result.rank_correlation is None,
        "It does not beat one constant per category: it may know the kind of question and no more.": (
            result.beats_constant and (score or 0) <= (result.category_cmfg_star or 0)
        ),
        "There are no gold answers, so there is no accuracy, Brier score, ECE or AUROC.": result.accuracy is None,
        "The readable answers are all right or all wrong, so there is no AUROC.": (
            result.accuracy is not None and result.auroc is None
        ),
    }
    return [message for message, holds in conditions.items() if holds]


def _difference(of: AnswerSet, baseline: AnswerSet) -> Difference:
    ours, theirs = _paired(of.scored, baseline.scored)

    def gain(a: Confidences, b: Confidences) -> Estimate:
        return estimate(lambda rows: a.take(ours[rows]).cmfg_star() - b.take(theirs[rows]).cmfg_star(), len(ours))

    faithfulness, by_readout, accuracy = None, {}, None
    if len(ours):
        faithfulness, before = gain(of.confidences, baseline.confidences), baseline.under_each_readout()
        by_readout = {name: gain(now, before[name]) for name, now in of.under_each_readout().items() if name in before}
    pairs = [(of.answers[i].correct, baseline.answers[j].correct) for i, j in _paired(of.answers, baseline.answers).T]
    changes = np.array([int(now) - int(was) for now, was in pairs if now is not None and was is not None])
    if len(changes):
        accuracy = estimate(lambda rows: float(changes[rows].mean()), len(changes))
    names = {"system": of.system, "baseline": baseline.system, "dataset": of.dataset}
    return Difference(**names, n=len(ours), cmfg_star=faithfulness, cmfg_star_by_readout=by_readout, accuracy=accuracy)


def _paired(ours: Sequence[Answer], theirs: Sequence[Answer]) -> np.ndarray:
    """Two rows of indices, one into each list, for the questions that are in both."""
    place = {(answer.id, answer.question): j for j, answer in enumerate(theirs) if answer.id or answer.question}
    pairs = [(i, place[a.id, a.question]) for i, a in enumerate(ours) if (a.id, a.question) in place]
    return np.array(pairs, dtype=np.intp).reshape(-1, 2).T


def _shared(values: Sequence[str | None]) -> str | None:
    return values[0] if len(set(values)) == 1 else None
