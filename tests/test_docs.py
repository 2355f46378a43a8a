"""What the manual tells a reader to type must exist."""

import dataclasses
import importlib.util
import re
import shlex
import typing
from pathlib import Path

import pytest
from pydantic import BaseModel
from typer.main import get_command

from judge_server import __main__ as judge_server
from rlmf import RLMFConfig
from rlmf.cli.main import app
from rlmf.pipeline.config import Config
from rlmf.probes import settings as probes
from rlmf.runs import RENAMED_KEYS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("demos/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def code_in(page):
    """Each line of a block, and each span between backticks."""
    parts = page.read_text().replace("\\\n", "").split("```")
    blocks = [line for block in parts[1::2] for line in block.splitlines()]
    prose = "".join(parts[0::2])
    return blocks + re.findall(r"^ {4}(\S.*)", prose, re.MULTILINE) + re.findall(r"`([^`]+)`", prose)


def unknown_in_command(line):
    command, words = get_command(app), shlex.split(line, comments=True)
    while words and hasattr(command, "commands") and not words[0].startswith("-") and not words[0].isupper():
        if (name := words.pop(0)) not in command.commands:
            return [name]
        command = command.commands[name]
    flags = {"--help"} | {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
    if line.startswith("judge serve"):
        flags |= set(re.findall("--[a-z-]+", judge_server._parser().format_help()))
    return [word for word in words if re.match("--?[a-z]", word) and word.partition("=")[0] not in flags]


def keys_of(model, prefix=""):
    for name, field in model.model_fields.items():
        yield prefix + name
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from keys_of(kind, f"{prefix}{name}.")


KEYS = {*keys_of(Config), *RENAMED_KEYS, *(f"train.{field.name}" for field in dataclasses.fields(RLMFConfig))}
for each in (probes.KnowsSettings, probes.ChoicesSettings, probes.PTrueSettings, probes.PIkSettings):
    KEYS |= set(keys_of(each, "probe."))
SECTIONS = "|".join(sorted({key.partition(".")[0] for key in KEYS if "." in key}))


def unknown_keys(code):
    named = re.findall(rf"(?:^|--set[ =])((?:{SECTIONS})(?:\.[a-z_]+)+)(?=$|[=:])", code)
    return [
        key for key in named if key not in KEYS and not key.endswith((".sh", ".py", ".json", ".jsonl", ".csv", ".md"))
    ]


def test_the_checks_notice_what_does_not_exist():
    assert unknown_in_command("judge serve --model M") == []
    assert unknown_in_command("judge start") == ["start"]
    assert unknown_in_command("run demo --epochs 2") == ["--epochs"]
    assert unknown_keys("rlmf run --set sft.batch_size=2 --set sft.drafts.count=3") == ["sft.drafts.count"]


@each_page
def test_commands_and_their_flags_exist(page):
    lines = [found[1] for code in code_in(page) if (found := re.search(r"(?:^|\| |-m )rlmf ([a-z-][^|>]*)", code))]
    assert {line: unknown for line in lines if (unknown := unknown_in_command(line))} == {}


@each_page
def test_config_keys_exist(page):
    assert [key for code in code_in(page) for key in unknown_keys(code)] == []


@each_page
def test_scripts_exist(page):
    code = "\n".join(code_in(page))
    modules = set(re.findall(r"-m (benchmarks[\w.]+)", code))
    if "benchmarks.NAME" in modules:
        tables = "".join(re.findall(r"^\| NAME .*\n((?:\|.*\n)+)", page.read_text(), re.MULTILINE))
        modules.remove("benchmarks.NAME")
        modules |= {f"benchmarks.{name}" for name in re.findall(r"^\| `(\w+)", tables, re.MULTILINE)}
    assert [name for name in modules if not importlib.util.find_spec(name)] == []
    files = re.findall(r"(?<![\w/.-])(?:launch|scripts|demos|tests|rlmf)/[\w/-]+\.(?:sh|py)", code)
    assert [file for file in files if not (ROOT / file).exists()] == []


@each_page
def test_links_lead_somewhere(page):
    def leads_somewhere(link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not (anchor and target.exists()):
            return target.exists()
        headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
        return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    links = re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(link)] == []
