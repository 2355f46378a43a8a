import logging
import os
import subprocess
import sys

import pytest
from hypothesis import settings

from rlmf.judge.client import Judge
from rlmf.judge.local import serving
from rlmf.judge.settings import JudgeSettings
from tests.servers import nli_by_containment, serve

pytest_plugins = ["tests.runs"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RLMF_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from tests import tiny

    folder = tmp_path_factory.mktemp("tiny")
    tiny.build(folder)
    return str(folder)


@pytest.fixture(scope="session")
def judge_url():
    with serve(nli_by_containment) as server:
        yield server.url


@pytest.fixture
def judge(judge_url):
    return Judge(JudgeSettings(urls=[judge_url]))


@pytest.fixture(scope="session")
def real_judge_url():
    with serving(JudgeSettings()) as endpoint:
        yield endpoint.urls[0]


@pytest.fixture
def cli(capfd, monkeypatch):
    """Run the command in this process, which has already paid for the imports."""
    from rlmf.cli.main import main

    def run(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["rlmf", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return subprocess.CompletedProcess(arguments, stopped.value.code, *capfd.readouterr())

    yield run
    # The command pointed the log at this test's stderr.
    logger = logging.getLogger("rlmf")
    logger.handlers, logger.propagate = [], True
