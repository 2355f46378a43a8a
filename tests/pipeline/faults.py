"""A reward of zero that, in the third step, brings about the fault that the environment names."""

import multiprocessing
import os
import signal
import time
from pathlib import Path

import torch


def reward(completions, trainer_state, **columns):
    fault = os.environ.get("FAULT")
    if fault and trainer_state.global_step == 2:
        FAULTS[fault]()
    return [0.0] * len(completions)


def _kill_in_the_next_save():
    def save_half(_, path):
        Path(path).write_bytes(b"half")
        os.kill(os.getpid(), signal.SIGKILL)

    torch.save = save_half


def _fill_the_disk():
    checkpoint = Path(os.environ["RUN"], "train/checkpoint-4")
    checkpoint.mkdir()
    (checkpoint / "optimizer.pt").symlink_to("/dev/full")


def _signal_the_command(number):
    if os.environ.get("RANK", "0") == "0":
        os.kill(multiprocessing.parent_process().pid, number)
        time.sleep(1)


def _fail_in_one_process():
    if os.environ["RANK"] == "1":
        raise ZeroDivisionError("only here")


FAULTS = {
    "kill": _kill_in_the_next_save,
    "disk": _fill_the_disk,
    "term": lambda: _signal_the_command(signal.SIGTERM),
    "interrupt": lambda: _signal_the_command(signal.SIGINT),
    "one": _fail_in_one_process,
}
