"""What fitting on one GPU takes, tried on a CPU: smaller batches after a checkpoint, and weights in 4 bits."""

import shutil

import pytest
import torch
from bitsandbytes.nn import Linear4bit
from peft import get_peft_model

from rlmf import RLMFConfig
from rlmf.models.chat import Chat
from rlmf.models.loading import load_model, load_weights
from rlmf.models.profile import Profile
from rlmf.pipeline.batches import RL_ACCUMULATION, RL_BATCH, keys_that_only_cut_a_step
from rlmf.pipeline.config import load_config
from rlmf.training import weights
from rlmf.training.settings import SftSettings, TrainSettings
from rlmf.training.sft.drafts import with_tags
from rlmf.training.sft.targets import build_targets
from rlmf.training.sft.train import build_config
from rlmf.training.sft.trainer import PreSftTrainer
from tests import tiny
from tests.training.test_sft_batches import draft
from tests.training.toy import DATASET, trainer_for

BATCH, ACCUMULATION = "per_device_train_batch_size", "gradient_accumulation_steps"
TOKENS = torch.tensor([[5, 6, 7, 8]])


@pytest.mark.parametrize(
    ("section", "was", "now", "processes", "is_the_same"),
    [
        ("train", {BATCH: 4, ACCUMULATION: 8}, {BATCH: 2, ACCUMULATION: 16}, 1, True),
        ("train", {BATCH: 4, ACCUMULATION: 8}, {BATCH: 2, ACCUMULATION: 8}, 1, False),
        ("train", {}, {BATCH: 1, ACCUMULATION: RLMFConfig.per_device_train_batch_size * 32}, 2, True),
        ("train", {BATCH: 4, "steps_per_generation": 4}, {ACCUMULATION: 64, "steps_per_generation": 4}, 1, False),
        ("train", {BATCH: 4, "steps_per_generation": 4}, {ACCUMULATION: 64, "steps_per_generation": 8}, 1, True),
        ("train", {"completions_per_step": 64}, {"completions_per_step": 64, BATCH: 1}, 4, True),
        ("train", {"completions_per_step": 64}, {"completions_per_step": 64, BATCH: 1, ACCUMULATION: 16}, 4, True),
        ("train", {}, {BATCH: "few"}, 1, False),
        ("sft", {"batch_size": 8}, {"batch_size": 8, ACCUMULATION: 4}, 2, True),
        ("sft", {"batch_size": 8}, {"batch_size": 8, ACCUMULATION: 4}, 4, False),
        ("sft", {"batch_size": 8}, {"batch_size": 8, BATCH: 4, ACCUMULATION: 2}, 1, True),
        ("sft", {"batch_size": 8}, {"batch_size": 8, ACCUMULATION: 0}, 1, False),
    ],
)
def test_a_batch_is_no_change_of_settings_where_a_step_keeps_its_size(section, was, now, processes, is_the_same):
    was, now = ({f"{section}.{key}": value for key, value in each.items()} for each in (was, now))
    assert (f"{section}.{BATCH}" in keys_that_only_cut_a_step(was, now, processes)) == is_the_same


def test_the_pipeline_knows_the_trainers_default_batch():
    assert [getattr(RLMFConfig, key) for key in (BATCH, ACCUMULATION)] == [RL_BATCH, RL_ACCUMULATION]


def test_rl_goes_on_in_smaller_batches_with_the_questions_that_were_to_come(tiny_model, judge_url, tmp_path):
    def trained(folder, batch, resume):
        asked = []

        def note(question, **_):
            asked.append(question)
            return [0.0] * len(question)

        steps = {"max_steps": 6, "save_strategy": "steps", "save_steps": 4, "num_generations": 2, "alarms": "off"}
        steps |= {BATCH: batch, ACCUMULATION: 4 // batch, "max_completion_length": 2}
        trainer = trainer_for(tiny_model, judge_url, folder, note, DATASET.select(range(6)), **steps)
        trainer.train(resume)
        return asked, {len(each["prompt_ids"]) for each in trainer.in_the_loss}

    # An epoch has three steps, so the checkpoint lies within the second.
    unbroken, _ = trained(tmp_path, 4, resume=False)
    shutil.rmtree(tmp_path / "checkpoint-6", ignore_errors=True)
    assert trained(tmp_path, 2, resume=True) == (unbroken[4:], {2})
    assert unbroken[1:3] != unbroken[4:]


def test_pre_sft_goes_on_in_smaller_batches_to_the_weights_of_an_unbroken_run(tmp_path):
    chat = Chat(tiny.tokenizer())
    targets = build_targets(
        chat, [draft("Q " * n, *[n / 10] * (1 + n % 3)) for n in range(10)], Profile(), with_tags(1)
    )

    def trained(resume, **given):
        steps = {"max_steps": 7, "save_steps": 4, "batch_size": 4, "optim": "sgd", "learning_rate": 0.1, "bf16": False}
        settings = SftSettings(**steps | given)
        config = build_config(settings, 0, 1, output_dir=str(tmp_path))
        trainer = PreSftTrainer(tiny.untrained(), config, chat, targets, settings, Profile(decimals=1))
        trainer.train(resume)
        return trainer.model.state_dict()

    unbroken = trained(None)
    torch.testing.assert_close(trained(str(tmp_path / "checkpoint-4"), gradient_accumulation_steps=4), unbroken)


@pytest.mark.parametrize("recipe", ["gpu-24gb", "gpu-80gb"])
def test_a_one_gpu_recipe_trains_the_very_weights_that_answer(tiny_model, recipe):
    config, answering = load_config(recipe), load_model(tiny_model).state_dict()
    for section in (config.sft, config.train):
        trained = load_weights(tiny_model, **weights.loading_arguments(section, with_deepspeed=False))
        torch.testing.assert_close(trained.state_dict(), answering, rtol=0, atol=0)


def test_4_bit_weights_pass_the_same_gradient_after_a_rollout_as_before(tmp_path):
    # Only widths that are multiples of 64 can be repacked.
    tiny.untrained(intermediate_size=128).save_pretrained(tmp_path)
    settings = TrainSettings(quantize="4bit", lora={"r": 4, "dropout": 0})
    base = load_weights(str(tmp_path), **weights.loading_arguments(settings, with_deepspeed=False))
    model = get_peft_model(base, settings.lora.for_peft())
    for module in (each for each in model.modules() if isinstance(each, Linear4bit)):
        # As on a CPU with bf16 instructions, where a pass in eval mode would repack them for inference.
        module.support_avx512bf16_for_cpu = True
    weights.prepare_for_training(model, with_deepspeed=False)
    adapter = [weight for name, weight in model.named_parameters() if "lora_B" in name]

    def gradients():
        return torch.autograd.grad(model.train()(TOKENS, labels=TOKENS).loss, adapter)

    before = gradients()
    with torch.no_grad():
        model.eval()(TOKENS)
    assert all(each.any() for each in before)
    torch.testing.assert_close(gradients(), before, rtol=0, atol=0)


def test_a_smaller_batch_generates_fewer_rollouts_at_once_and_each_for_its_own_prompt(
    tiny_model, judge_url, tmp_path, monkeypatch
):
    monkeypatch.setattr("rlmf.training.rl.on_cpu.suits", lambda *_: False)
    monkeypatch.setattr("rlmf.training.rl.trainer._ROLLOUT_TOKENS", 20)
    prompts = [list(range(10 + n, 13 + 2 * n)) for n in range(6)]

    def generated(batch):
        given = {BATCH: batch, ACCUMULATION: 8 // batch, "max_completion_length": 2, "top_k": 1, "bf16": False}
        trainer, rows = trainer_for(tiny_model, judge_url, tmp_path, **given), set()
        trainer.model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: rows.add(len(inputs[0])))
        return trainer._generate_single_turn(prompts, None, {}, 8)[0], rows

    (whole, at_once), (in_parts, in_each) = generated(4), generated(2)
    assert (at_once, in_each, in_parts) == ({6}, {4, 2}, whole)
    assert whole != whole[::-1]


def test_trls_own_rollouts_may_not_use_cudnns_attention(tiny_model, judge_url, tmp_path, monkeypatch):
    monkeypatch.setattr("rlmf.training.rl.on_cpu.suits", lambda *_: False)
    trainer, decoding = trainer_for(tiny_model, judge_url, tmp_path, max_completion_length=3), set()

    def note(_layer, inputs):
        if inputs[0].size(1) == 1:
            decoding.add(torch.backends.cuda.cudnn_sdp_enabled())

    trainer.model.get_input_embeddings().register_forward_pre_hook(note)
    trainer.train()
    assert (decoding, torch.backends.cuda.cudnn_sdp_enabled()) == ({False}, True)
