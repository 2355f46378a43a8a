"""The figures of one system on one dataset."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from statistics import fmean

import numpy as np
from scipy.stats import spearmanr

from rlmf import metrics
from rlmf.analysis.answer_sets import AnswerSet, question_of
from rlmf.analysis.summary import Checkpoint, ReadoutFigures, Result
from rlmf.core.records import THRESHOLD, Answer, Sentence
from rlmf.core.rewards import gold_faithfulness
from rlmf.core.tags import is_valid, plain_text
from rlmf.data.splits import normalised
from rlmf.metrics.arrays import Floats, Indices
from rlmf.metrics.bootstrap import (
    FEWEST_ROWS,
    Estimate,
    ResampledCalibration,
    ResampledFaithfulness,
    ResampledMean,
    ResampledRankCorrelation,
    estimates,
)
from rlmf.readouts.calibration import Calibration
from rlmf.text.counted import claims_among
from rlmf.text.refusals import declines

DOUBTFUL = 0.5
NO_G = "No answer has a sentence with a g. Run `rlmf score` on answers that have samples."
NO_LABELS = "No answer is marked right or wrong. Add gold answers, and run `rlmf score`."
ONE_CLASS = "The answers are all right or all wrong."
_NONE_WHOLE = "Every answer failed or was cut off, so none is graded."
_NO_CONFIDENCE = "No labelled answer has a readable confidence."
_NO_SIGNAL = "No answer has a confidence, or a signal in its place."
_NO_P_CORRECT = "No labelled answer has a p_correct. A run fits it where it has enough labelled answers."
_OF_FAITHFULNESS = (
    *("mfg", "cmfg", "cmfg_star", "effective_questions", "best_constant", "constant_cmfg_star", "category_cmfg_star"),
    *("shuffled_cmfg_star", "gain_over_constant", "rank_correlation", "intrinsic_mean", "intrinsic_std"),
    *("gain_over_tokens", "within_answer_correlation", "sampled_less_expected", "self_judgment_correlation"),
)
_OF_CALIBRATION = ("brier", "log_loss", "ece", "rms_calibration_error", "auroc", "aurc")


def result_of(of: AnswerSet, calibration: Calibration | None = None) -> Result:
    """Every figure that needs no other system. Verdicts, warnings and categories are added later."""
    result = what_decides(of, calibration)
    _add_shares(result, of)
    _add_means(result, of)
    _add_dates(result, of)
    _add_p_correct(result, of)
    if len(of.scored):
        _add_readouts(result, of)
        _add_floors(result, of)
        _add_correlations(result, of)
        _add_self_judgment(result, of)
    return result


def what_decides(of: AnswerSet, calibration: Calibration | None = None) -> Result:
    """The counts, and the figures that a verdict rests on. The others take most of the time."""
    rows = of.rows + of.failed
    asked = [row.answer for row in rows]
    steps = {answer.checkpoint for answer in asked}
    result = Result(
        system=of.system,
        dataset=of.dataset,
        split=_shared(answer.split for answer in asked),
        judge=_shared(answer.judge for answer in of.answers),
        judges=_named(map(_judge_and_rule, of.answers)),
        expressed_by=["none"] if of.plain else _named(answer.expressed_by for answer in asked),
        used_states=any(answer.used_states for answer in of.answers),
        raters=_named(answer.rater for answer in of.answers),
        # Where each half of the answers chose for the other, they may hold two.
        readout=_shared(answer.readout for answer in of.answers) or (calibration.readout if calibration else None),
        readout_notes=calibration.notes if calibration else [],
        circular=of.circular,
        checkpoint=steps.pop() if len(steps) == 1 else None,
        n=len(asked),
        questions=len({question_of(answer) or number for number, answer in enumerate(asked)}),
        seeds=len({row.seed for row in rows}),
        left_out=0 if of.why_no_confidence else len(of.answers) - len(of.scored),
        failed=len(of.failed),
        cut=sum(bool(answer.truncated) for answer in of.answers),
        graded=len(of.labelled),
    )
    _add_faithfulness(result, of)
    _add_calibration(result, of)
    return result


def checkpoint_of(of: AnswerSet, step: int, chosen: bool) -> Checkpoint:
    """The few figures that the plot over training steps shows."""
    score, floor = None, None
    reasons: dict[str, str] = {}
    if len(of.scored):
        score, floor = _faithfulness(of)[0]["cmfg_star"], of.confidences.constant_floor()
    else:
        reasons |= dict.fromkeys(("cmfg_star", "constant_cmfg_star"), of.why_no_confidence or NO_G)
    if not len(of.labelled):
        reasons["accuracy"] = why_no_labels(of)
    return Checkpoint(
        system=of.system,
        dataset=of.dataset,
        step=step,
        n=len(of.answers),
        chosen=chosen,
        circular=of.circular,
        cmfg_star=score,
        constant_cmfg_star=floor,
        accuracy=float(of.correct[of.labelled].mean()) if len(of.labelled) else None,
        reasons=reasons,
    )


def per_answer_figures(of: AnswerSet) -> dict[str, Floats]:
    """Those that a result and its categories both give the mean of. NaN is missing."""
    below = [(answer.model_extra or {}).get("below_threshold") for answer in of.answers]
    return {
        "grounded": of.mean_grounded,
        "doubtful": np.where(np.isnan(of.weakest), np.nan, of.weakest < DOUBTFUL),
        "below_threshold": np.array([each if isinstance(each, bool) else None for each in below], dtype=float),
    }


def why_no_labels(of: AnswerSet) -> str:
    """The reason to give beside a missing accuracy, for a set that has no graded answer."""
    return _NONE_WHOLE if all(answer.truncated for answer in of.answers) else NO_LABELS


def calibration_estimates(of: AnswerSet, confidence: Floats, rows: Indices) -> dict[str, Estimate]:
    """AUROC, and for a probability Brier score and ECE, of answers that have a confidence and a label."""
    correct = of.correct[rows]
    statistics = ResampledCalibration(confidence[rows], correct, of.questions(rows))
    rarer = min(of.count_questions(rows[correct == 1]), of.count_questions(rows[correct == 0]))
    found = estimates(statistics, of.count_questions(rows))
    if 0 < rarer < FEWEST_ROWS:
        found["auroc"] = Estimate(found["auroc"].value, None)
    return found


def _faithfulness(of: AnswerSet) -> tuple[dict[str, Estimate], float]:
    resampled = ResampledFaithfulness(of.confidences, of.questions(of.scored))
    effective = resampled.effective_questions
    return estimates(resampled.against_the_constant, of.count_questions(of.scored), effective), effective


def _add_shares(result: Result, of: AnswerSet) -> None:
    if of.rows:
        result.refused = fmean(map(_refuses, of.answers, of.sentences))
    else:
        result.reasons["refused"] = "Every answer failed."
    if cut_off := [answer.truncated for answer in of.answers if answer.truncated is not None]:
        result.cut_off = fmean(cut_off)
    else:
        result.reasons["cut_off"] = "No answer says whether it was cut off."
    if of.why_no_confidence:
        result.reasons |= dict.fromkeys(("readable", "readable_as_sampled"), of.why_no_confidence)
        return
    both = zip(of.sentences, of.claims, strict=True)
    result.readable = fmean(bool(each) and all(is_valid(s.expressed) for s in claims) for each, claims in both)
    sampled = [(answer.readouts or {}).get("sampled") for answer in of.answers]
    if None in sampled:
        result.reasons["readable_as_sampled"] = "Not every answer holds its sampled read-out."
    else:
        result.readable_as_sampled = fmean(bool(each) and all(map(is_valid, each or [])) for each in sampled)


def _add_means(result: Result, of: AnswerSet) -> None:
    result.signal, result.signals_used = of.signal, of.signals_used
    result.with_a_signal = int((~np.isnan(of.weakest)).sum())
    if of.signal is None:
        result.reasons["signal"] = _NO_SIGNAL
    values = per_answer_figures(of)
    split = [claims for answer, claims in zip(of.answers, of.claims, strict=True) if answer.sentences or not of.plain]
    distinct = [len({normalised(s.text) for s in each}) if len(each) > 1 else len(each) for each in split]
    for name, each, lack in (
        ("grounded_mean", values["grounded"], "No answer was checked against passages."),
        ("doubtful", values["doubtful"], _NO_SIGNAL),
        ("below_threshold", values["below_threshold"], "No answer says whether a run would hand it over."),
        ("distinct_sentences", np.array(distinct, dtype=float), "No answer was split into sentences."),
    ):
        if np.isnan(each).all():
            result.reasons[name] = lack
        else:
            setattr(result, name, float(np.nanmean(each)))


def _add_dates(result: Result, of: AnswerSet) -> None:
    times = [time for answer in of.answers if answer.sampled_at and (time := _in_utc(answer.sampled_at))]
    result.undated = len(of.answers) - len(times)
    if times:
        result.first_sampled, result.last_sampled = (pick(times).isoformat(timespec="seconds") for pick in (min, max))
    else:
        result.reasons |= dict.fromkeys(("first_sampled", "last_sampled"), "No answer says when it was sampled.")


def _in_utc(written: str) -> datetime | None:
    try:
        time = datetime.fromisoformat(written)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def _add_faithfulness(result: Result, of: AnswerSet) -> None:
    if not len(of.scored):
        result.reasons |= dict.fromkeys(_OF_FAITHFULNESS, of.why_no_confidence or NO_G)
        return
    scores = of.confidences
    f, g = scores.faithfulness(), of.intrinsic[of.scored]
    result.mfg, result.cmfg, result.cmfg_star = metrics.mfg(f), metrics.cmfg(f, g), metrics.cmfg_star(f, g)
    result.best_constant, result.constant_cmfg_star = scores.best_constant(), scores.constant_floor()
    found, result.effective_questions = _faithfulness(of)
    result.gain_over_constant = gain = found.pop("gain")
    result.beats_constant = gain.is_above_zero and not of.circular
    _keep_intervals(result, found)
    result.intrinsic_mean, result.intrinsic_std = float(g.mean()), float(g.std())


def _add_floors(result: Result, of: AnswerSet) -> None:
    scores = of.confidences
    result.category_cmfg_star = scores.category_floor([of.answers[row].category or "" for row in of.scored])
    result.shuffled_cmfg_star = scores.shuffled_floor()
    if result.seeds > 1:
        seeds, seed = np.unique([of.rows[row].seed for row in of.scored], return_inverse=True)
        result.cmfg_star_by_seed = {
            str(name): scores.take(np.flatnonzero(seed == number)).cmfg_star() for number, name in enumerate(seeds)
        }


def _add_readouts(result: Result, of: AnswerSet) -> None:
    result.cmfg_star_by_readout = {name: each.cmfg_star() for name, each in of.under_each_readout.items()}
    for name, each in of.under_each_readout.items():
        if (auroc := metrics.auroc(each.per_answer(each.c), of.correct[of.scored])) is not None:
            result.auroc_by_readout[name] = auroc
    found = _readout_estimates(of) if of.under_each_readout else {}
    result.readouts = {
        name: ReadoutFigures(
            cmfg_star=found[f"cmfg_star {name}"],
            shuffled_cmfg_star=each.shuffled_floor(),
            gain_over_constant=found[f"gain {name}"],
            gain_over_tokens=found.get(f"over_tokens {name}"),
        )
        for name, each in of.under_each_readout.items()
    }
    for name, lack in {"gain_over_tokens": "tokens", "sampled_less_expected": "sampled and the expected"}.items():
        setattr(result, name, found.get(name))
        if name not in found:
            result.reasons[name] = f"Most answers do not hold the {lack} read-out."


def _readout_estimates(of: AnswerSet) -> dict[str, Estimate]:
    resampled = ResampledFaithfulness(of.confidences, of.questions(of.scored))
    under = resampled.under(of.under_each_readout)

    def figures(counts: Floats) -> dict[str, Floats]:
        scores, floor = under(counts)
        found = {f"cmfg_star {name}": each for name, each in scores.items()}
        found |= {f"gain {name}": each - floor for name, each in scores.items()}
        if "tokens" in scores:
            found |= {f"over_tokens {name}": each - scores["tokens"] for name, each in scores.items()}
            found["gain_over_tokens"] = resampled.cmfg_star(counts)["cmfg_star"] - scores["tokens"]
        if "sampled" in scores and "expected" in scores:
            found["sampled_less_expected"] = scores["sampled"] - scores["expected"]
        return found

    return estimates(figures, of.count_questions(of.scored), resampled.effective_questions)


def _add_self_judgment(result: Result, of: AnswerSet) -> None:
    name, gold = "self_judgment_correlation", np.array([_gold(of, row) for row in of.scored], dtype=float)
    rows, gold = of.scored[~np.isnan(gold)], gold[~np.isnan(gold)]
    result.self_judgment_n = len(rows)
    if not len(rows):
        result.reasons[name] = "No answer has a self_judgment, its sampled confidences and a g."
        return
    predicted = np.array([of.answers[row].self_judgment for row in rows], dtype=float)
    if not all(np.ptp(side.round(12)) for side in (predicted, gold)):
        result.reasons[name] = "F_pred or F_gold is the same in all answers."
        return
    correlation = ResampledRankCorrelation(predicted, gold, of.questions(rows))
    found = estimates(lambda counts: {name: correlation(counts)}, of.count_questions(rows))
    result.self_judgment_correlation = found[name].value
    _keep_intervals(result, found)


def _gold(of: AnswerSet, row: int) -> float | None:
    """F_gold of an answer that has an F_pred. That is about the numbers as sampled, whatever read-out it holds."""
    answer, sentences = of.answers[row], of.sentences[row]
    if answer.self_judgment is None:
        return None
    as_held = [each.expressed for each in sentences] if answer.readout in (None, "sampled") else []
    if len(sampled := (answer.readouts or {}).get("sampled", as_held)) != len(sentences):
        return None
    as_sampled = [replace(each, expressed=c) for each, c in zip(sentences, sampled, strict=True)]
    threshold = THRESHOLD if answer.self_judgment_threshold is None else answer.self_judgment_threshold
    return gold_faithfulness(claims_among(as_sampled, answer.question), threshold)


def _add_correlations(result: Result, of: AnswerSet) -> None:
    c, g = of.stated[of.scored], of.intrinsic[of.scored]
    readable = ~np.isnan(c)
    if len(set(c[readable])) > 1 and len(set(g[readable])) > 1:
        result.rank_correlation = float(spearmanr(c[readable], g[readable]).statistic)
    else:
        result.reasons["rank_correlation"] = "c or g is the same in all readable answers, or there are none."
    name, correlations = "within_answer_correlation", of.confidences.rank_correlations()
    defined = ~np.isnan(correlations)
    result.within_answer_n = int(defined.sum())
    if not defined.any():
        result.reasons[name] = "In no answer do both c and g differ between its sentences."
        return
    rows = of.scored[defined]
    mean = ResampledMean(correlations[defined], of.questions(rows))
    found = estimates(lambda counts: {name: mean(counts)}, of.count_questions(rows))
    result.within_answer_correlation = found[name].value
    _keep_intervals(result, found)


def _add_calibration(result: Result, of: AnswerSet) -> None:
    if not len(of.labelled):
        result.reasons |= dict.fromkeys(("accuracy", *_OF_CALIBRATION), why_no_labels(of))
        return
    result.accuracy = float(of.correct[of.labelled].mean())
    mean = ResampledMean(of.correct[of.labelled], of.questions(of.labelled))
    _keep_intervals(result, estimates(lambda counts: {"accuracy": mean(counts)}, of.count_questions(of.labelled)))
    rows = of.labelled[~np.isnan(of.confidence[of.labelled])]
    for name in _OF_CALIBRATION:
        setattr(result, name, getattr(metrics, name)(of.confidence, of.correct))
        if getattr(result, name) is None:
            result.reasons[name] = ONE_CLASS if len(rows) else of.why_no_confidence or _NO_CONFIDENCE
    if len(rows):
        _keep_intervals(result, calibration_estimates(of, of.confidence, rows))


def _add_p_correct(result: Result, of: AnswerSet) -> None:
    rows = of.labelled[~np.isnan(of.p_correct[of.labelled])]
    found = calibration_estimates(of, of.p_correct, rows) if len(rows) else {}
    for metric in ("ece", "brier", "auroc"):
        if metric in found:
            setattr(result, f"p_correct_{metric}", found[metric].value)
            _keep_intervals(result, {f"p_correct_{metric}": found[metric]})
        else:
            result.reasons[f"p_correct_{metric}"] = ONE_CLASS if found else _NO_P_CORRECT


def _keep_intervals(result: Result, found: dict[str, Estimate]) -> None:
    result.intervals |= {name: each.interval for name, each in found.items() if each.interval}


def _refuses(answer: Answer, sentences: list[Sentence]) -> bool:
    if answer.answerable is False:
        return False
    if answer.refused is not None:
        return answer.refused
    text = plain_text(answer.text) if answer.text else " ".join(s.text for s in sentences)
    return declines(text)


def _judge_and_rule(answer: Answer) -> str | None:
    rule = ", ".join(filter(None, [f"rule {answer.judge_rule}" if answer.judge_rule else None, answer.judge_variant]))
    return f"{answer.judge} ({rule})" if answer.judge and rule else answer.judge


def _named(values: Iterable[str | None]) -> list[str]:
    return sorted({value for value in values if value})


def _shared(values: Iterable[str | None]) -> str | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
