"""A researcher's variant of a run."""

import json
import shutil
import sys

import pytest
from datasets import Dataset

from rlmf import RLMFConfig, RLMFTrainer
from rlmf.pipeline.command_line import config_for
from rlmf.pipeline.config import load_config
from rlmf.support.errors import UserError
from tests import tiny

IDEAS = """
def brevity(sentences, completions, gold, **columns):
    return [-len(each[0].text) for each in sentences]

async def slow(completions, **columns):
    return [None] * len(completions)

def narrow(completions):
    return [0.0] * len(completions)

def single(**columns):
    return [0.0]

def form(gap):
    return -gap

def total(faithfulness, others, z):
    return sum(faithfulness + others)
"""


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ({"reward_funcs": ["ideas:brevity", "ideas:slow"]}, None),
        ({"reward_funcs": ["ideas:narrow"]}, "ideas:narrow failed (TypeError"),
        ({"reward_funcs": ["ideas:single"]}, "it gave [0.0] for 2 answers"),
        ({"z_form": "ideas:form"}, "train.z_form: ideas:form failed"),
        ({"advantage": "ideas:total"}, "train.advantage: ideas:total failed"),
    ],
)
def test_the_dry_run_calls_the_rewards_that_lie_beside_the_config(cli, config, tmp_path, monkeypatch, train, message):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "ideas", raising=False)
    (tmp_path / "ideas.py").write_text(IDEAS)
    (tmp_path / "mine.yaml").write_text(json.dumps({"extends": str(config), "train": train}))
    done = cli("run", tmp_path / "mine.yaml", "-o", tmp_path / "run", "--dry-run")
    assert done.returncode == (2 if message else 0), done.stderr
    assert message in done.stderr if message else f"python_path: {tmp_path}\n" in done.stdout


def test_a_module_is_found_beside_the_nearest_config_that_has_it(tmp_path):
    (tmp_path / "team").mkdir()
    (tmp_path / "team/ideas.py").touch()
    (tmp_path / "team/base.yaml").write_text("extends: demo\ntrain: {reward_funcs: ['ideas:brevity']}")
    (tmp_path / "mine.yaml").write_text("extends: team/base.yaml")
    assert load_config(str(tmp_path / "mine.yaml")).python_path == str(tmp_path / "team")
    (tmp_path / "ideas.py").touch()
    assert load_config(str(tmp_path / "mine.yaml")).python_path == str(tmp_path)


def test_only_rl_looks_for_code_in_a_run(cli, run, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    own = "--set", f"python_path={run}", "--dry-run"
    assert cli("evaluate", run, *own).returncode == 0
    assert str(run) not in sys.path
    assert cli("train", run, "--set", "train.max_steps=5", *own).returncode == 0
    assert str(run) in sys.path


def test_a_named_run_is_called_so_beside_others_and_hands_its_name_to_none(cli, run, finished, tmp_path):
    named = shutil.copytree(finished, tmp_path / "named")
    assert cli("run", named, "--name", "brief").stderr.count("already done") > 10
    assert cli("report", run, named, "-o", tmp_path / "both").returncode == 0
    systems = {each["system"] for each in json.loads((tmp_path / "both/summary.json").read_text())["results"]}
    assert systems == {"base", "sft", "rlmf", "rlmf (brief)"}
    (tmp_path / "child.yaml").write_text("extends: named/config.yaml")
    assert load_config(str(tmp_path / "child.yaml")).name is None
    assert load_config("demo", {"name": "brief"}).out == "runs/brief"
    assert config_for("run", "demo", {"evaluate.system": "brief"}, ["sft=null"]).name == "brief"


def test_the_trainer_takes_a_run_or_an_adapter_and_warns_of_no_pre_sft(
    finished, tiny_model, judge_url, tmp_path, caplog
):
    def trainer(model, **options):
        sizes = {"num_generations": 4, "gradient_accumulation_steps": 2, "max_completion_length": 20, "max_steps": 1}
        args = RLMFConfig(output_dir=str(tmp_path), judge=judge_url, warmup_steps=0, **sizes)
        return RLMFTrainer(model, None, args, Dataset.from_dict({"question": tiny.QUESTIONS[:4]}), **options)

    assert trainer(finished).model.name_or_path == str(finished / "sft/model")
    adapted = trainer(finished / "train/model")
    adapted.train()
    adapted.save_model()
    assert json.loads((tmp_path / "rlmf.json").read_text())["base"] == str(finished / "sft/model")
    assert adapted.state.log_history[0]["kl"] == pytest.approx(0, abs=1e-4)
    with pytest.raises(UserError, match="Leave out peft_config"):
        trainer(finished / "train/model", peft_config=object())
    assert "no pre-SFT" not in caplog.text
    trainer(tiny_model)
    assert "no pre-SFT" in caplog.text
