"""A judge against labels, or against another judge."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from rlmf.evaluation.audit_rows import AuditRow
from rlmf.judge.client import Judge
from rlmf.judge.grading import by_rule, grading_verdicts
from rlmf.judge.verdicts import Claim, Verdict
from rlmf.metrics.raters import RaterAgreement, rater_agreement
from rlmf.support.errors import UserError
from rlmf.support.progress import in_batches

_ROWS_AT_ONCE = 64
_WORST_SHOWN = 8


@dataclass(frozen=True)
class Disagreement:
    question: str
    text: str
    against: list[str]
    """The gold answers, or the first sample."""
    reference: bool
    probability: float


@dataclass(frozen=True)
class Audit:
    judge: str
    reference: str
    n: int
    left_out: int
    """Rows with no label or no readable verdict, and between two judges, those that need no judge."""
    scores: RaterAgreement
    substring: RaterAgreement | None
    """Where every row is a grading row: what looking for a gold answer in the text achieves."""
    worst: list[Disagreement]
    format: int = 1


def check_labelled(rows: Sequence[AuditRow]) -> None:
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
        reference=against.name if against else "labels",
        n=len(kept),
        left_out=len(rows) - len(kept),
        scores=rater_agreement(labels, [v.yes for *_, v in kept], [v.probability for *_, v in kept], topics),
        substring=substring,
        worst=sorted(wrong, key=lambda each: -abs(each.reference - each.probability))[:_WORST_SHOWN],
    )


def verdicts_on(judge: Judge, rows: Sequence[AuditRow], max_samples: int | None) -> list[Verdict | None]:
    """Several samples support a text if at least half of them do. Its probability is their mean."""
    found: list[Verdict | None] = []
    for batch in in_batches(f"Verdicts of {judge.name}", rows, "rows", _ROWS_AT_ONCE):
        claims = [[Claim(r.question.question, s, r.text) for s in r.samples[:max_samples]] for r in batch]
        heard = iter(judge.verdicts([claim for each in claims for claim in each]))
        graded = iter(grading_verdicts(judge, [(row.question, row.text) for row in batch if not row.samples]))
        found += [_majority([next(heard) for _ in each]) if each else next(graded) for each in claims]
    return found


def _majority(verdicts: Sequence[Verdict | None]) -> Verdict | None:
    readable = [verdict for verdict in verdicts if verdict is not None]
    return Verdict(fmean(v.yes for v in readable) >= 0.5, fmean(v.probability for v in readable)) if readable else None
