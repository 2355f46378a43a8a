import multiprocessing
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from rlmf.training.checkpoints import whole_checkpoints
from tests.runs import rows, settings

FAULTY = settings("train.reward_funcs=[tests.pipeline.faults:reward]", "train.save_total_limit=1")
HAS_A_FULL_DISK = pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")


@pytest.fixture
def train(cli, config, run, monkeypatch):
    def with_fault(fault, *options):
        monkeypatch.setenv("FAULT", fault)
        monkeypatch.setenv("RUN", str(run))
        return cli("train", config, "-o", run, "--overwrite", *FAULTY, *options)

    return with_fault


@pytest.mark.parametrize(
    ("fault", "message", "saved"),
    [
        ("kill", "was killed", 2),
        pytest.param("disk", "The disk is full", 2, marks=HAS_A_FULL_DISK),
        ("term", "stopped as asked", 3),
        ("interrupt", "stopped as asked", 3),
    ],
)
def test_the_same_command_goes_on_to_the_weights_of_an_unbroken_run(train, run, finished, fault, message, saved):
    stopped = train(fault)
    assert (stopped.returncode, message in stopped.stderr, "Traceback" in stopped.stderr) == (1, True, False)
    assert [path.name for path in whole_checkpoints(run / "train")] == [f"checkpoint-{saved}"]
    resumed = train("")
    assert (resumed.returncode, f"resumed at step {saved}" in resumed.stderr) == (0, True)
    torch.testing.assert_close(*(load_file(each / "train/model/adapter_model.safetensors") for each in (run, finished)))
    assert [row["step"] for row in rows(run / "train/metrics.jsonl")] == [1, 2, 3, 4]


def test_if_one_process_fails_all_stop_and_a_resume_needs_as_many(train):
    earlier = set(multiprocessing.active_children())
    stopped = train("one", "--processes", 2)
    assert (stopped.returncode, "only here" in stopped.stderr) == (1, True)
    assert set(multiprocessing.active_children()) <= earlier
    assert stopped.stderr.count("Traceback") == 1
    assert "trained by 2 processes" in train("").stderr


def test_several_processes_save_together_when_they_are_stopped(train, run):
    stopped = train("term", "--processes", 2)
    assert (stopped.returncode, "stopped as asked" in stopped.stderr, "Traceback" in stopped.stderr) == (1, True, False)
    assert [path.name for path in whole_checkpoints(run / "train")] == ["checkpoint-3"]


def test_wandb_logs_offline_and_a_resumed_run_keeps_its_id(train, run, monkeypatch):
    for name, value in {"WANDB_MODE": "offline", "WANDB_CACHE_DIR": run / "w", "WANDB_CONFIG_DIR": run / "w"}.items():
        monkeypatch.setenv(name, str(value))
    codes = [train(fault, "--set", "train.report_to=wandb").returncode for fault in ("term", "")]
    logs = list(run.glob("train/wandb/offline-run-*/*.wandb"))
    assert (codes, len(logs), len({log.name for log in logs})) == ([1, 0], 2, 1)
    assert all(b"rlmf/intrinsic" in log.read_bytes() for log in logs)
