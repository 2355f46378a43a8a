import gc
import logging
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
from hypothesis import settings

from rlmf.judge.client import Judge
from rlmf.judge.local import serving
from rlmf.judge.settings import JudgeSettings
from rlmf.support.environment import NO_KERNELS, spare_the_collector
from tests.servers import nli_by_containment, serve
from tests.shared import built_once

pytest_plugins = ["tests.runs"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ.update(NO_KERNELS, HF_HUB_DISABLE_TELEMETRY="1")
spare_the_collector()

# With the quick files last, the workers end together. While one installs, the other builds what they share.
SLOWEST = ("test_install", "pipeline/", "test_launch", "training/", "serving/", "test_released_run", "esma/", "judge")


def pytest_configure(config):
    """The workers share a finished run, which names its judge, so their parent serves that."""
    if not hasattr(config, "workerinput"):
        stack = ExitStack()
        config.add_cleanup(stack.close)
        os.environ["RLMF_TEST_JUDGE"] = stack.enter_context(serve(nli_by_containment)).url


def pytest_collection_modifyitems(items):
    def place(item):
        return next((n for n, start in enumerate(SLOWEST) if item.nodeid.startswith(f"tests/{start}")), len(SLOWEST))

    items.sort(key=place)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RLMF_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from tests import tiny

    return str(built_once(tmp_path_factory, "tiny", tiny.build))


@pytest.fixture(scope="session")
def judge_url():
    return os.environ["RLMF_TEST_JUDGE"]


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
