"""The audit behind the judge's grading. Choose on the `tune` half, and report on the other.

    python -m benchmarks.judge_choices DATA tune|report

DATA holds judge/ with the EVOUNA and NQ301 files, and nq-open/NQ-open.dev.jsonl.
Verdicts are cached, so running it again resumes.
"""

import sys
from pathlib import Path

from rlmf.evaluation.audit import audit
from rlmf.evaluation.audit_rows import AuditRow, Half, choose, gold_by_question, read_audit_rows
from rlmf.judge.client import Judge
from rlmf.judge.local import serving
from rlmf.judge.settings import JudgeSettings
from rlmf.metrics.raters import RaterAgreement
from rlmf.report.printer import with_interval
from rlmf.support.environment import prepare_environment

GRADING_FILES = ("evouna_NQ.json", "evouna_TQ.json", "NQ301_human.tsv")
GRADING_ROWS = 600


def show(rows: str, name: str, scores: RaterAgreement) -> None:
    """Print one row of the table."""
    figures = " | ".join(map(with_interval, (scores.agreement, scores.kappa, scores.auc_pr)))
    print(f"| {rows} | {name} | {figures} | {scores.share_of_yes:.2f} |", flush=True)


def grading(rows: list[AuditRow]) -> None:
    """Print how far a substring test, `grading: match` and the default judge agree with people's grades."""
    with serving(JudgeSettings()) as settings:
        for rule in ("match", "judge"):
            result = audit(Judge(settings.model_copy(update={"grading": rule})), rows, None, None)
            if rule == "match" and result.substring:
                show(f"{result.n} answers", "substring", result.substring)
            show(f"{result.n} answers", f"grading: {rule}", result.scores)


def main(data: Path, half: Half) -> None:
    """Audit grading on a fair sample of each file's half."""
    gold = gold_by_question(str(data / "nq-open/NQ-open.dev.jsonl"))
    files = [read_audit_rows(data / "judge" / file, gold) for file in GRADING_FILES]
    print("| Rows | Judge | Agreement | Kappa | AUC-PR | Chance AUC-PR |\n" + "| --- " * 6 + "|")
    grading([row for rows in files for row in choose(rows, half, GRADING_ROWS)])


if __name__ == "__main__":
    prepare_environment()
    main(Path(sys.argv[1]), "tune" if sys.argv[2] == "tune" else "report")
