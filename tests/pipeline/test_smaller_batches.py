"""A run that ran out of memory goes on as the message advises."""

import re
import shutil

import pytest
import torch

from rlmf.pipeline.processes import _explained
from rlmf.runs import RunFolder
from tests.runs import settings, written_at

HALVED = ("train.per_device_train_batch_size=1", "train.gradient_accumulation_steps=8")


def test_rl_keeps_its_checkpoints_only_if_a_step_keeps_its_size(cli, run):
    for name in ("model", "checkpoint-4"):
        shutil.rmtree(run / "train" / name)
    with RunFolder(run).updating() as record:
        record.stages["train"].state = "started"
    kept = written_at(run, "train/checkpoint-2/*")

    refused = cli("train", run, *settings(HALVED[0]))
    assert (refused.returncode, "--overwrite" in refused.stderr, f"rlmf run {run}" in refused.stderr) == (2, True, True)
    done = cli("train", run, *settings(*HALVED))
    assert (done.returncode, re.findall(r"Step (\d+): reward", done.stderr)) == (0, ["3", "4"]), done.stderr
    assert written_at(run, "train/checkpoint-2/*") == kept


def test_other_batches_leave_a_finished_run_finished(cli, run):
    changes = settings(*HALVED, "sft.gradient_accumulation_steps=2", "sft.tokens_per_pass=512")
    assert "# Stages to run: none" in cli("run", run, "--dry-run", *changes).stdout


@pytest.mark.parametrize(("stage", "key"), [("sft", "sft.tokens_per_pass"), ("train", HALVED[1].split("=")[0])])
def test_a_stage_that_runs_out_of_memory_names_a_setting_that_keeps_its_checkpoints(stage, key):
    assert key in str(_explained(stage, torch.OutOfMemoryError("CUDA out of memory.")))
