"""A whole run of the tiny model, as fixtures."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial

import pytest

from rlmf.core.records import Question
from rlmf.models.engine import EngineSettings
from tests.servers import Reply, serve
from tests.shared import built_once


@pytest.fixture(scope="session")
def config(tmp_path_factory, tiny_model, judge_url):
    return built_once(tmp_path_factory, "config", partial(_write_config, tiny_model, judge_url)) / "tiny.yaml"


def _write_config(tiny_model, judge_url, folder):
    from tests import tiny

    (folder / "cities.csv").write_text("question,answer\n" + "".join(f"{text},Lima\n" for text in tiny.QUESTIONS))
    steps = {"max_steps": 4, "save_steps": 2, "num_generations": 4, "gradient_accumulation_steps": 4}
    values = {
        "model": tiny_model,
        "data": str(folder / "cities.csv"),
        "judge": judge_url,
        "instruction": tiny.INSTRUCTION,
        "sampling": {"max_tokens": 20},
        "readout": "expected",
        "sft": {"drafts": {"instruction": tiny.PLAIN, "samples": 4, "max_questions": 10}, "epochs": 1},
        "train": steps | {"learning_rate": 1e-3, "lora": {"r": 4}, "confidence_loss": 1, "confidence_balance": True},
        "evaluate": {"samples": 4, "max_questions": 6},
    }
    (folder / "tiny.yaml").write_text(json.dumps(values))


@pytest.fixture(scope="session")
def finished(tmp_path_factory, config):
    built_once(tmp_path_factory, "finished", lambda _: _run(config))
    return config.parent / "run"


def _run(config):
    command = [sys.executable, "-m", "rlmf", "run", config, "-o", config.parent / "run"]
    # The command must keep from the Hub by itself.
    of_the_tests = ("CI", "HF_HUB_DISABLE_TELEMETRY", "LOCAL_KERNELS")
    environment = {key: value for key, value in os.environ.items() if key not in of_the_tests}
    with serve(lambda _: Reply({}, 404)) as hub:
        environment |= {"HF_ENDPOINT": hub.url, "RLMF_CACHE": str(config.parent / "cache")}
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, env=environment)
    assert done.returncode == 0, done.stderr
    (config.parent / "hub.json").write_text(json.dumps([request.path for request in hub.requests]))
    (config.parent / "stderr.txt").write_text(done.stderr)


@pytest.fixture
def run(finished, tmp_path):
    """A finished run, moved."""
    return shutil.copytree(finished, tmp_path / "moved")


def written_at(run, pattern):
    times = {path: path.stat().st_mtime_ns for path in run.glob(pattern)}
    assert times
    return times


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def results(folder):
    return {(r["system"], r["dataset"]): r for r in json.loads((folder / "summary.json").read_text())["results"]}


def answers_in_tags(folder):
    from rlmf.models.model import Model
    from tests import tiny

    model = Model(str(folder), engine=EngineSettings(name="transformers"))
    return "<confidence>" in model.sample([Question(question=tiny.QUESTIONS[0])], 1, 0)[0][0].text


def settings(*assignments):
    return [word for each in assignments for word in ("--set", each)]
