import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from rlmf.judge.local import DEFAULT_JUDGE
from rlmf.training.checkpoints import processes_of, whole_checkpoints
from tests.runs import rows, settings
from tests.servers import unused_port
from tests.shared import REPOSITORY


def test_the_scripts_pass_shellcheck():
    if not (shutil.which("shellcheck") or os.environ.get("CI")):
        pytest.skip("shellcheck is not installed")
    subprocess.run(["shellcheck", "-x", *REPOSITORY.glob("launch/*.sh")], cwd=REPOSITORY, check=True)


def test_a_two_process_job_runs_against_the_nli_judge_saves_on_sigterm_and_leaves_nothing(config, tmp_path):
    layout = {"JUDGE_MODEL": DEFAULT_JUDGE, "JUDGE_PORT": str(unused_port()), "ROLLOUT_GPUS": "", "TRAIN_GPUS": "-1,-1"}
    options = "-o", tmp_path / "run", *settings("train.max_steps=10000", "train.save_steps=10000")
    metrics, command = tmp_path / "run/train/metrics.jsonl", [REPOSITORY / "launch/all.sh", config, *options]
    with subprocess.Popen(command, env=os.environ | layout | {"PYTHON": sys.executable}) as job:
        try:
            deadline = time.monotonic() + 600
            while not (metrics.exists() and metrics.read_text().count("\n") >= 2):
                assert job.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.2)
            started = psutil.Process(job.pid).children(recursive=True)
        finally:
            job.send_signal(signal.SIGTERM)
    assert job.returncode == 143
    psutil.wait_procs(started, timeout=10)
    assert [each for each in started if each.is_running() and each.status() != psutil.STATUS_ZOMBIE] == []
    [checkpoint] = whole_checkpoints(tmp_path / "run/train")
    assert (checkpoint.name, processes_of(checkpoint)) == (f"checkpoint-{rows(metrics)[-1]['step']}", 2)
    assert sum(row["judge/pairs_needed"] for row in rows(metrics)) > 0


@pytest.mark.parametrize(
    ("gpus", "flags", "copies"), [("0", [], False), ("0,1", [], True), ("0,1", ["--tensor-parallel-size", "2"], False)]
)
def test_a_language_judge_has_a_copy_on_each_of_its_gpus(gpus, flags, copies):
    command, layout = (
        [REPOSITORY / "launch/judge.sh", "--dry-run", *flags],
        {"JUDGE_GPUS": gpus, "PYTHON": sys.executable},
    )
    done = subprocess.run(command, env=os.environ | layout, capture_output=True, text=True, check=True, timeout=60)
    assert (done.stdout.startswith("vllm serve"), "--data-parallel-size 2" in done.stdout) == (True, copies)


def test_a_judge_that_cannot_start_ends_the_launch(config, tmp_path):
    layout = {"PYTHON": "false", "JUDGE_PORT": str(unused_port()), "ROLLOUT_GPUS": ""}
    done = subprocess.run(
        [REPOSITORY / "launch/all.sh", config], env=os.environ | layout, capture_output=True, timeout=60
    )
    assert (done.returncode, b"stopped as it started" in done.stderr) == (1, True)
