import json
import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from rlmf.support.files import write_records
from rlmf.training.checkpoints import processes_of
from tests import tiny
from tests.esma import toy
from tests.runs import answers_in_tags, results, rows, settings
from tests.servers import unused_port

RL_ALONE = ("sft=null", "train.max_steps=3", "train.credit=confidence")


def test_a_whole_run_gives_a_model_that_answers_and_exports(rlmf, cli, tmp_path):
    run = rlmf("run")
    assert {weight.dtype for weight in load_file(run / "sft/model/model.safetensors").values()} == {torch.bfloat16}
    assert results(run)["rlmf", "cities"]["readable"] > 0.8
    assert "Lima" in json.loads(cli("ask", run, tiny.QUESTIONS[0], "--json", "--seed", 0).stdout)["hedged"]
    assert cli("export", run, "-o", tmp_path / "exported").returncode == 0
    assert answers_in_tags(tmp_path / "exported")


@pytest.mark.parametrize("how", ["deepspeed=zero2", "deepspeed=zero3", "quantize=4bit", "lora=null", "fp16=true"])
def test_rl_moves_the_weights(rlmf, how):
    run = rlmf("train", *RL_ALONE, f"train.{how}")
    assert rows(run / "train/metrics.jsonl")[2]["kl"] > 0
    assert answers_in_tags(run)


@pytest.mark.parametrize("how", ["deepspeed=zero3", "quantize=4bit"])
def test_pre_sft_writes_one_merged_model(rlmf, tiny_model, how):
    run = rlmf("sft", "sft.learning_rate=3e-3", f"sft.{how}")
    before, after = (load_file(f"{each}/model.safetensors") for each in (tiny_model, run / "sft/model"))
    changed = {name for name in before if not torch.equal(before[name].to(after[name].dtype), after[name])}
    assert changed == {name for name in after if "_proj" in name}


@pytest.mark.parametrize("sharding", ["null", "zero3"])
def test_two_nodes_train_over_nccl(config, tmp_path, sharding):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--master-port={unused_port()}"]
    command = ["-m", "rlmf", "train", config, "-o", tmp_path, *settings(*RL_ALONE, f"train.deepspeed={sharding}")]
    # NCCL lets two processes share a GPU only if it takes them for two machines.
    nodes = [
        subprocess.Popen([*launcher, f"--node-rank={n}", *command], env=os.environ | {"NCCL_HOSTID": f"node-{n}"})
        for n in range(2)
    ]
    try:
        assert [node.wait(timeout=600) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert processes_of(tmp_path / "train/checkpoint-3") == 2
    assert rows(tmp_path / "train/metrics.jsonl")[2]["kl"] > 0
    assert answers_in_tags(tmp_path)


def test_more_processes_than_gpus_are_refused_before_any_work(cli, config, tmp_path):
    done = cli("run", config, "-o", tmp_path / "run", "--processes", torch.cuda.device_count() + 1)
    assert (done.returncode, "GPUs are visible" in done.stderr, (tmp_path / "run").exists()) == (2, True, False)


def test_esma_moves_the_weights(cli, tiny_model, judge_url, tmp_path):
    write_records(tmp_path / "cities.jsonl", toy.QUESTIONS)
    config = {"model": tiny_model, "data": str(tmp_path / "cities.jsonl"), "judge": judge_url}
    stages = {"sft": None, "train": None, "evaluate": None, "esma": toy.SETTINGS | {"patch": {"percents": [50]}}}
    (tmp_path / "esma.yaml").write_text(json.dumps(config | stages))
    done = cli("esma", tmp_path / "esma.yaml", "-o", tmp_path / "run")
    assert done.returncode == 0, done.stderr
    before, after = (load_file(f"{each}/model.safetensors") for each in (tiny_model, tmp_path / "run/esma/model"))
    assert any(not torch.equal(before[name].to(after[name].dtype), after[name]) for name in before)
