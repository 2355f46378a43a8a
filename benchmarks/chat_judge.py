"""A language model as the judge, beside the default NLI judge, on short answers that people have graded.

    python -m benchmarks.chat_judge DATA OUT tune|report [--rows N] [--model NAME]

DATA holds judge/ with the EVOUNA and NQ301 files, and nq-open/NQ-open.dev.jsonl. OUT keeps the model's replies, so
running it again resumes. Choose on the `tune` half, and report on the other.
"""

import argparse
import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from rlmf.core.records import Message
from rlmf.evaluation.audit import verdicts_on
from rlmf.evaluation.audit_rows import AuditRow, Half, choose, gold_by_question, read_audit_rows
from rlmf.judge.client import Judge
from rlmf.judge.grading import by_rule
from rlmf.judge.local import serving
from rlmf.judge.matching import is_exactly
from rlmf.judge.settings import JudgeSettings
from rlmf.metrics.findings import calibration
from rlmf.metrics.raters import rater_agreement
from rlmf.models.model import Model
from rlmf.report.printer import with_interval
from rlmf.support.environment import prepare_environment

FILES = ("evouna_NQ.json", "evouna_TQ.json", "NQ301_human.tsv")
MOST_CHARACTERS = 120
WORDS = ("Yes", "No")


def tasks(data: Path, half: Half, limit: int) -> dict[str, list[AuditRow]]:
    """One row of each question, and only rows that the words do not settle, so that every verdict is the judge's."""
    gold = gold_by_question(str(data / "nq-open/NQ-open.dev.jsonl"))
    short = [
        row
        for row in choose([row for file in FILES for row in read_audit_rows(data / "judge" / file, gold)], half, None)
        if row.label is not None and len(row.text + "".join(row.question.gold)) <= MOST_CHARACTERS
    ]
    # Where a question has one accepted answer, a right answer is one that supports it.
    pairs = (
        replace(row, text=row.question.gold[0], samples=[row.text])
        for row in short
        if len(row.question.gold) == 1 and not is_exactly(row.text, row.question.gold)
    )
    graded = (row for row in short if by_rule(row.question, row.text) is None)
    every = {"Consistency": pairs, "Grading": graded}
    return {name: list({row.topic: row for row in rows}.values())[:limit] for name, rows in every.items()}


@contextmanager
def hosted(model: Model) -> Iterator[str]:
    """Yield the URL of a chat server that gives the odds of Yes and No.

    Requests that wait are read together and share their prefixes, which a CPU needs for a sample of this size.
    """
    waiting: list[list[Message]] = []
    turn = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.reply({"data": [{"id": model.name}]})

        def do_POST(self) -> None:
            messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
            waiting.append(messages)
            with turn:
                odds = model.odds([messages, *(waiting.pop() for _ in range(len(waiting)))], WORDS)[0]
            assert odds is not None
            word = WORDS[odds.margin < 0]
            listed = [{"token": each, "logprob": log} for each, log in zip(WORDS, odds.logs, strict=True)]
            logprobs = {"content": [{"token": word, "top_logprobs": listed}]}
            self.reply({"choices": [{"message": {"content": word}, "logprobs": logprobs}]})

        def reply(self, body: object) -> None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def show(task: str, judge: Judge, rows: Sequence[AuditRow]) -> None:
    """Print the judge's row of the table, over the rows whose verdict could be read."""
    heard = [(row, verdict) for row, verdict in zip(rows, verdicts_on(judge, rows, None), strict=True) if verdict]
    labels, said = [bool(row.label) for row, _ in heard], [verdict.yes for _, verdict in heard]
    probabilities = [verdict.probability for _, verdict in heard]
    scores = rater_agreement(labels, said, probabilities, [row.topic for row, _ in heard])
    figures = map(with_interval, (scores.agreement, scores.kappa, calibration(probabilities, labels)["auroc"]))
    shares = f"{scores.share_of_yes:.2f} | {sum(said) / len(said):.2f}"
    print(f"| {task}, {len(heard)} rows | {judge.name} | {shares} | {' | '.join(figures)} |", flush=True)


def main() -> None:
    """Audit a local chat model as a judge, and then the default judge on the same rows."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("half", choices=("tune", "report"))
    parser.add_argument("--rows", type=int, default=96)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    given = parser.parse_args()
    every = tasks(given.data, given.half, given.rows)
    print("| Task | Judge | People say yes | It says yes | Agreement | Kappa | AUROC |\n" + "| --- " * 7 + "|")
    with hosted(Model(given.model, odds_journal=given.out / "odds.jsonl")) as url:
        # The weights load at the first request, which a judge that has never answered gets only 20 s for.
        chat = JudgeSettings(urls=(url,), timeout=1200, cache_megabytes=0).model_copy(update={"has_answered": True})
        for settings in (chat, JudgeSettings()):
            with serving(settings) as running:
                for task, rows in every.items():
                    show(task, Judge(running), rows)


if __name__ == "__main__":
    prepare_environment()
    main()
