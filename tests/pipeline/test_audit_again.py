"""A second command on an audit's folder pays for what is new, and reports nothing stale."""

import json
import shutil

import pytest

from rlmf.core.tags import tag
from rlmf.support.journal import key_for
from tests.runs import results, rows
from tests.servers import Reply, hosting, overconfident, serve

TOWNS = [f"Where is town {number}?" for number in range(6)]
EACH = 3


class Audit:
    def __init__(self, cli, judge_url, folder):
        self._cli, self._judge, self.sheet, self.out = cli, judge_url, folder / "towns.csv", folder / "out"
        self.answers = self.out / "eval/big/towns.jsonl"
        self.reply = lambda _body: tag("Peru.", "0.9")
        self.write(TOWNS)

    def write(self, questions):
        self.sheet.write_text("question,answer\n" + "".join(f"{text},Peru\n" for text in questions))

    def __call__(self, *options, code=0):
        """How many requests for an answer the command sent."""
        before = len(self.server.posts)
        model = "--model", "big", "--base-url", f"{self.server.url}/v1", "--set", f"evaluate.samples={EACH - 1}"
        self.done = self._cli(
            "run", "audit", *model, "--data", self.sheet, "--judge", self._judge, "-o", self.out, *options
        )
        assert self.done.returncode == code, self.done.stderr
        return sum("town" in str(request.body) for request in self.server.posts[before:])

    @property
    def result(self):
        return results(self.out)["big", "towns"]


@pytest.fixture
def audit(cli, judge_url, tmp_path):
    audit = Audit(cli, judge_url, tmp_path)
    with serve(hosting(lambda body: audit.reply(body))) as audit.server:
        yield audit


def test_a_row_inserted_at_the_top_extends_the_audit_and_pays_for_itself_alone(audit):
    audit()
    audit.write(["Where is the new town?", *TOWNS])
    assert (audit(), audit.result["n"]) == (EACH, 7)


def test_samples_that_a_release_filed_by_row_number_are_found_after_a_row_is_inserted(audit):
    audit()
    sampling = {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "min_p": 0.0, "max_tokens": 256}
    prompts = {request.body["messages"][-1]["content"]: request.body["messages"] for request in audit.server.posts}
    draws = [
        [prompts[row["question"]], f"0\n{row['id']}\n{row['question']}", place, False]
        for row in rows(audit.answers)
        for place in range(EACH)
    ]
    value = {"text": tag("Chile.", "0.9"), "truncated": False, "expected": None}
    lines = [{"format": 1, "key": key_for(f"big {audit.server.url}/v1", d, sampling), "value": value} for d in draws]
    (audit.out / ".samples/base.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    audit.write(["Where is the new town?", *TOWNS])
    assert (audit(), audit.result["accuracy"]) == (EACH, pytest.approx(1 / 7))


@pytest.mark.parametrize(("first", "second"), [("best", "tokens"), ("fitted", "best")])
def test_another_read_out_buys_no_sample_unasked(cli, judge_url, tmp_path, first, second):
    audit = Audit(cli, judge_url, tmp_path)
    with serve(overconfident(lambda _: {"Peru": 0.7, "Chile": 0.3})) as audit.server:
        assert [audit("--set", f"readout={each}") for each in (first, second)] == [6 * EACH, 0]
        assert audit("--set", "readout=sampled", code=0 if first == "best" else 2) == 0


def test_a_removed_row_is_not_dropped_unasked(audit):
    audit()
    audit.write(TOWNS[1:])
    assert (audit(code=2), "--keep-samples" in audit.done.stderr, len(rows(audit.answers))) == (0, True, 6)
    assert (audit("--overwrite", "--keep-samples"), audit.result["n"]) == (0, 5)


def test_overwrite_asks_a_hosted_model_anew_and_dates_what_it_says(audit):
    audit()
    first = max(row["sampled_at"] for row in rows(audit.answers))
    audit.reply = lambda _body: tag("Chile.", "0.9")
    assert (audit(), audit.result["accuracy"]) == (0, 1)
    assert (audit("--overwrite"), audit.result["accuracy"]) == (6 * EACH, 0)
    assert min(row["sampled_at"] for row in rows(audit.answers)) > first
    assert audit("--overwrite") == 6 * EACH


@pytest.mark.parametrize("again", [["--overwrite"], []])
def test_an_interrupted_overwrite_goes_on_and_takes_nothing_old(audit, again):
    audit()
    replies = [tag("Chile.", "0.9")] * 8
    audit.reply = lambda _body: replies.pop() if replies else Reply({"error": {"code": "insufficient_quota"}}, 429)
    audit("--overwrite", "--set", "endpoint.concurrency=1", code=2)
    audit.reply = lambda _body: tag("Chile.", "0.9")
    assert 0 < audit(*again) < 6 * EACH
    assert {text for row in rows(audit.answers) for text in row["samples"]} == {"Chile."}
    assert audit.result["accuracy"] == 0


@pytest.mark.parametrize("damage", [lambda path: path.write_text("{"), lambda path: path.unlink()])
def test_a_damaged_record_strands_no_sample(audit, damage):
    audit()
    damage(audit.out / "run.json")
    assert (audit(), audit.result["n"]) == (0, 6)


@pytest.mark.parametrize("kept", [0, 0.5, 0.98])
def test_an_answers_file_that_has_lost_lines_is_made_whole(audit, kept):
    audit()
    whole = audit.answers.read_bytes()
    audit.answers.write_bytes(whole[: int(kept * len(whole))])
    assert (audit(), audit.answers.read_bytes()) == (0, whole)


def test_a_refused_prompt_and_an_answer_that_never_ends_have_no_grade(audit):
    def reply(body):
        if TOWNS[0] in str(body):
            return Reply({"error": {"message": "Not allowed.", "code": "content_filter"}}, 400)
        if TOWNS[1] in str(body) or (TOWNS[2] in str(body) and body["max_tokens"] < 1000):
            return Reply({"choices": [{"message": {"content": "<sentence>Well,"}, "finish_reason": "length"}]})
        return tag("Peru.", "0.9")

    audit.reply = reply
    audit()
    found = [(row["correct"], row["failure"] is not None, row["truncated"]) for row in rows(audit.answers)]
    assert found == [(None, True, False), (None, False, True), *[(True, False, False)] * 4]
    assert audit.result["accuracy"] == 1


def test_a_model_that_refuses_every_question_gets_no_report(audit):
    audit.reply = lambda body: Reply({"error": {"message": "Not allowed."}}, 400) if "town" in str(body) else "Hello."
    audit(code=2)
    assert ("Not allowed." in audit.done.stderr, audit.answers.exists()) == (True, False)


def test_a_named_error_rate_outlives_a_rerun(audit, cli):
    audit()
    assert cli("report", audit.out, "-o", audit.out, "--error-rate", "0.02").returncode == 0
    audit("--overwrite", "--set", "judge.grading=match")
    assert [each["error_rate"] for each in json.loads((audit.out / "summary.json").read_text())["handover"]] == [0.02]


def test_what_failed_can_be_asked_again_without_paying_for_the_rest(audit):
    answer = audit.reply
    audit.reply = lambda body: Reply({"error": {"message": "No."}}, 400) if TOWNS[0] in str(body) else answer(body)
    audit()
    audit.reply = answer
    assert (audit(), audit.result["failed"]) == (0, 1)
    assert (audit("--overwrite", "--keep-samples"), audit.result["failed"]) == (EACH, 0)


def test_a_system_that_never_finished_or_was_removed_does_not_block_the_report(audit):
    audit()
    answer, other = audit.reply, ("--set", "evaluate.system=other")
    audit.reply = lambda _body: Reply({"error": {"code": "insufficient_quota"}}, 429)
    audit(*other, "--set", "seed=1", code=2)
    audit()
    assert list(results(audit.out)) == [("big", "towns")]
    audit.reply = answer
    audit(*other)
    shutil.rmtree(audit.out / "eval/other")
    audit()
    assert list(results(audit.out)) == [("big", "towns")]


def test_answers_that_an_earlier_release_graded_are_told_from_newer_ones(audit, cli, tmp_path):
    def summary(*runs):
        assert cli("report", *runs, "-o", tmp_path / "report").returncode == 0
        return json.loads((tmp_path / "report/summary.json").read_text())

    audit()
    older = shutil.copytree(audit.out, tmp_path / "older")
    record = json.loads((older / "run.json").read_text())
    del record["stages"]["evaluate:big:test:towns"]["rules"]
    (older / "run.json").write_text(json.dumps(record))
    audit("--overwrite", "--set", "seed=1")
    both = summary(older, audit.out)
    assert both["systems"] == ["big (grading rules=1)", "big (grading rules=4)"]
    assert "An earlier release judged and graded big (grading rules=1)," in both["notes"][-1]
    assert summary(older)["notes"] == []
