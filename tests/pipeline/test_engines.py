import shutil
import time

import pytest
import torch
from safetensors.torch import load_file

from tests import tiny
from tests.runs import answers_in_tags, rows, settings
from tests.servers import nli_by_containment, serve


@pytest.fixture
def train(cli, config, run):
    def with_settings(*assignments, command="train", processes=1):
        done = cli(command, config, "-o", run, "--overwrite", "--processes", processes, *settings(*assignments))
        assert done.returncode == 0, done.stderr
        return done

    return with_settings


def test_zero_2_trains_to_the_weights_of_ddp_and_zero_3_trains(train, run):
    # With bf16, DeepSpeed would hold the adapter in it, and DDP would not.
    steps = "train.max_steps=2", "train.warmup_steps=0", "train.bf16=false", "train.model_init_kwargs.dtype=float32"
    trained = {}
    for sharding in ("null", "zero2", "zero3"):
        train(f"train.deepspeed={sharding}", *steps, processes=2)
        trained[sharding] = load_file(run / "train/model/adapter_model.safetensors")
        assert rows(run / "train/metrics.jsonl")[1]["kl"] > 0
        assert (run / "train/checkpoint-2/global_step2").exists() == (sharding != "null")
    torch.testing.assert_close(trained["zero2"], trained["null"], atol=2e-4, rtol=0)
    assert {name: w.shape for name, w in trained["zero3"].items()} == {
        name: w.shape for name, w in trained["null"].items()
    }
    assert all(weight.any() for weight in trained["zero3"].values())
    assert answers_in_tags(run)


@pytest.mark.parametrize("sharding", ["null", "zero3"])
def test_pre_sft_on_two_processes_writes_one_merged_model(train, run, tiny_model, sharding):
    train("sft.learning_rate=1e-3", f"sft.deepspeed={sharding}", command="sft", processes=2)
    before, after = (load_file(f"{each}/model.safetensors") for each in (tiny_model, run / "sft/model"))
    changed = {name for name in before if not torch.equal(before[name].to(after[name].dtype), after[name])}
    assert changed == {name for name in after if "_proj" in name}


def test_all_weights_can_be_trained(train, run):
    train("train.lora=null", "train.max_steps=2")
    before, after = (load_file(run / f"{stage}/model/model.safetensors") for stage in ("sft", "train"))
    assert not torch.equal(*(each["model.embed_tokens.weight"].float() for each in (before, after)))
    assert answers_in_tags(run)


def test_both_stages_train_on_4_bit_weights(train, run):
    train(
        "sft.quantize=4bit",
        "train.quantize=4bit",
        "train.max_steps=2",
        "train.bf16=true",
        "evaluate=null",
        command="run",
    )
    assert {w.dtype for w in load_file(run / "train/model/adapter_model.safetensors").values()} == {torch.float32}
    assert all(weight.is_floating_point() for weight in load_file(run / "sft/model/model.safetensors").values())
    assert any(
        w.any() for name, w in load_file(run / "train/model/adapter_model.safetensors").items() if "lora_B" in name
    )
    assert answers_in_tags(run)


def test_a_judge_slower_than_the_groups_time_out_stops_no_process(train, run):
    delays = [9]

    def slow(request):
        time.sleep(delays.pop() if request.body and delays else 0)
        return nli_by_containment(request)

    with serve(slow) as server:
        train(f"judge={server.url}", "train.ddp_timeout=7", "train.max_steps=1", processes=2)
    assert rows(run / "train/metrics.jsonl")[0]["judge/seconds"] > 9


def test_with_anchor_g_comes_from_samples_drawn_before_rl(train, run, cli):
    train("train.anchor=true", "train.max_steps=1")
    anchors = rows(run / "anchors.jsonl")
    assert {len(row["anchor"]) for row in anchors} == {3}
    text = (run / "anchors.jsonl").read_text()
    for city in tiny.CITIES:
        text = text.replace(city, "Nowhere.")
    (run / "anchors.jsonl").write_text(text)
    shutil.rmtree(run / "train")
    train("train.anchor=true", "train.max_steps=1")
    assert rows(run / "train/metrics.jsonl")[0]["rlmf/intrinsic"] == 0


def test_a_variant_of_a_few_lines_starts_from_another_runs_pre_sft(cli, config, run, tmp_path):
    (tmp_path / "plain.yaml").write_text(f"extends: {config}\nsft: {{from_run: {run}}}\ntrain: {{advantage: grpo}}\n")
    options = "run", tmp_path / "plain.yaml", "-o", tmp_path / "variant", "--set", "evaluate=null"
    assert "held-out questions" in cli(*options, "--set", "seed=1").stderr
    done = cli(*options)
    assert (done.returncode, "drafts" in done.stderr, "GRPO: 4/4" in done.stderr) == (0, False, True)
    shutil.rmtree(run)
    assert answers_in_tags(tmp_path / "variant")
