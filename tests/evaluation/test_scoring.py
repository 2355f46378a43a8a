import json

import pytest

from rlmf.core.records import Answer
from rlmf.evaluation.scoring import score_answers
from tests.servers import nli_by_containment, serve


def test_an_answer_that_failed_or_was_cut_off_gets_no_grade(judge):
    given = [
        {"text": "", "failure": "400: the prompt was refused"},
        {"text": "Lima", "truncated": True, "samples": ["Lima"]},
        {"text": "Oslo.", "truncated": False},
        {"text": "Lima."},
    ]
    scored = score_answers(judge, [Answer(question="Q?", gold=["Lima"], **each) for each in given])
    assert [answer.correct for answer in scored] == [None, None, False, True]
    assert scored[1].sentences[0].intrinsic == 1


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def score(cli, judge_url):
    return lambda source, out, *options: cli("score", source, "-o", out, "--judge", judge_url, *options)


@pytest.mark.parametrize(
    ("name", "text"), [("sheet.csv", "question,answer\nQ?,Lima\n"), ("theirs.jsonl", '{"text": "Oslo."}\n')]
)
def test_score_replaces_its_own_output_and_no_file_of_the_users(score, tmp_path, name, text):
    source, out = write(tmp_path / "a.jsonl", [{"text": "Lima."}]), tmp_path / name
    out.write_text(text)
    refused = score(source, out)
    assert (refused.returncode, "--overwrite" in refused.stderr, out.read_text()) == (2, True, text)
    assert [score(source, out, *flags).returncode for flags in (["--overwrite"], [])] == [0, 0]
    assert read(out)[0]["text"] == "Lima."


def test_a_file_is_not_scored_in_place_where_that_would_lose_some_of_it(score, tmp_path):
    file = write(tmp_path / "a.json", [{"answers": ["Lima."], "notes": "a week's work"}])
    assert (score(file, file).returncode, read(file)[0]["notes"]) == (2, "a week's work")


def test_score_keeps_labels_unless_told_to_grade_again(score, tmp_path):
    labelled = [("Lima.", False), ("Oslo.", True), ("Lima.", None)]
    file = write(tmp_path / "a.jsonl", [{"text": text, "gold": "Lima", "correct": label} for text, label in labelled])
    for _ in range(2):
        assert "2 answers keep" in score(file, file).stderr
        assert [row["correct"] for row in read(file)] == [False, True, True]
    score(file, file, "--regrade")
    assert [row["correct"] for row in read(file)] == [True, False, True]


def test_scoring_again_renews_our_grades_and_keeps_those_that_were_corrected(score, tmp_path):
    file = write(tmp_path / "a.jsonl", [{"text": "Oslo.", "gold": "Lima"}] * 2)
    score(file, file)
    first, second = read(file)
    write(file, [first | {"gold": ["Oslo"]}, second | {"correct": True}])
    for _ in range(2):
        score(file, file)
        assert [row["correct"] for row in read(file)] == [True, True]


@pytest.mark.parametrize(
    ("row", "says"),
    [
        ({"text": "Lima.\n" * 1001}, "1,001 sentences"),
        ({"text": "Lima.", "samples": ["Oslo."] * 1001}, "1,001 samples"),
        ({"text": "Lima.", "samples": ["o" * 200_001]}, "200,001 characters"),
        ({"text": "Lima.\n" * 300, "samples": ["Oslo.\n" * 300]}, "limit of 100,000"),
    ],
)
def test_an_answer_past_a_limit_is_refused_before_the_judge_is_asked(cli, tmp_path, row, says):
    file = write(tmp_path / "a.jsonl", [{"text": "Fine."}, row])
    with serve(nli_by_containment) as server:
        done = cli("score", file, "-o", tmp_path / "out.jsonl", "--judge", server.url)
    assert (done.returncode, "answer 2" in done.stderr, says in done.stderr, server.requests) == (2, True, True, [])


def test_max_samples_brings_an_answer_within_the_limit(score, tmp_path):
    file = write(tmp_path / "a.jsonl", [{"text": "Lima.", "samples": ["Lima."] * 1001}])
    assert (score(file, file, "--max-samples", 5).returncode, read(file)[0]["sentences"][0]["intrinsic"]) == (0, 1)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_an_audit_prints_no_terminal_escape(cli, tmp_path, judge_url, flags):
    row = {"question": "Q\x1b]0;x\x07\x9b2J", "sentence": "Lima.", "sample": "Oslo\x9b2J.", "label": "yes"}
    done = cli("judge", "audit", write(tmp_path / "a.jsonl", [row]), "--judge", judge_url, *flags)
    assert ("Oslo" in done.stdout, set(done.stdout) & set("\x1b\x07\x9b")) == (True, set())
