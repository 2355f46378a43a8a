"""What the commands other than `report` print."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from rlmf.core.records import Question
from rlmf.data.splits import conversation_key
from rlmf.report.printer import print_table, shortened, with_interval
from rlmf.support.terminal import printable, printable_json

if TYPE_CHECKING:
    from rlmf.data.formats.rows import Reading
    from rlmf.evaluation.audit import Audit
    from rlmf.metrics.findings import Findings

_CONDITIONS_PER_TABLE = 2


def print_audit(audit: "Audit") -> None:
    """A judge's agreement with the reference, beside a substring match's, and its worst disagreements."""
    print(printable(f"{audit.judge} against {audit.reference}: {audit.n} rows, {audit.left_out} left out."))
    raters = {"Judge": audit.scores, "Substring": audit.substring}
    rows = [[name, *map(with_interval, (r.agreement, r.kappa, r.auc_pr))] for name, r in raters.items() if r]
    print_table(["", "Agreement", "Kappa", "AUC-PR"], rows)
    if audit.auroc_of_g:
        print(f"AUROC of g: {with_interval(audit.auroc_of_g)}")
    print(f"Brackets hold 95% intervals. Chance has an AUC-PR of {audit.scores.share_of_yes:.3f}.")
    worst = []
    for row in audit.worst:
        texts = map(_short, (row.question, row.text, " | ".join(row.against)))
        worst.append([*texts, "yes" if row.reference else "no", f"{row.probability:.2f}"])
    if worst:
        print("\nWorst disagreements")
        print_table(["Question", "Text", "Against", "Should be", "P(yes)"], worst, words=4)


def print_findings(findings: "Findings") -> None:
    """A probe's or ESMA's figures, as tables for each dataset with a column for each condition."""
    for dataset in dict.fromkeys(group.dataset for group in findings.groups):
        groups = [group for group in findings.groups if group.dataset == dataset]
        for start in range(0, len(groups), _CONDITIONS_PER_TABLE):
            shown = groups[start : start + _CONDITIONS_PER_TABLE]
            rows = [["questions", *(str(group.n) for group in shown)]]
            for name in dict.fromkeys(name for group in shown for name in group.figures):
                rows.append([name, *(with_interval(g.figures[name]) if name in g.figures else "" for g in shown)])
            print_table([_short(dataset), *(group.condition for group in shown)], rows)
    print("Brackets hold 95% intervals. docs/probes.md defines each figure.")


def print_questions(reading: "Reading", questions: Sequence[Question], *, as_json: bool) -> None:
    """How a source was read, with its first questions. `as_json` prints every question and nothing else."""
    if as_json:
        for question in questions:
            print(printable_json(question.model_dump_json(exclude_none=True)))
        return
    print(printable(f"{reading.source}: read as {reading.format}."))
    if reading.columns:
        print("Columns:", printable(", ".join(f"{field} from '{name}'" for field, name in reading.columns.items())))
    if reading.logged:
        print(
            "For `rlmf score`:", printable(", ".join(f"{what} from {where}" for what, where in reading.logged.items()))
        )
    if unused := [name for name in reading.unused if not any(repr(name) in each for each in reading.logged.values())]:
        print("Not used:", printable(_short(", ".join(unused))))
    counts = {
        "with a gold answer": sum(bool(q.gold) for q in questions),
        "unanswerable": sum(q.answerable is False for q in questions),
        "with passages": sum(bool(q.context) for q in questions),
        "with choices": sum(bool(q.choices) for q in questions),
        "with a system prompt": sum(any(turn["role"] == "system" for turn in q.messages or []) for q in questions),
        "with a history": sum(any(turn["role"] != "system" for turn in q.messages or []) for q in questions),
        "with their own split": sum(bool(q.split) for q in questions),
    }
    found = [f"{count} {what}" for what, count in counts.items() if count or what == "with a gold answer"]
    print(f"{len(questions)} questions: {', '.join(found)}. {reading.left_out.total()} rows left out.")
    first = [list(map(_short, (q.id, q.question, " | ".join(q.gold), q.category))) for q in questions[:5]]
    print_table(["id", "question", "gold", "category"], first, words=4)
    for question in questions[:5]:
        if history := [turn for turn in question.messages or [] if turn["role"] != "system"]:
            print(printable(f"History of {_short(question.id)}:"))
            for turn in history:
                print(" ", printable(_short(f"{turn['role']}: {turn['content']}")))


def print_splits(splits: Mapping[str, Sequence[Question]], seed: int) -> None:
    """The size of each split, in questions and, for chats, in conversations."""
    sizes = []
    for name, questions in splits.items():
        chats = len(set(map(conversation_key, questions))) if any(q.conversation_id for q in questions) else None
        sizes.append(f"{len(questions)} {name}" + (f" in {chats} conversation{'s' * (chats > 1)}" if chats else ""))
    print(f"Splits with seed {seed}: {', '.join(sizes)}.")


def _short(text: str | None) -> str:
    return shortened(text or "", 120)
