"""A team's own adapter, trained on its chat logs, and trained again."""

import json
import re
import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file

from rlmf import Scorer
from rlmf.analysis.variants import SystemFolder, variants_of
from rlmf.core.records import Answer, Question, Sentence
from rlmf.core.tags import tag
from rlmf.evaluation.trained_on import hashes_of, trained_on
from rlmf.models.loading import load_weights
from rlmf.pipeline.command_line import config_for
from rlmf.pipeline.runner import execute, prepare
from rlmf.runs import RunFolder
from rlmf.training.sft.drafts import _without_tags, marked_target, with_tags
from tests import tiny
from tests.runs import rows, settings, written_at

SMALL = (
    "train.reward_funcs=[tests.pipeline.faults:reward]",
    *("train.max_steps=2", "train.save_steps=1", "train.alarms=off", "sft.drafts.max_questions=6"),
    *("evaluate.max_questions=3", "evaluate.samples=2", "evaluate.validation_questions=1"),
)


def write_chats(path, numbers):
    def chat(number):
        texts = [tiny.QUESTIONS[number], "Lima.", tiny.QUESTIONS[number - 1], "Lima."]
        return [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, texts, strict=True)]

    path.write_text("\n".join(json.dumps({"messages": chat(number)}) for number in numbers))
    return path


def steps_in(done):
    return list(map(int, re.findall(r"Step (\d+): reward", done.stderr)))


def questions_in(run, *splits):
    return [Question(**row) for split in splits for row in rows(run / f"data/{split}.jsonl")]


@pytest.fixture(scope="module")
def adapter(tiny_model, tmp_path_factory):
    """Its template shows only the last turn of a chat, since the tiny model knows no longer ones."""
    folder = tmp_path_factory.mktemp("team") / "adapter"
    torch.manual_seed(0)
    model = get_peft_model(load_weights(tiny_model), LoraConfig(r=2, target_modules=["v_proj"]))
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(0, 0.02)
    model.save_pretrained(folder)
    tiny.tokenizer(tiny.TEMPLATE.replace("in messages", "in messages[:-1][:1] + messages[-1:]")).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def first_run(config, adapter):
    flags = {"model": str(adapter), "out": str(adapter.parent / "run")}
    flags["data.source"] = [str(write_chats(adapter.parent / "chats.jsonl", range(20)))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RLMF_CACHE", str(adapter.parent / "cache"))
        execute(prepare(config_for("run", str(config), flags, SMALL)))
    return adapter.parent / "run"


@pytest.fixture
def trained(first_run, tmp_path):
    return shutil.copytree(first_run, tmp_path / "run")


def test_training_starts_from_the_adapter_and_keeps_its_template(first_run, adapter, tiny_model):
    start, base = (load_file(f"{each}/model.safetensors") for each in (first_run / "start/model", tiny_model))
    moved = {name for name in base if not torch.equal(start[name], base[name].to(start[name].dtype))}
    assert moved == {name for name in base if "v_proj" in name}
    for stage in ("sft", "train"):
        template = (first_run / stage / "model/chat_template.jinja").read_text()
        assert template == (adapter / "chat_template.jinja").read_text()
    assert {len(row["messages"] or []) for row in rows(first_run / "sft/drafts.jsonl")} == {0, 2}


def test_more_steps_run_only_the_new_ones_and_an_interruption_loses_nothing(cli, trained, monkeypatch):
    kept = written_at(trained, "s*/model/*") | written_at(trained, "train/checkpoint-2/*")
    shipped = written_at(trained, "train/model/*") | written_at(trained, "eval/rlmf/*.*") | written_at(trained, "summ*")
    logged, before = rows(trained / "train/metrics.jsonl"), load_file(trained / "train/model/adapter_model.safetensors")
    monkeypatch.setenv("FAULT", "term")
    stopped = cli("run", trained, "--set", "train.max_steps=4")
    assert (stopped.returncode, steps_in(stopped)) == (1, [3]), stopped.stderr
    assert {path: path.stat().st_mtime_ns for path in shipped} == shipped
    assert Scorer(trained, system="rlmf").ask(tiny.QUESTIONS[0]).sentences

    monkeypatch.delenv("FAULT")
    done = cli("run", trained)
    assert done.returncode == 0, done.stderr
    assert steps_in(done) == [4]
    assert {path: path.stat().st_mtime_ns for path in kept} == kept
    now = rows(trained / "train/metrics.jsonl")
    assert (now[:2], [row["step"] for row in now]) == (logged, [1, 2, 3, 4])
    assert [row["learning_rate"] for row in now[2:]] == pytest.approx([1e-3, 5e-4])
    after = load_file(trained / "train/model/adapter_model.safetensors")
    assert not any(torch.equal(before[name], after[name]) for name in before)
    assert {row["checkpoint"] for row in rows(trained / "eval/rlmf/chats.jsonl")} == {4}
    assert "# Stages to run: none" in cli("run", trained, "--dry-run").stdout

    unbroken = RunFolder(trained).recorded_stages()
    for entry in unbroken.values():
        entry.fingerprint.pop("train.went_on_after", None)
    runs = {trained: RunFolder(trained).recorded_stages(), trained.with_name("unbroken"): unbroken}
    trained.with_name("unbroken").symlink_to(trained)
    names, _ = variants_of("rlmf", [SystemFolder(RunFolder(path), "rlmf", stages) for path, stages in runs.items()])
    assert list(names.values()) == ["rlmf (train.went_on_after=2)", "rlmf (train.went_on_after=unset)"]


def test_more_data_keeps_the_training_and_holds_out_nothing_that_was_trained_on(cli, trained, first_run, tmp_path):
    kept, seen = written_at(trained, "sft/**/*.*"), trained_on(str(trained / "train/model"))
    more = write_chats(tmp_path / "more.jsonl", range(20, 40))
    refused = cli("run", trained, "--data", more)
    assert (refused.returncode, "still holds all its earlier rows" in refused.stderr) == (2, True)
    both = "--data", first_run.parent / "chats.jsonl", "--data", more
    assert "RL: 9 steps" in cli("run", trained, *both, "--set", "train.max_steps=9", "--dry-run").stdout

    # Half of RL's questions are new, which adds half of its two steps.
    done = cli("train", trained, *both)
    assert done.returncode == 0, done.stderr
    assert steps_in(done) == [3]
    assert written_at(trained, "sft/**/*.*") == kept
    held_out = questions_in(trained, "validation", "test")
    assert hashes_of(held_out) > hashes_of(questions_in(first_run, "validation", "test"))
    assert trained_on(str(trained / "train/model")) > seen
    assert not hashes_of(held_out) & trained_on(str(trained / "train/model"))
    pending = cli("run", trained, "--dry-run").stdout.partition("# Stages to run: ")[2]
    assert pending.startswith("evaluate:base:test, evaluate:sft:test, evaluate:rlmf:test")


def test_a_run_goes_on_only_from_the_checkpoint_of_its_model(cli, trained):
    arguments = "run", trained, "--set", "train.max_steps=3", "--dry-run"
    assert "It goes on after step 2." in cli(*arguments).stdout
    assert "goes on after" not in cli(*arguments, "--overwrite").stdout
    assert "train.beta: was" in cli(*arguments, "--set", "train.beta=0.2").stderr
    (trained / "train/checkpoint-2/optimizer.pt").unlink()
    assert "optimizer.pt is missing" in cli(*arguments).stderr
    shutil.rmtree(trained / "train/checkpoint-2")
    assert "from its last checkpoint" in cli(*arguments).stderr


def test_no_advice_and_no_lost_file_costs_the_training_of_a_run_that_goes_on(cli, trained):
    refused = cli("run", trained, *settings("train.max_steps=3", "evaluate.samples=3"), "--dry-run")
    assert "--overwrite would start its training over" in refused.stderr

    stored = RunFolder(trained).config
    stored.write_text(stored.read_text().replace("max_steps: 2", "max_steps: 3"))
    (trained / "run.json").unlink()
    assert "It goes on after step 2." in cli("train", trained, "--dry-run").stdout
    shutil.rmtree(trained / "train/checkpoint-2")
    assert "checkpoint-2: it is gone" in cli("train", trained, "--dry-run").stderr


def test_an_export_is_trained_further_on_whole_sentences_and_tested_on_unseen_ones(cli, config, first_run, tmp_path):
    assert cli("export", first_run, "--system", "rlmf", "-o", tmp_path / "export").returncode == 0
    data = write_chats(tmp_path / "chats.jsonl", range(30))
    options = *settings(*SMALL, "seed=1", "sft.drafts.max_tokens=4"), "--data", data, "-o", tmp_path / "again"
    done = cli("sft", config, "--model", tmp_path / "export", *options)
    assert done.returncode == 0, done.stderr
    drafts = rows(tmp_path / "again/sft/drafts.jsonl")
    assert {each["text"] for draft in drafts for each in [draft, *draft["sentences"]]} <= set(tiny.CITIES)
    held_out = hashes_of(questions_in(tmp_path / "again", "validation", "test"))
    assert held_out
    assert not held_out & hashes_of(questions_in(first_run, "train"))


def test_a_broken_tag_in_a_draft_is_no_target():
    sentences = [Sentence(text, intrinsic=1.0) for text in ("Lima.", "Oslo. </sent")]
    draft = Answer(text=tag("Lima.", "0.3") + "<sentence>Oslo. </sent", sentences=sentences, truncated=False)
    assert marked_target(_without_tags(draft), with_tags(1)) == (tag("Lima.", "1.0"), [1.0])


def test_a_run_that_asked_only_last_turns_keeps_its_questions(cli, config, tmp_path):
    options = "--data", write_chats(tmp_path / "chats.jsonl", range(20)), "-o", tmp_path / "run"
    select = "select", config, *options, "--set", "select.strategy=random"
    assert cli(*select, "--set", "data.turns=last").returncode == 0
    stored = RunFolder(tmp_path / "run").config
    stored.write_text(stored.read_text().replace("  turns: last\n", "").replace("format: 4", "format: 2"))
    for _ in range(2):
        assert cli(*select).stderr.count("already done") == 2
