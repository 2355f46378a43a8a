"""Run folders of the release open whole, and nothing in them is redone or paid for again."""

import json
import shutil
from pathlib import Path

import pytest

from rlmf.core.records import Answer
from rlmf.support.files import read_records
from tests.runs import results, rows
from tests.servers import hosting, serve

RELEASED = Path(__file__).with_name("released")
PORT = 18417
FIGURES = ("n", "mfg", "cmfg", "cmfg_star", "accuracy", "brier", "ece", "auroc")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "home"))


@pytest.fixture
def no_weights():
    """The untrained model can be told by its folder, and any sample asked of it fails."""
    from tests import tiny

    tiny.tokenizer().save_pretrained("tiny")
    tiny.untrained().config.save_pretrained("tiny")
    shutil.copy("chat_template.jinja", "tiny")


def contents(run):
    files = (path for path in run.rglob("*.jsonl") if path.is_file())
    return {path.relative_to(run): path.read_bytes() for path in files}


def figures(folder):
    return {(*result, key): values[key] for result, values in results(folder).items() for key in FIGURES}


def drawn(path):
    return [(each.question, each.text, each.samples, each.sentences) for each in read_records(path, Answer)]


def succeeds(done):
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", ["trained", "audit"])
def test_it_is_reported_with_the_same_figures(cli, name):
    succeeds(cli("report", name, "-o", "again"))
    released, now = figures(RELEASED / name), figures(Path("again"))
    assert {key: now[key] for key in released} == pytest.approx(released)


@pytest.mark.usefixtures("no_weights")
def test_a_trained_run_is_left_whole_and_lost_answers_come_back_from_its_samples(cli, judge_url):
    succeeds(cli("run", "trained", "--judge", judge_url))
    assert contents(Path("trained")) == contents(RELEASED / "trained")

    lost = Path("trained/eval/numeric/cities.jsonl")
    lost.unlink()
    succeeds(cli("run", "trained", "--judge", judge_url))
    assert drawn(lost) == drawn(RELEASED / lost)
    was, now = (json.loads((each / "trained/run.json").read_text())["stages"] for each in (RELEASED, Path()))
    assert all(now[name]["seconds"] == was[name]["seconds"] for name in was if "numeric" not in name)


def test_an_audit_asks_only_for_the_samples_that_it_lacks(cli, judge_url):
    run, answers = Path("audit"), Path("audit/eval/big/audit.jsonl")
    with serve(hosting(lambda _: "<sentence>Oslo.</sentence><confidence>0.5</confidence>"), PORT) as server:
        succeeds(cli("run", run, "--judge", judge_url))
        assert contents(run) == contents(RELEASED / run)

        answers.unlink()
        succeeds(cli("run", run, "--judge", judge_url))
        assert (drawn(answers), server.posts) == (drawn(RELEASED / answers), [])

        # As if it had been killed before its last sample came.
        journal = run / ".samples/base.jsonl"
        journal.write_text("".join((RELEASED / journal).read_text().splitlines(keepends=True)[:-1]))
        record = json.loads((run / "run.json").read_text())
        record["stages"]["evaluate:big:test:audit"]["state"] = "started"
        (run / "run.json").write_text(json.dumps(record))
        answers.unlink()
        succeeds(cli("run", run, "--judge", judge_url))
    assert sum("Name the" in str(request.body) for request in server.posts) == 1
    assert len(rows(answers)) == len(rows(RELEASED / answers))
