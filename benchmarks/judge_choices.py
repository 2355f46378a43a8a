"""The audit behind the judge's defaults. Choose on the `tune` half, and report on the other.

    python -m benchmarks.judge_choices DATA tune|report [grading] [models] [prompts]

DATA holds judge/ with the WikiBio, EVOUNA and NQ301 files, and nq-open/NQ-open.dev.jsonl.
Verdicts are cached, so running it again resumes.
"""

import sys
from pathlib import Path

from benchmarks.llama_server import SLOTS, llama_server
from rlmf.evaluation.audit import audit
from rlmf.evaluation.audit_rows import AuditRow, Half, choose, gold_by_question, read_audit_rows
from rlmf.judge.chat import CONSISTENCY
from rlmf.judge.client import Judge
from rlmf.judge.local import DEFAULT_JUDGE, serving
from rlmf.judge.settings import JudgeSettings
from rlmf.metrics.raters import RaterAgreement
from rlmf.report.printer import with_interval
from rlmf.support.environment import prepare_environment

GRADING_FILES = ("evouna_NQ.json", "evouna_TQ.json", "NQ301_human.tsv")
GRADING_ROWS, SENTENCES, CHAT_SENTENCES, SAMPLES = 600, 200, 96, 2
OTHER_MODELS = ["cross-encoder/nli-deberta-v3-small"]
CHAT_JUDGE = "HuggingFaceTB/SmolLM2-360M-Instruct"
PROMPTS = {
    "support": "Does the answer support the claim?",
    "consistent": "Is the claim consistent with the answer?",
}


def show(rows: str, name: str, scores: RaterAgreement) -> None:
    figures = " | ".join(map(with_interval, (scores.agreement, scores.kappa, scores.auc_pr)))
    print(f"| {rows} | {name} | {figures} | {scores.share_of_yes:.2f} |", flush=True)


def grading(rows: list[AuditRow]) -> None:
    with serving(JudgeSettings()) as settings:
        for rule in ("match", "judge"):
            result = audit(Judge(settings.model_copy(update={"grading": rule})), rows, None, None)
            if rule == "match" and result.substring:
                show(f"{result.n} answers", "substring", result.substring)
            show(f"{result.n} answers", f"grading: {rule}", result.scores)


def consistency(name: str, settings: JudgeSettings, rows: list[AuditRow]) -> None:
    with serving(settings) as running:
        result = audit(Judge(running), rows, None, SAMPLES)
    show(f"{result.n} sentences", name, result.scores)


def main(data: Path, half: Half, parts: list[str]) -> None:
    gold = gold_by_question(str(data / "nq-open/NQ-open.dev.jsonl"))

    def rows(file: str, limit: int) -> list[AuditRow]:
        return choose(read_audit_rows(data / "judge" / file, gold), half, limit)

    sentences = rows("wiki_bio_gpt3_hallucination.jsonl", SENTENCES)
    print("| Rows | Judge | Agreement | Kappa | AUC-PR | Chance AUC-PR |\n" + "| --- " * 6 + "|")
    if "grading" in parts:
        grading([row for file in GRADING_FILES for row in rows(file, GRADING_ROWS)])
    if "models" in parts:
        for model in [DEFAULT_JUDGE, *(OTHER_MODELS if half == "tune" else [])]:
            consistency(model, JudgeSettings(model=model), sentences)
    if "prompts" in parts:
        texts = CONSISTENCY.rpartition("\n")[0]
        with llama_server(CHAT_JUDGE) as url:
            for name, question in PROMPTS.items():
                if half == "tune" or CONSISTENCY.endswith(question):
                    settings = JudgeSettings(urls=(url,), prompt=f"{texts}\n{question}", concurrency=SLOTS)
                    consistency(f"{CHAT_JUDGE}, {name}", settings, sentences[:CHAT_SENTENCES])


if __name__ == "__main__":
    prepare_environment()
    main(
        Path(sys.argv[1]),
        "tune" if sys.argv[2] == "tune" else "report",
        sys.argv[3:] or ["grading", "models", "prompts"],
    )
