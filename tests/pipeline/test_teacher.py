import json
import shutil
from statistics import fmean

import pytest
from typer.testing import CliRunner

from rlmf.cli.main import app
from rlmf.core.records import Question
from rlmf.evaluation.trained_on import trained_on, unseen
from rlmf.pipeline.config import Config
from rlmf.pipeline.questions import candidates, sft_questions, to_evaluate_on
from rlmf.readouts.teacher import Teacher
from tests import tiny
from tests.runs import rows, settings, written_at

NUMBERED = [Question(question=str(number)) for number in range(40)]
OTHERS = ["Name the sure city 77?", "Name the other city 77?"]


@pytest.mark.parametrize(
    ("count", "sizes"), [(40, [4, 6, 10, 10]), (21, [4, 3, 10, 4]), (14, [4, 6, 0, 0]), (3, [3, 0, 0, 0])]
)
def test_each_question_has_one_use_and_rl_takes_new_ones(count, sizes):
    first, second = ({"max_questions": a, "teacher": {"max_questions": b}} for a, b in ((4, 6), (10, 10)))
    sft = {"drafts": first, "second_round": second, "decimals": 1}
    config = Config(model="m", out="o", sft=sft, train={"max_questions": 3})
    parts = [part for each in sft_questions(config, NUMBERED[:count]) for part in each]
    assert list(map(len, parts)) == sizes
    assert [question for part in parts for question in part] == NUMBERED[: sum(sizes)]
    assert candidates(config, NUMBERED) == NUMBERED[30:33]


def test_what_a_teacher_will_label_is_no_test_question(tiny_model, tmp_path):
    (tmp_path / "others.txt").write_text(OTHERS[0])
    (tmp_path / "test.txt").write_text("\n".join(OTHERS))
    sft = {"drafts": {"teacher": {"data": str(tmp_path / "others.txt")}}}
    config = Config(
        model=str(tiny_model), out=str(tmp_path / "run"), sft=sft, evaluate={"data": str(tmp_path / "test.txt")}
    )
    held_out, _ = to_evaluate_on(config, config.evaluate, {"train": NUMBERED})
    assert [each.question for each in held_out["test"]] == OTHERS[1:]


def test_a_model_that_cannot_have_a_second_round_is_told_so_and_not_charged(cli, config, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "biased")
    (model / "config.json").write_text(json.dumps(json.loads((model / "config.json").read_text()) | {"mlp_bias": True}))
    given = settings("sft.second_round={max_questions: 10}", "sft.decimals=1")
    done = cli("sft", config, "--model", model, "-o", tmp_path / "run", "--dry-run", *given)
    assert "Set sft.second_round=null" in done.stderr
    [pairs] = [line for line in (done.stdout + done.stderr).splitlines() if "Judge pairs" in line]
    assert ("drafts" in pairs, "sft-answers" in pairs) == (True, False)


def test_a_teacher_and_a_second_round_run_and_the_second_can_change_alone(config, tmp_path):
    others, run = tmp_path / "others.txt", tmp_path / "run"
    others.write_text("\n".join([*OTHERS, *tiny.QUESTIONS]))
    second = f"{{max_questions: 10, samples: 5, teacher: {{max_questions: 4, answers_each: 3, data: {others}}}}}"
    given = settings("sft.drafts.teacher={max_questions: 4}", f"sft.second_round={second}", "sft.decimals=1")
    command = ["sft", str(config), "-o", str(run), *given]
    done = CliRunner().invoke(app, command)
    assert done.exit_code == 0, done.output

    train = [row["question"] for row in rows(run / "data/train.jsonl")]
    drafts, answers = rows(run / "sft/drafts.jsonl"), rows(run / "sft/answers.jsonl")
    taught = [row for row in drafts + answers if row["judge"] == "teacher"]
    # The file repeats the run's own questions, held-out ones too, and none of those is taken from it.
    assert list(dict.fromkeys(row["question"] for row in drafts + answers)) == [*train, *OTHERS]
    assert list(dict.fromkeys(row["question"] for row in taught)) == [*train[10:14], *train[24:], *OTHERS]
    assert not any(row.get("samples") for row in taught)
    stages = json.loads((run / "run.json").read_text())["stages"]
    assert stages["drafts"]["judge_cost"]["pairs_needed"] <= 10 * 4

    def mean_g(kind):
        return fmean(s["intrinsic"] for row in taught if kind in row["question"] for s in row["sentences"])

    assert mean_g("sure") > 0.7 > 0.5 > mean_g("other")
    assert Teacher.load(run / "sft/model").regression.weights["product"] > 0
    assert not unseen([Question(question=text) for text in OTHERS], trained_on(str(run / "sft/model")))

    first, last = written_at(run, "sft/first/model/*") | written_at(run, "sft/*.jsonl"), written_at(run, "sft/model/*")
    done = CliRunner().invoke(app, [*command, *settings("sft.second_round.sharpen=false"), "--overwrite"])
    assert done.exit_code == 0, done.output
    assert written_at(run, "sft/first/model/*") | written_at(run, "sft/*.jsonl") == first
    assert written_at(run, "sft/model/*") != last
