"""The sh and python blocks of the README and the guides, followed in order as a reader would."""

import csv
import json
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from openpyxl import Workbook

from tests import tiny
from tests.runs import settings
from tests.servers import overconfident, serve
from tests.shared import REPOSITORY

PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted(REPOSITORY.glob("docs/guide-*.md")))]
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NOT_RUN = {
    "hf auth login": "It takes an account.",
    "curl -L -o umwp.jsonl": "It takes the internet.",
    "rlmf report runs/paper-llama-8b runs/paper-grpo": "Those runs take GPUs.",
}
SMALL_AUDIT = ["evaluate.samples=2", "evaluate.max_questions=24"]
SMALL_TRAINING = [
    *(f"instruction={tiny.INSTRUCTION}", f"sft.drafts.instruction={tiny.PLAIN}", "sft.drafts.examples=[]"),
    *("sampling.max_tokens=20", "sft.drafts.max_tokens=12", "sft.drafts.samples=2", "sft.drafts.max_questions=8"),
    *("sft.drafts.teacher=null", "sft.second_round=null", "sft.min_steps=2", "train.max_steps=1", "evaluate.samples=2"),
]
WITHOUT_GPUS = ["judge.urls=[]", "train.use_vllm=false", "train.only.categories=null", "sft.from_run=null"]

with (REPOSITORY / "examples/questions.csv").open() as file:
    GOLD = {row["question"]: row["answer"] for row in csv.DictReader(file)}


def worse_when_hot(request):
    """A hosted model that mostly gives the right answer, except at a temperature of 1."""
    right = 0.1 if (request.body or {}).get("temperature") == 1 else 0.9
    return overconfident(lambda asked: {GOLD.get(asked, "Yes"): right, "Atlantis": 1 - right})(request)


def lay_out_the_files(tiny_model):
    """Those of a checkout, those that the README takes the reader to have, and the tiny model under the real name."""
    shutil.copytree(REPOSITORY / "examples", "examples")
    shutil.copy("examples/logs.csv", "logs.csv")
    book = Workbook()
    for row in [("question", "gold"), *GOLD.items()]:
        book.active.append(row)
    book.save("my.xlsx")
    Path("cities.csv").write_text("question,answer\n" + "".join(f"{text},Lima\n" for text in tiny.QUESTIONS))
    config = shutil.copytree(tiny_model, Path(DEFAULT_MODEL)) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"max_position_embeddings": 8192}))


class Reader:
    def __init__(self, cli, judge_url, url):
        self.cli, self.judge_url = cli, judge_url
        self.placeholders = {"NAME": "big", "URL": f"{url}/v1"}
        self.variables = {}

    def follow(self, page):
        for language, block in re.findall(r"^```(.*)\n((?s:.*?))^```$", page, re.MULTILINE):
            assert language in ("sh", "python", "text"), block
            if language == "python":
                exec(block, self.variables)
            for line in block.replace("\\\n", "").splitlines() if language == "sh" else []:
                if not line.startswith(tuple(NOT_RUN)):
                    self.type(line)

    def type(self, line):
        match [self.placeholders.get(word, word) for word in shlex.split(line, comments=True)]:
            case ["rlmf", *words]:
                done = self.cli(*self.scaled_down(words))
                assert done.returncode == (3 if "# exits with 3" in line else 0), f"{line}\n{done.stderr}"
            case ["launch/all.sh" as script, *words] | ["sbatch", _, "launch/slurm.sh" as script, *words]:
                assert (REPOSITORY / script).is_file()
                self.type(shlex.join(["rlmf", "run", *words, "--dry-run"]))
            case ["export", *assignments]:
                for name in (each.partition("=")[0] for each in assignments):
                    assert re.search(rf"\$\{{{name}:?=", (REPOSITORY / "launch/common.sh").read_text()), line
            case ["make", target]:
                subprocess.run(["make", "--dry-run", target], cwd=REPOSITORY, check=True, capture_output=True)
            case ["source", ".venv/bin/activate"]:
                assert "-m venv .venv" in (REPOSITORY / "Makefile").read_text()
            case ["pip", "install", "-c", constraints, package]:
                project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
                assert (REPOSITORY / constraints).is_file()
                assert set(re.findall(r"\w+", package)) <= project["optional-dependencies"].keys(), line
            case _:
                raise AssertionError(f"Say here how to run this, or why it is not run: {line}")

    def scaled_down(self, words):
        judge = ["--judge", self.judge_url]
        match words:
            case ["run", config, *_] if config.startswith("paper-"):
                return [*words, "--model", DEFAULT_MODEL, "--data", "cities.csv", *settings(*WITHOUT_GPUS)]
            case ["run", "audit" | "examples/bot.yaml", *_]:
                return [*words, *judge, *settings(*SMALL_AUDIT)]
            case ["run", "--data", "examples/questions.csv", *others]:
                return ["run", "--data", "cities.csv", *others, *judge, *settings(*SMALL_TRAINING)]
            case ["run", *_]:
                raise AssertionError(f"Say here how to make this run small: {words}")
            case ["score", *_]:
                return [*words, *judge]
        return words


@pytest.fixture
def reader(cli, judge_url, tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("API_KEY", "a-key")
    lay_out_the_files(tiny_model)
    with serve(worse_when_hot) as server:
        yield Reader(cli, judge_url, server.url)


@pytest.mark.parametrize("page", PAGES)
def test_a_reader_who_follows_the_page_gets_the_files_that_it_names(page, reader):
    text = (REPOSITORY / page).read_text()
    reader.follow(text)
    named = re.findall(r"(?:runs|examples)/[\w/-]+\.\w+", text)
    assert [path for path in named if not Path(path).exists()] == []


def test_each_command_that_is_not_run_is_still_on_a_page():
    text = "".join((REPOSITORY / page).read_text() for page in PAGES)
    assert [start for start in NOT_RUN if f"\n{start}" not in text] == []


@pytest.mark.parametrize(
    ("language", "code", "error"),
    [
        ("sh", "rlmf data show examples/questions.csv --rows 3", AssertionError),
        ("sh", "rlmf data show examples/answers.csv", AssertionError),
        ("sh", "rlmf data show examples/questions.csv  # exits with 3", AssertionError),
        ("sh", "launch/all.sh paper-llama-80b", AssertionError),
        ("sh", "export JUDGE_GPU=0", AssertionError),
        ("sh", "pip install -c constraints.txt '.[sglang]'", AssertionError),
        ("sh", "make audit", subprocess.CalledProcessError),
        ("sh", "python audit.py", AssertionError),
        ("bash", "rlmf --help", AssertionError),
        ("python", "from rlmf import Scorers", ImportError),
    ],
)
def test_an_example_that_is_broken_or_would_be_skipped_fails(language, code, error, reader):
    with pytest.raises(error):
        reader.follow(f"Type this:\n\n```{language}\n{code}\n```\n")
