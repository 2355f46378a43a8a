"""A judge against labels, or against another judge."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from rlmf.evaluation.audit_rows import AuditRow
from rlmf.judge.agreement import Comparison, mean_credits, variant_of
from rlmf.judge.client import Judge
from rlmf.judge.grading import by_rule, grading_verdicts
from rlmf.judge.verdicts import RULE
from rlmf.metrics.arrays import Floats
from rlmf.metrics.bootstrap import Estimate, estimates
from rlmf.metrics.raters import RaterAgreement, rater_agreement
from rlmf.support.errors import UserError
from rlmf.support.progress import in_batches

_ROWS_AT_ONCE = 64
_WORST_SHOWN = 8
_RESAMPLES = 400


class Opinion(NamedTuple):
    """A judge's verdict on one row, and how likely it holds a yes to be."""

    yes: bool
    probability: float
    g: float | None = None
    """None for a grade."""


@dataclass(frozen=True)
class Disagreement:
    """A row on which the judge differs from the reference. `probability` is the judge's, of a yes."""

    question: str
    text: str
    against: list[str]
    """The gold answers, or the first sample."""
    reference: bool
    probability: float


@dataclass(frozen=True)
class Audit:
    """How well a judge matches a reference on `n` rows, with the disagreements that it was surest of."""

    judge: str
    reference: str
    n: int
    left_out: int
    """Rows with no label, no claim or no readable verdict, and between two judges, those that need no judge."""
    scores: RaterAgreement
    substring: RaterAgreement | None
    """Where every row is a grading row: what looking for a gold answer in the text achieves."""
    worst: list[Disagreement]
    auroc_of_g: Estimate | None = None
    """Over the rows with samples, where they have both labels."""
    judge_rule: int = RULE
    judge_variant: str | None = None
    format: int = 1


def check_labelled(rows: Sequence[AuditRow]) -> None:
    """Refuse rows of which none has a label, since there would be nothing to hold the judge against."""
    if all(row.label is None for row in rows):
        raise UserError("No row has a label. Add a 'label' column, or compare two judges with --against URL.")


def audit(judge: Judge, rows: Sequence[AuditRow], against: Judge | None, max_samples: int | None) -> Audit:
    """Against the labels, or against the verdicts of another judge if one is given."""
    references = [row.label for row in rows]
    if against:
        # Where the words settle a grade neither judge is asked, and they would seem to agree.
        references = [
            verdict.yes if verdict and (row.samples or by_rule(row.question, row.text) is None) else None
            for row, verdict in zip(rows, verdicts_on(against, rows, max_samples), strict=True)
        ]
    usable = [(row, reference) for row, reference in zip(rows, references, strict=True) if reference is not None]
    verdicts = verdicts_on(judge, [row for row, _ in usable], max_samples)
    kept = [(row, reference, verdict) for (row, reference), verdict in zip(usable, verdicts, strict=True) if verdict]
    if not kept:
        raise UserError("No row is left with both a label and a verdict. Raise --limit, or leave out --half.")

    labels, topics = [reference for _, reference, _ in kept], [row.topic for row, _, _ in kept]
    substring = None
    if not any(row.samples for row, _, _ in kept):
        found = [any(gold.lower() in row.text.lower() for gold in row.question.gold) for row, _, _ in kept]
        substring = rater_agreement(labels, found, found, topics)
    wrong = [
        Disagreement(row.question.question, row.text, row.samples[:1] or row.question.gold, label, verdict.probability)
        for row, label, verdict in kept
        if verdict.yes != label
    ]
    return Audit(
        judge=judge.name,
        judge_variant=variant_of(judge.settings),
        reference=against.name if against else "labels",
        n=len(kept),
        left_out=len(rows) - len(kept),
        scores=rater_agreement(labels, [v.yes for *_, v in kept], [v.probability for *_, v in kept], topics),
        substring=substring,
        worst=sorted(wrong, key=lambda each: -abs(each.reference - each.probability))[:_WORST_SHOWN],
        auroc_of_g=auroc_over_topics([(row.topic, label, v.g) for row, label, v in kept if v.g is not None]),
    )


def auroc_over_topics(rows: Sequence[tuple[str, bool, float]]) -> Estimate | None:
    """Of (topic, label, score). The interval resamples whole topics."""
    if len({label for _, label, _ in rows}) < 2:
        return None
    topics, labels, scores = map(np.array, zip(*rows, strict=True))
    names, topic = np.unique(topics, return_inverse=True)

    def auroc(weight: Floats) -> float:
        return (
            float(roc_auc_score(labels, scores, sample_weight=weight)) if 0 < weight @ labels < weight.sum() else np.nan
        )

    def statistics(counts: Floats) -> dict[str, Floats]:
        return {"auroc": np.array(list(map(auroc, counts[:, topic])))}

    return estimates(statistics, len(names), most_resamples=_RESAMPLES).get("auroc")


def verdicts_on(judge: Judge, rows: Sequence[AuditRow], max_samples: int | None) -> list[Opinion | None]:
    """Samples support a text if its g is at least a half."""
    found: list[Opinion | None] = []
    for batch in in_batches(f"Verdicts of {judge.name}", rows, "rows", _ROWS_AT_ONCE):
        answers = list(dict.fromkeys(_comparison(row) for row in batch if row.samples))
        credits = dict(zip(answers, mean_credits(judge, answers, max_samples), strict=True))
        graded = iter(grading_verdicts(judge, [(row.question, row.text) for row in batch if not row.samples]))
        for row in batch:
            if row.samples:
                credit = credits[_comparison(row)][row.place]
                found.append(credit and Opinion(credit.hard >= 0.5, credit.soft, credit.hard))
            else:
                verdict = next(graded)
                found.append(verdict and Opinion(*verdict))
    return found


def _comparison(row: AuditRow) -> Comparison:
    return Comparison(row.question.question, row.answer or (row.text,), tuple(row.samples))
