import pytest

from rlmf.core.records import Answer, Question
from rlmf.pipeline import config as configs
from rlmf.pipeline.config import load_config
from rlmf.pipeline.config_files import parse_yaml
from rlmf.pipeline.pilot import with_earlier_limits
from rlmf.pipeline.resuming import is_finished
from rlmf.pipeline.stages import plan_for
from rlmf.runs import RunFolder, RunRecord, StageRecord
from rlmf.training.sft.drafts import marked_target, with_tags
from tests.runs import answers_in_tags, rows, settings

AUTO = settings("sampling.max_tokens=auto", "sft.drafts.max_tokens=auto")


def test_a_pilot_sizes_the_limits_to_the_answers_and_a_rerun_keeps_them(cli, config, tmp_path, monkeypatch):
    # The tiny model's answers are shorter than the usual least.
    monkeypatch.setattr(configs, "_LEAST_LIMITS", dict.fromkeys(configs._LEAST_LIMITS, 1))
    done = cli("sft", config, "-o", tmp_path / "run", *AUTO)
    assert done.returncode == 0, done.stderr
    drafts = [Answer.model_validate(row) for row in rows(tmp_path / "run/sft/drafts.jsonl")]
    assert [bool(marked_target(draft, with_tags(2))) for draft in drafts] == [True] * 10
    limits = load_config(str(tmp_path / "run/config.yaml")).limits
    assert 1 < limits["sft.drafts.max_tokens"] < limits["sampling.max_tokens"] < 40
    assert answers_in_tags(tmp_path / "run")
    again = cli("sft", config, "-o", tmp_path / "run", *AUTO)
    assert (again.stderr.count("already done"), "size the token limits" in again.stderr) == (3, False)


def test_a_limit_that_is_given_stands_and_a_dry_run_draws_nothing(cli, config, tmp_path):
    assert load_config("demo", {}, ["sampling.max_tokens=50"]).auto == ("sft.drafts.max_tokens",)
    done = cli("run", config, "-o", tmp_path / "run", "--dry-run", *AUTO)
    assert parse_yaml(done.stdout, "")["sampling"]["max_tokens"] == "auto"


def test_without_pre_sft_another_instruction_needs_another_pilot(tmp_path):
    def config(*assignments):
        return load_config("demo", {"out": str(tmp_path)}, ["sft=null", *assignments])

    (tmp_path / "config.yaml").write_text(config("sampling.max_tokens=77").as_yaml())
    record = RunRecord(stages={"train": StageRecord(state="finished", after=[], fingerprint={}, outputs=[])})
    assert with_earlier_limits(config(), record).sampling.max_tokens == 77
    assert with_earlier_limits(config("instruction=Answer at length."), record) is None


def test_drafts_that_give_no_target_stop_the_run(cli, config, tmp_path):
    done = cli("sft", config, "-o", tmp_path / "run", "--set", "sft.drafts.max_tokens=1")
    assert (done.returncode, "2 were cut off at 1 tokens" in done.stderr) == (2, True)
    assert not (tmp_path / "run/sft/model").exists()


@pytest.mark.parametrize("name", ["demo", "plain", "smoke", "esma-cpu"])
def test_own_data_is_not_graded_by_matching(name):
    assert load_config(name, {"data.source": ["own.csv"]}).judge.grading == "judge"


def test_a_run_on_the_facts_stays_finished_whether_its_rows_or_its_config_ask_for_matching(tmp_path):
    def facts(**grading):
        return {s: [Question(question=f"{s}?", dataset="facts", **grading)] for s in ("train", "validation", "test")}

    def train_stage(splits, *assignments):
        config = load_config("demo", {"out": str(tmp_path)}, assignments)
        return plan_for(config, splits, "judge").stages["train"]

    (tmp_path / "train/model").mkdir(parents=True)
    record = RunRecord(
        stages={"train": train_stage(facts(), "judge.grading=match").record(RunFolder(tmp_path), "finished")}
    )
    assert is_finished(train_stage(facts(grading="match")), record)
    assert not is_finished(train_stage(facts()), record)
