"""The examples of docs/extending.md, on the tiny model."""

import math
import re
import shlex
import sys
from pathlib import Path

import pytest

from rlmf.analysis.calibrating import calibrate
from rlmf.core.records import Answer, Sentence
from rlmf.models.profile import Sampling
from rlmf.pipeline.command_line import config_for
from rlmf.readouts.calibration import Calibration
from rlmf.scorer import Scorer
from rlmf.support.errors import UserError
from tests import tiny
from tests.runs import results, rows, settings, written_at
from tests.serving.test_serve import ask as ask_for
from tests.serving.test_serve import client_of

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text()
RUN, OWN = Path("runs/mine"), "ideas:weakest"


def blocks(language):
    return "\n\n".join(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL))


@pytest.fixture
def forget(config, tmp_path, monkeypatch):
    """Writes the page's files. What it gives makes this process as new to them as the next command's would be."""
    monkeypatch.chdir(tmp_path)
    Path("mine.yaml").write_text(blocks("yaml").replace("extends: demo", f"extends: {config}"))
    Path("ideas.py").write_text(blocks("python"))
    path = [each for each in sys.path if each]

    def forget():
        monkeypatch.setattr(sys, "path", list(path))
        sys.modules.pop("ideas", None)

    forget()
    yield forget
    sys.modules.pop("ideas", None)


def succeeds(done):
    assert done.returncode == 0, done.stderr
    return done


def test_the_page_runs_and_only_a_command_that_needs_the_code_imports_it(cli, forget):
    dry_run, run, ask = (shlex.split(line, comments=True)[1:] for line in blocks("bash").splitlines())
    run += settings("train.max_steps=1", "rewrite={}")
    succeeds(cli(*dry_run))
    succeeds(cli(*run))
    answers = [row for row in rows(RUN / "eval/rlmf/cities.jsonl") if row["sentences"]]
    for row in answers:
        assert row["sentences"][0]["expressed"] == pytest.approx(math.exp(min(row["word_logprobs"][0])))
    for row in (answers[0], rows(RUN / "sft/drafts.jsonl")[0]):
        assert row["judge_variant"].startswith("ideas:strict ")
    assert any("brevity" in key for key in rows(RUN / "train/metrics.jsonl")[0])
    assert {results(RUN)[system, "cities"]["readout"] for system in ("base", "sft", "rlmf")} == {OWN}

    forget()
    succeeds(cli("report", RUN, "-o", "report"))
    assert "holds no code" in succeeds(cli("export", RUN, "--system", "sft", "-o", "export")).stderr
    assert f'readout="{OWN}"' in Path("export/README.md").read_text()
    for folder in (RUN, "export"):
        with pytest.raises(UserError, match=f"pass --readout {OWN}"):
            Scorer(folder)
    assert config_for("run", "audit", {"model": "export"}, []).readout == "best"
    Scorer(RUN, system="rlmf", readout="sampled").ask(tiny.QUESTIONS[0])
    assert ("ideas" in sys.modules, str(Path.cwd()) in sys.path) == (False, False)

    assert f"Imported {OWN} from {Path.cwd() / 'ideas.py'}" in succeeds(cli(*ask)).stderr
    reply = Scorer(RUN, system="rlmf", readout=OWN).score(answers[0]["question"], answers[0]["text"])
    assert (reply.readout, reply.confidence) == (OWN, pytest.approx(answers[0]["readouts"][OWN][0], abs=1e-3))

    forget()
    samples = written_at(RUN, ".samples/*")
    Path("ideas.py").write_text(blocks("python").replace("math.exp(min(logs))", "0.25"))
    with Path("ideas.py").open("a") as file:
        file.write("\ndef half(sentences, **rest):\n    return [0.5] * len(sentences)")
    succeeds(cli(*run, *settings("evaluate.self_judgment=true", "evaluate.readouts=ideas:half")))
    assert {system for (system, _), each in results(RUN).items() if each["self_judgment_n"]} == {"sft", "rlmf"}
    assert {c for row in rows(RUN / "eval/base/cities.jsonl") for c in row["readouts"].get(OWN, [])} == {0.25}
    assert written_at(RUN, ".samples/*") == samples

    forget()
    assert results(RUN)["rlmf", "cities"]["readouts"].keys() >= {OWN, "ideas:half"}
    with client_of(Scorer(RUN, system="rlmf", readout="ideas:half")) as client:
        *_, last = ask_for(client, tiny.QUESTIONS[0], seed=0, stream=True)
    assert (last.rlmf["readout"], last.rlmf["confidence"]) == ("ideas:half", 0.5)


def test_best_may_choose_an_own_read_out():
    def answer(number):
        g = number % 11 / 10
        readouts = {"tokens": [0.5], OWN: [g]}
        return Answer(question=f"Q{number}?", sentences=[Sentence("Lima.", 0.5, g)], readouts=readouts)

    unfitted = Calibration(readout="best", engine="transformers", sampling=Sampling())
    done = calibrate(unfitted, list(map(answer, range(40))), [answer(42)])
    assert (done.calibration.readout, done.test[0].sentences[0].expressed) == (OWN, 0.9)


@pytest.mark.parametrize(("name", "key"), [("weakest", "The read-out"), ("strict", "judge.rule")])
def test_the_dry_run_shows_a_wrong_signature(cli, forget, name, key):
    Path("ideas.py").write_text(re.sub(rf"(def {name}\(\w+), \*\*rest", r"\1", blocks("python")))
    done = cli("run", "mine.yaml", "--dry-run", *settings("train=null"))
    assert (done.returncode, f"{key}: ideas:{name} failed (TypeError" in done.stderr) == (2, True)


def test_rlmf_score_takes_the_rule(cli, forget, judge_url):
    Path("ideas.py").write_text("def third(sentences, **rest):\n    return [1 / 3] * len(sentences)")
    Path("a.jsonl").write_text('{"question": "Q?", "text": "Lima.", "samples": ["Lima."]}')
    sys.path.append(str(Path.cwd()))
    own = settings("judge.rule=ideas:third")
    succeeds(cli("score", "a.jsonl", "-o", "b.jsonl", "--judge", judge_url, *own))
    assert rows(Path("b.jsonl"))[0]["sentences"][0]["intrinsic"] == pytest.approx(1 / 3)
