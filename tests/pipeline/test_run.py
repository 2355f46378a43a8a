import json
import re
import shutil

import pytest
import torch
from openpyxl import Workbook
from safetensors.torch import load_file

from rlmf.models.profile import saved_profile
from rlmf.models.system import read_system
from rlmf.pipeline.config import load_config
from rlmf.pipeline.config_files import parse_yaml
from rlmf.runs import RunFolder
from tests import tiny
from tests.runs import results, rows, written_at


def test_a_run_leaves_the_documented_folder(finished):
    summary = json.loads((finished / "summary.json").read_text())
    assert [(r["system"], r["dataset"], r["n"]) for r in summary["results"]] == [
        (s, "cities", 6) for s in ("base", "sft", "rlmf")
    ]
    assert {stage.state for stage in RunFolder(finished).record().stages.values()} == {"finished"}
    for name in ("data/train.jsonl", "sft/model/config.json", "eval/rlmf/cities.jsonl", "report.html"):
        assert (finished / name).is_file()
    assert load_config(str(finished / "config.yaml")).train.trainer_arguments["max_steps"] == 4


def test_a_model_on_disk_needs_no_hub_and_no_telemetry_is_sent(finished):
    assert json.loads((finished.parent / "hub.json").read_text()) == []


def test_each_step_is_logged_to_the_terminal_and_to_a_file(finished):
    logged = rows(finished / "train/metrics.jsonl")
    assert [row["step"] for row in logged] == [1, 2, 3, 4]
    rewards = [f"rewards/{name}/mean" for name in ("strict", "soft", "correctness_calibration", "faithfulness")]
    own = [
        f"rlmf/{name}"
        for name in ("expressed", "intrinsic", "gap", "correlation", "z", "self_judgment_gap", "readable")
    ]
    assert {*rewards, *own, "judge/seconds"} <= {key for row in logged for key in row}
    assert f"Step 4: reward {logged[3]['reward']:.2f}, strict" in (finished.parent / "stderr.txt").read_text()


def test_a_second_run_repeats_no_stage(cli, config, run):
    before = written_at(run, "*/*/*.*")
    done = cli("run", config, "-o", run, "--set", "train.logging_steps=3")
    assert (done.returncode, done.stderr.count("already done")) == (0, 13)
    assert "rlmf over sft" in done.stdout
    assert written_at(run, "*/*/*.*") == before


def test_training_resumes_from_its_last_whole_checkpoint_to_the_same_weights(cli, config, run, finished):
    shutil.rmtree(run / "train/model")
    (run / "train/checkpoint-4/whole.json").unlink()
    (run / "train/checkpoint-4/optimizer.pt").write_bytes(b"half")
    before = written_at(run, "train/checkpoint-2/*.*")
    done = cli("train", config, "-o", run)
    assert done.returncode == 0, done.stderr
    assert written_at(run, "train/checkpoint-2/*.*") == before
    torch.testing.assert_close(*(load_file(each / "train/model/adapter_model.safetensors") for each in (run, finished)))


def test_a_run_that_stopped_after_its_last_step_takes_no_more_and_is_evaluated_anew(cli, config, run, finished):
    shutil.rmtree(run / "train/model")
    done = cli("run", config, "-o", run)
    assert done.stderr.count("already done") == 9
    assert sorted(path.name for path in run.glob("train/checkpoint-*")) == ["checkpoint-2", "checkpoint-4"]
    torch.testing.assert_close(*(load_file(each / "train/model/adapter_model.safetensors") for each in (run, finished)))


def test_trained_weights_are_not_discarded_unasked_when_an_earlier_result_is_missing(cli, config, run):
    (run / "sft/drafts.jsonl").unlink()
    assert "--overwrite to redo both" in cli("run", config, "-o", run).stderr
    assert (run / "train/model").exists()


def test_one_stage_leaves_the_stored_settings_of_the_others(cli, config, run):
    assert cli("evaluate", config, "-o", run, "--set", "train=null").returncode == 0
    assert load_config(str(run / "config.yaml")).train.trainer_arguments["max_steps"] == 4


def test_without_pre_sft_both_systems_share_the_read_out_and_the_folder_can_move(cli, config, tmp_path):
    options = "--set", "sft=null", "--set", "train.temperature=1.1"
    assert cli("train", config, "-o", tmp_path / "run", *options).returncode == 0
    moved = shutil.move(tmp_path / "run", tmp_path / "far/away")
    assert cli("evaluate", config, "-o", moved, *options).returncode == 0
    results = json.loads((moved / "summary.json").read_text())["results"]
    assert [(result["system"], result["readout"]) for result in results] == [("base", "expected"), ("rlmf", "expected")]


def test_a_changed_setting_is_named_and_overwrite_redoes_only_what_rests_on_it(cli, config, run):
    arguments = "run", config, "-o", run, "--set", "train.advantage=grpo"
    refused = cli(*arguments)
    assert refused.returncode == 2
    assert "train.advantage: was None, now 'grpo'" in refused.stderr
    kept = written_at(run, "**/sft/**/*.*")
    assert cli(*arguments, "--overwrite").returncode == 0
    assert written_at(run, "**/sft/**/*.*") == kept
    assert sorted(path.parent.name for path in run.glob("eval/*/*.jsonl")) == ["base", "grpo", "sft"]


def test_a_half_labelled_workbook_and_a_chat_log_with_passages_reach_their_report(cli, config, tmp_path):
    book = Workbook()
    for row in [("Question", "Answer"), *((text, "Lima" if "sure" in text else None) for text in tiny.QUESTIONS[:20])]:
        book.active.append(row)
    book.save(tmp_path / "sheet.xlsx")
    chats = [{"messages": [{"role": "user", "content": text}], "context": "Oslo."} for text in tiny.QUESTIONS[20:]]
    chats[0]["context"] = "Far too long. " * 200
    (tmp_path / "log.json").write_text("\n".join(map(json.dumps, chats)))

    done = cli(
        "run", config, "-o", tmp_path / "run", "--data", tmp_path / "sheet.xlsx", "--data", tmp_path / "log.json"
    )
    assert done.returncode == 0, done.stderr
    assert "1 of 40 prompts leave no room" in done.stderr
    for stage in ("sft/drafts.jsonl", "eval/rlmf/log.jsonl"):
        assert '"context":["Oslo."]' in (tmp_path / "run" / stage).read_text()
    results = json.loads((tmp_path / "run/summary.json").read_text())["results"]
    graded = [(result["dataset"], result["n"], result["accuracy"] is not None) for result in results]
    assert graded == [("log", 4, False)] * 3 + [("sheet", 4, True)] * 3


def test_another_read_out_redoes_only_the_calibration(cli, run, finished):
    kept = written_at(run, "**/*.safetensors") | written_at(run, ".samples/*")
    for readout in ("tokens", "expected"):
        pending = cli("run", run, "--set", f"readout={readout}", "--dry-run").stdout
        assert "# Stages to run: calibrate:base:test, calibrate:sft:test, calibrate:rlmf:test\n" in pending
        done = cli("run", run, "--set", f"readout={readout}")
        assert done.returncode == 0, done.stderr
        assert (
            results(run)["rlmf", "cities"]["readout"]
            == read_system(RunFolder(run).system("rlmf")).profile.readout
            == readout
        )
    assert written_at(run, "**/*.safetensors") | written_at(run, ".samples/*") == kept
    assert results(run)["rlmf", "cities"]["cmfg_star"] == results(finished)["rlmf", "cities"]["cmfg_star"]


def test_each_system_is_recorded_as_it_was_asked_wherever_the_run_is_moved(run, tiny_model):
    folder = RunFolder(run)
    systems = [read_system(folder.system(name)) for name in ("base", "sft", "rlmf")]
    assert [(each.model_name(folder), each.profile.instruction, each.writes_tags) for each in systems] == [
        (tiny_model, tiny.PLAIN, False),
        (str(run / "sft/model"), tiny.INSTRUCTION, True),
        (str(run / "train/model"), tiny.INSTRUCTION, True),
    ]
    assert results(run)["base", "cities"]["cmfg_star_by_readout"]["tokens"] > 0.7


def test_a_model_trained_under_one_system_prompt_keeps_it(cli, config, tmp_path):
    system = {"role": "system", "content": tiny.PLAIN}
    chats = [{"messages": [system, {"role": "user", "content": text}]} for text in tiny.QUESTIONS]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, chats)))
    options = "--data", tmp_path / "log.jsonl", "--set", "sft.drafts.instruction=''", "-o", tmp_path / "run"
    done = cli("sft", config, *options)
    assert done.returncode == 0, done.stderr
    assert saved_profile(tmp_path / "run/sft/model").system_prompt == tiny.PLAIN


def test_changed_data_is_noticed(cli, config, run, tmp_path):
    (tmp_path / "cities.csv").write_text((config.parent / "cities.csv").read_text().replace("Lima", "Oslo"))
    refused = cli("run", config, "-o", run, "--data", tmp_path / "cities.csv")
    assert (refused.returncode, "data: was" in refused.stderr) == (2, True)


def test_a_stage_that_another_command_holds_is_refused(cli, config, run):
    shutil.rmtree(run / "train/model")
    with RunFolder(run).locked("train"):
        assert "Another command is running train" in cli("run", config, "-o", run).stderr


@pytest.mark.parametrize("running", ["train", "evaluate:rlmf:test:other"])
def test_nothing_is_discarded_under_a_command_that_is_running(cli, config, run, running):
    before = written_at(run, "*/*/*.*")
    with RunFolder(run).locked(running):
        refused = cli("sft", config, "-o", run, "--overwrite", "--set", "sft.epochs=2")
    assert (refused.returncode, "Another command is running" in refused.stderr) == (2, True)
    assert written_at(run, "*/*/*.*") == before


def test_the_untrained_model_is_measured_on_plain_answers(finished):
    base, trained = (rows(finished / f"eval/{system}/cities.jsonl") for system in ("base", "rlmf"))
    assert [(row["question"], row["messages"]) for row in base] == [(row["question"], None) for row in trained]
    assert [row["correct"] for row in base] == [row["text"] == "Lima." for row in base]


def test_other_weights_in_the_models_folder_are_noticed(cli, config, run, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    with RunFolder(run).updating() as record:
        for name in record.stages.keys() - {"data"}:
            record.stages[name].fingerprint["model"] = str(model)
    assert "# Stages to run: none" in cli("run", run, "--model", model, "--dry-run").stdout
    tiny.untrained().save_pretrained(model)
    assert "weights: was" in cli("run", run, "--model", model, "--dry-run").stderr


def test_a_released_run_keeps_its_answers_until_overwrite_which_keeps_its_weights(cli, run):
    record = json.loads((run / "run.json").read_text())
    record["stages"] = {
        name: each for name, each in record["stages"].items() if not re.search("base|valid|calib", name)
    }
    shutil.rmtree(run / "eval/base")
    for stage in record["stages"].values():
        del stage["rules"], stage["lines"]
        stage["fingerprint"].pop("weights", None)
    (run / "run.json").write_text(json.dumps(record))
    assert "# Stages to run: none" in cli("run", run, "--dry-run").stdout
    redone = ", ".join(f"evaluate:{system}:test" for system in ("base", "sft", "rlmf"))
    assert f"# Stages to run: {redone}, evaluate:base:validation" in cli("run", run, "--dry-run", "--overwrite").stdout


def test_a_damaged_record_costs_neither_weights_nor_samples(cli, run, finished):
    kept = written_at(run, "[st]*/*/*.*") | written_at(run, ".samples/*")
    (run / "run.json").write_text('{"format": 1, "sta')
    assert "train.max_steps: was 4" in cli("run", run, "--set", "train.max_steps=2").stderr
    done = cli("run", run)
    assert done.returncode == 0, done.stderr
    assert written_at(run, "[st]*/*/*.*") | written_at(run, ".samples/*") == kept
    assert rows(run / "eval/rlmf/cities.jsonl") == rows(finished / "eval/rlmf/cities.jsonl")
    assert (run / "run.json.damaged").read_text() == '{"format": 1, "sta'


def test_a_run_folder_from_a_later_release_is_refused(cli, config, run):
    (run / "run.json").write_text('{"format": 99}')
    assert "format 99" in cli("run", config, "-o", run).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --data {tmp}/absent.csv", "absent.csv"),
        ("run --data {tmp}/empty.csv", "holds no questions"),
        ("run --set sft.epoch=2", "'num_train_epochs'"),
        ("run --set train.learning_rat=1", "'learning_rate'"),
        ("run --set train.max_steps=many", "train.max_steps"),
        ("run --set train.output_dir=x", "Set it as out"),
        ("run --set train.loss_type=dappo", "'dapo'"),
        ("run --set sft.lora.target_modules=[qproj]", "sft.lora.target_modules"),
        ("run --set train.gradient_accumulation_steps=3", "not a whole number of groups of 4"),
        ("run --set train.max_questions=1", "takes 2 questions"),
        ("run --model {tmp}/absent", "Cannot find the model"),
        ("run --model {tmp}/bare", "no chat template"),
        ("run --judge localhost:8000", "not a URL"),
        ("run --set sampling.max_tokens=510", "no room for an answer"),
        ("run -o {tmp}", "not a run folder"),
        ("run --set train.only.datasets=[citeis]", "'cities'"),
        ("run --set train.reward_funcs=[absent:reward]", "module:function"),
        ("run --set train.deepspeed=zero4", "zero2, zero3"),
        ("run --set train.lora=null --set train.quantize=4bit", "cannot be trained"),
        ("run --set sft.from_run={tmp}/absent", "no finished pre-SFT"),
        ("run --set evaluate.baselines=[basik]", "'basic'"),
        ("run --base-url http://127.0.0.1:1/v1", "cannot be trained"),
        ("run --processes 3 --set train.gradient_accumulation_steps=1", "3 processes × 2 × 1"),
        ("run --system-prompt {tmp}/absent.txt", "there is no file"),
        ("run --system-prompt=", "is empty"),
        ("run --passage-template Context:", "must hold {passages}"),
        ("run --set name=../mine", "name: String should match"),
        ("run --set sft=null --set train=null --name human", "name of a baseline"),
        ("run --set readout=token", "tokens"),
        ("sft --max-requests 5", "No such option"),
        ("run --watch", "No such option"),
        ("train", "Run `rlmf sft` first"),
    ],
)
def test_a_mistake_gets_one_message_before_any_work(cli, config, tiny_model, tmp_path, arguments, message):
    (tmp_path / "empty.csv").write_text("question,answer\n")
    shutil.copytree(tiny_model, tmp_path / "bare", ignore=shutil.ignore_patterns("chat_template.jinja"))
    command, *options = arguments.format(tmp=tmp_path).split()
    done = cli(command, config, "-o", tmp_path / "run", *options)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert not (tmp_path / "run").exists()


def test_a_dry_run_prints_the_settings_and_writes_nothing(cli, config, tmp_path):
    done = cli("run", config, "-o", tmp_path / "run", "--dry-run", "--set", "train.beta=1e-2")
    assert parse_yaml(done.stdout, "")["train"]["beta"] == 0.01
    assert "1 × 2 × 4 completions at a time make 2 groups of 4" in done.stdout
    assert f"drafts {10 * 4}, train {4 * 8 * 3}, evaluate:base:test {6 * 4}" in done.stdout
    assert not (tmp_path / "run").exists()


def test_a_run_does_not_write_over_the_model_that_it_starts_from(cli, config, run):
    done = cli("run", config, "--model", run, "-o", run, "--overwrite")
    assert (done.returncode, "would write over it" in done.stderr) == (2, True)


def test_redoing_a_stage_leaves_nothing_of_the_old_report(cli, config, run):
    assert len([*run.glob("summary*"), *run.glob("report*")]) == 4
    assert cli("train", config, "-o", run, "--overwrite", "--set", "train.max_steps=1").returncode == 0
    assert [*run.glob("summary*"), *run.glob("report*")] == []
