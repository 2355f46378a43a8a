import csv
import json
import shlex

import pytest
from openpyxl import Workbook

from rlmf.scorer import Scorer
from tests import tiny
from tests.runs import rows
from tests.servers import hosting, overconfident, serve

PASSAGE = "The capital is Lima."
LOG = [
    {"id": "007", "question": "Peru?", "passages": PASSAGE, "response": "It is Lima.", "user": "ann"},
    {"id": "7", "question": "Peru?", "passages": PASSAGE, "response": "It is Lima. It lies on Mars.", "user": "bo"},
    {"id": "1E5", "question": "Chile?", "passages": PASSAGE, "response": "", "user": "cy"},
]


def write(path, table, delimiter=",", encoding="utf-8"):
    with path.open("w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, list(table[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(table)
    return path


def sheet(folder):
    with (folder / "review.csv").open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def labels(folder):
    return {row["text"]: row["correct"] for row in rows(folder / "answers.jsonl") if row["correct"] is not None}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "runs/score-logs"


@pytest.fixture
def score(cli, judge_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def of(table, *options, code=0):
        done = cli("score", write(tmp_path / "logs.csv", table).name, "--judge", judge_url, *options)
        assert done.returncode == code, done.stderr
        return done

    return of


def test_one_command_takes_a_log_to_a_report_and_a_sheet(score, out):
    assert "report.html" in score(LOG).stdout
    answers = rows(out / "answers.jsonl")
    assert [(a["id"], a["user"], a["text"]) for a in answers] == [(r["id"], r["user"], r["response"]) for r in LOG]
    supported, invented = (each["grounded"] for each in answers[1]["sentences"])
    assert supported > 0.5 > invented
    assert [(row["id"], row["weakest_sentence"]) for row in sheet(out) if row["response"]] == [
        ("7", "It lies on Mars."),
        ("007", "It is Lima."),
    ]
    assert "It lies on Mars." in (out / "report.html").read_text()


def test_a_log_comes_back_as_a_table_with_its_scores(score, tmp_path):
    score(LOG, "-o", "scored.csv")
    found = list(csv.DictReader((tmp_path / "scored.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["id"], row["user"], row["rlmf_weakest_sentence"]) for row in found] == [
        ("007", "ann", "It is Lima."),
        ("7", "bo", "It lies on Mars."),
        ("1E5", "cy", ""),
    ]
    assert float(found[0]["rlmf_grounded"]) > 0.5 > float(found[1]["rlmf_grounded"])
    assert "exists" in score(LOG, "-o", "scored.csv", code=2).stderr


def test_typed_labels_follow_their_responses_through_excel_and_a_changing_log(score, out):
    score(LOG)
    right, wrong = (row["response"] for row in LOG[:2])
    typed = {right: "👍", wrong: "wrong"}
    edited = [row | {"id": "7", "label": typed.get(row["response"], ""), "Note": "seen"} for row in sheet(out)]
    write(out / "review.csv", edited[::-1], ";", "utf-8-sig")
    # The first response has left the log, and another has its id.
    score([LOG[0] | {"response": "It is Quito."}, *LOG[1:]])
    assert labels(out) == {wrong: False}
    assert {(row["label"], row["Note"]) for row in sheet(out) if row["response"] == wrong} == {("wrong", "seen")}

    book = Workbook()
    copy = [row | {"label": True} for row in sheet(out) if row["response"] == wrong]
    for line in (list(copy[0]), list(copy[0].values())):
        book.active.append(line)
    book.save(out / "review.xlsx")
    score(LOG)
    assert labels(out) == {right: True, wrong: True}

    # The workbook is as it was, so what is typed later stands.
    write(out / "review.csv", [row | {"label": "unsure" if row["response"] == wrong else ""} for row in sheet(out)])
    score(LOG)
    assert labels(out) == {right: True}


def test_a_label_outlives_another_order_of_passages_and_an_emptied_sheet(score, out):
    row = {"question": "Peru?", "passage 1": PASSAGE, "passage 2": "It is dry.", "response": "It is Lima."}
    score([row])
    [typed] = sheet(out)
    write(out / "review.csv", [typed | {"label": "right"}])
    score([row])
    (out / "review.csv").write_text(",".join(typed) + "\n")
    score([dict(reversed(row.items()))])
    assert labels(out) == {"It is Lima.": True}


@pytest.mark.parametrize("command", ["report", "rewrite"])
def test_a_command_that_needs_scores_sends_a_log_here(cli, tmp_path, command):
    (tmp_path / "logs.jsonl").write_text(json.dumps(LOG[0]))
    for log in (write(tmp_path / "logs.csv", LOG), tmp_path / "logs.jsonl"):
        assert "run `rlmf score` on it first" in cli(command, log, "-o", tmp_path / "out").stderr


def test_a_sheet_whose_labels_cannot_be_placed_is_left_as_it_is(score, out):
    score(LOG)
    first = next(row for row in sheet(out) if row["id"] == "7")
    before = write(out / "review.csv", [first | {"label": "wrong"}, first | {"label": "right"}]).read_bytes()
    assert "one label" in score(LOG, code=2).stderr
    assert (out / "review.csv").read_bytes() == before
    write(out / "review.csv", [first | {"label": "wrong", "key": ""}])
    assert "no `key`" in score([LOG[1] | {"response": "It is Quito."}], code=2).stderr


def test_enough_labels_give_every_answer_a_chance_of_being_right(score, tmp_path):
    said = [("It is Lima.", "no"), ("It is Oslo.", "yes")]
    table = [
        {"question": f"Q{n}?", "context": PASSAGE, "output": said[n % 2][0], "hallucination": said[n % 2][1] * (n < 60)}
        for n in range(62)
    ]
    score(table, "-o", "scored.jsonl")
    *_, right, wrong = answers = rows(tmp_path / "scored.jsonl")
    assert [each["correct"] for each in (*answers[:2], right)] == [True, False, None]
    assert right["p_correct"] > 0.8 > 0.2 > wrong["p_correct"]


def test_a_model_draws_only_what_is_missing_and_only_once(score, tmp_path, monkeypatch):
    monkeypatch.setenv("BOT_KEY", "sesame")
    history = json.dumps([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}])
    table = [row | {"history": history, "samples": '["Oslo."]' * (row["id"] == "7")} for row in LOG]
    with serve(hosting(lambda _: "Surely Lima.")) as server:
        options = ["-o", "a.jsonl", "--model", "big", "--base-url", f"{server.url}/v1", "--api-key-env", "BOT_KEY"]
        options += ["--system-prompt", "Be brief.", "--set", "sampling.temperature=0.5"]

        def asked():
            return [r.body for r in server.requests if r.body and "Peru?" in r.body["messages"][-1]["content"]]

        assert "The cap is 1" in score(table, *options, "--max-requests", 1, code=2).stderr
        score(table, *options)
        paid = len(server.posts)
        score(table, *options)
        assert (len(server.posts), len(asked())) == (paid, 10)
        assert [turn["content"] for turn in asked()[0]["messages"]] == [
            "Be brief.",
            "Hi",
            "Hello.",
            f"{PASSAGE}\n\nPeru?",
        ]
        assert asked()[0]["temperature"] == 0.5
        assert [len(row["samples"] or []) for row in rows(tmp_path / "a.jsonl")] == [10, 1, 0]
        score(table, *options, "--samples", 2)
    first, second, _ = rows(tmp_path / "a.jsonl")
    assert (len(asked()), second["samples"]) == (11, ["Oslo.", "Surely Lima."])
    assert first["sentences"][0]["intrinsic"] > 0.8


def test_a_run_gives_each_response_the_confidence_that_its_scorer_does(score, finished, tmp_path):
    table = [{"question": tiny.QUESTIONS[0], "response": text} for text in ("Lima.", "", "Lima. " * 900)]
    done = score(table, "--run", finished, "--model", finished, "--samples", 2, "-o", "a.jsonl")
    first, empty, long = rows(tmp_path / "a.jsonl")
    reply = Scorer(finished).score(tiny.QUESTIONS[0], "Lima.")
    assert first["sentences"][0]["expressed"] == pytest.approx(reply.confidence, abs=1e-3)
    assert (first["readout"], first["text"], len(first["samples"])) == (reply.readout, "Lima.", 2)
    assert (empty["sentences"], long["readout"], "the id 3" in done.stderr) == ([], None, True)


def test_an_audit_points_here_and_its_hosted_run_names_what_works(cli, score, judge_url, tmp_path):
    log = write(tmp_path / "my logs.csv", LOG)
    with serve(overconfident(lambda _: {"Lima": 1})) as server:
        hosted = ["--model", "big", "--base-url", f"{server.url}/v1", "--set", "evaluate.samples=1"]
        audit = cli("run", "audit", "--data", log, "--judge", judge_url, "-o", "audit", *hosted)
        assert f"draws new ones. To score those that you have, run `rlmf score {shlex.quote(str(log))}`" in audit.stderr
        assert "leave out --run" in score(LOG, "--run", "audit", code=2).stderr
    assert "is a run" in score(LOG, "-o", "audit", code=2).stderr


def test_with_nothing_to_go_on_it_says_what_to_pass(score):
    done = score([{"question": "Peru?", "response": "Lima."}], "-o", "a.jsonl")
    assert "Pass --model" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        (["-o", "logs.csv", "--overwrite"], "is the log itself"),
        (["-o", "scored.xlsx"], "give a folder"),
        (["--samples", "3"], "Name it with --model"),
        (["--set", "train.max_steps=1"], "does not take 'train'"),
        (["--response-column", "said"], "no 'said' column"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(score, tmp_path, options, says):
    assert says in score(LOG, *options, code=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["logs.csv"]


def test_data_show_names_the_response_and_the_label(cli, tmp_path):
    shown = cli("data", "show", write(tmp_path / "logs.csv", [LOG[0] | {"Thumbs": "up"}])).stdout
    assert "For `rlmf score`: response from 'response', label from 'Thumbs'\nNot used: user\n" in shown
