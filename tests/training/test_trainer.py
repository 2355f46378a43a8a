import inspect
import json
import shutil
import subprocess
import sys
from functools import partial
from statistics import fmean

import numpy as np
import pytest
import torch
from datasets import Dataset
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import GenerationConfig
from trl import GRPOTrainer

from rlmf import RLMFConfig, RLMFTrainer, format_rewards, score_group
from rlmf.core.records import Question
from rlmf.core.tags import parse, plain_text
from rlmf.models.chat import Chat
from rlmf.models.loading import load_model
from rlmf.models.model import Model
from rlmf.models.profile import Profile
from rlmf.support.errors import UserError
from rlmf.training.rl.rollouts import Rollout, with_shuffled_judgments
from rlmf.training.rl.train import build_config
from rlmf.training.settings import TrainSettings
from tests import tiny
from tests.shared import REPOSITORY
from tests.training.toy import DATASET, SETTINGS, Watched, recorder, trainer_for

ONE_LARGE_BATCH = {"per_device_train_batch_size": 32, "gradient_accumulation_steps": 1}
OWN_PROMPT = {
    "system_prompt": "BANK",
    "passage_template": "<d>{passages}</d>",
    "examples": [{"question": "HAMLET?", "answer": "Yes."}],
}


@pytest.fixture
def make(tiny_model, judge_url, tmp_path):
    return partial(trainer_for, tiny_model, judge_url, tmp_path)


def logged(trainer, key):
    return [entry[key] for entry in trainer.state.log_history if key in entry]


def adapter(trainer):
    return torch.cat([weight.detach().flatten() for weight in trainer.model.parameters() if weight.requires_grad])


def scored_by_hand(seen, **options):
    groups = [zip(*seen[start : start + 8], strict=True) for start in range(0, len(seen), 8)]
    return [score_group(texts, g, ["Lima" in t for t in texts], judged, **options) for texts, g, judged in groups]


@pytest.mark.parametrize(
    ("method", "parameters"),
    [
        ("_send_telemetry", "self"),
        ("_calculate_rewards", "self inputs prompts completions completion_ids_list"),
        ("_generate_and_score_completions", "self inputs"),
        ("_generate_single_turn", "self prompt_ids images multimodal_fields num_generations has_tool_images"),
        ("_save_checkpoint", "self model trial"),
        ("_get_grad_norm", "self model grad_norm"),
        ("_log_metric", "self name value"),
        ("compute_loss", "self model inputs return_outputs num_items_in_batch"),
        ("_get_per_token_logps_and_entropies", "self model input_ids attention_mask logits_to_keep batch_size"),
    ],
)
def test_trl_still_has_the_private_methods_that_we_rest_on(method, parameters):
    found = list(inspect.signature(getattr(GRPOTrainer, method)).parameters)[:6]
    assert found == parameters.split(), (
        f"TRL changed GRPOTrainer.{method}. Update rlmf/training/rl/trainer.py to match."
    )


def test_the_defaults_are_the_papers_method(tmp_path):
    config = RLMFConfig(output_dir=str(tmp_path))
    assert (config.weights, config.beta, config.loss_type, config.scale_rewards) == ((3, 3, 1, 12), 0.1, "grpo", "none")
    assert (config.advantage, config.self_judgment, config.credit, config.confidence_loss) == ("mf", "sample", "all", 0)


def test_training_moves_the_weights_from_a_kl_of_zero(make):
    trainer = make(max_steps=5)
    before = adapter(trainer)
    trainer.train()
    assert logged(trainer, "kl")[0] == pytest.approx(0, abs=1e-7)
    assert logged(trainer, "kl")[-1] > 1e-6
    assert not torch.equal(adapter(trainer), before)


@pytest.mark.parametrize("options", [{}, {"credit": "confidence"}])
def test_the_reward_rises_on_a_learnable_task(make, options):
    """The model always gives one answer to these questions, and states a confidence at random."""
    sure = DATASET.filter(lambda row: "sure" in row["question"])
    trainer = make(dataset=sure, max_steps=40, learning_rate=2e-3, temperature=0.6, **ONE_LARGE_BATCH, **options)
    trainer.train()
    rewards = logged(trainer, "rewards/faithfulness/mean")
    assert fmean(rewards[-10:]) > fmean(rewards[:3]) + 0.08


def test_the_judges_cost_is_logged_each_step(make):
    trainer = make(max_samples=2)
    trainer.train()
    assert 0 < logged(trainer, "judge/pairs_sent")[0] < logged(trainer, "judge/pairs_needed")[0] <= 16 * (2 + 1)


def test_the_confidence_loss_alone_pulls_the_expected_confidence_to_g(make):
    sure = DATASET.filter(lambda row: "sure" in row["question"])
    trainer = make(dataset=sure, max_steps=20, learning_rate=2e-3, weights=(0, 0, 0, 0), confidence_loss=1)
    trainer.train()
    losses = logged(trainer, "rlmf/confidence_loss")
    assert fmean(losses[-6:]) < losses[0] / 2


def test_the_scaled_advantages_are_the_ones_in_the_loss(make):
    seen = []
    trainer = make(recorder(seen))
    trainer.train()
    scaled = np.concatenate([each.advantages for each in scored_by_hand(seen)])
    unscaled = np.concatenate([each.advantages for each in scored_by_hand(seen, advantage="grpo")])
    used = torch.cat([batch["advantages"] for batch in trainer.in_the_loss])
    assert sorted(used.tolist()) == pytest.approx(sorted(scaled), abs=1e-5)
    assert trainer.batches[0]["advantages"].tolist() == pytest.approx(scaled, abs=1e-5)
    assert list(trainer._logs["advantages"]) == pytest.approx(scaled, abs=1e-5)
    assert np.abs(scaled - unscaled).max() > 0.1


def test_with_advantage_grpo_they_are_trls_own(make, monkeypatch):
    original, trls = GRPOTrainer._generate_and_score_completions, []

    def watched(self, inputs):
        batch = original(self, inputs)
        trls.extend(batch["advantages"].tolist())
        return batch

    def length(completions, **columns):
        return [len(completion[0]["content"]) for completion in completions]

    monkeypatch.setattr(GRPOTrainer, "_generate_and_score_completions", watched)
    trainer = make(length, advantage="grpo", reward_weights=[0.5])
    trainer.train()
    assert trainer.batches[0]["advantages"].tolist() == pytest.approx(trls, abs=1e-4)
    assert max(trls) > 0.1


def test_credit_for_faithfulness_goes_to_the_confidence_tokens_alone(make):
    seen = []
    trainer = make(recorder(seen), credit="confidence", weights=(0, 0, 0, 12))
    trainer.train()
    terms = np.concatenate([each.faithfulness_term for each in scored_by_hand(seen, weights=(0, 0, 0, 12))])
    batch = trainer.batches[0]
    assert np.abs(terms).max() > 0.1
    for (text, _, _), term, tokens, credit in zip(
        seen, terms, batch["completion_ids"], batch["advantages"], strict=True
    ):
        if term and format_rewards(text).strict == 1:
            assert float(trainer.processing_class.decode(tokens[credit != 0])) == parse(text)[0].expressed
            assert credit[credit != 0].tolist() == pytest.approx([term] * 3, abs=1e-5)


def test_the_cpu_path_gives_trls_log_probabilities_and_entropies(make):
    trainer = make(temperature=0.7, max_steps=2)
    trainer.train()
    batch = trainer.batches[0]
    tokens = torch.cat([batch["prompt_ids"], batch["completion_ids"]], 1)
    mask = torch.cat([batch["prompt_mask"], batch["completion_mask"]], 1)
    arguments = trainer, trainer.model, tokens, mask, batch["completion_ids"].size(1)
    ours, trls = (
        c._get_per_token_logps_and_entropies(*arguments, compute_entropy=True) for c in (Watched, GRPOTrainer)
    )
    for part in (0, 1):
        torch.testing.assert_close(ours[part], trls[part] * batch["completion_mask"], atol=1e-4, rtol=0)


def test_one_pass_for_both_losses_gives_the_gradient_of_two(make):
    trainer = make(temperature=0.7, confidence_loss=30, confidence_balance=True)
    trainer.train()
    trainer.model.train()

    def gradient(*, on_cpu):
        trainer._on_cpu = on_cpu
        loss = trainer.compute_loss(trainer.model, trainer.in_the_loss[0])
        return torch.autograd.grad(loss, [weight for weight in trainer.model.parameters() if weight.requires_grad])

    torch.testing.assert_close(gradient(on_cpu=True), gradient(on_cpu=False), atol=1e-4, rtol=1e-3)
    assert trainer._metrics["train"]["rlmf/confidence_loss"][-1] > 0.01


def test_trls_own_generation_and_loss_train_too(make):
    trainer = make(generation_kwargs={"min_new_tokens": 1}, credit="confidence", confidence_loss=1, max_steps=2)
    trainer.train()
    assert trainer.rollout_func is None
    assert logged(trainer, "kl")[-1] > 0


@pytest.mark.parametrize("own", [{"min_p": 0.9}, {"typical_p": 0.1}, {"suppress_tokens": list(range(100, 340))}])
def test_a_models_own_sampling_settings_do_not_reach_trls_rollouts(tiny_model, judge_url, tmp_path, own):
    def first_step(model):
        seen = []
        trainer = trainer_for(model, judge_url, tmp_path, recorder(seen), generation_kwargs={"min_new_tokens": 1})
        trainer.train()
        return seen, trainer.model.generation_config

    opinionated = shutil.copytree(tiny_model, tmp_path / "opinionated")
    GenerationConfig(do_sample=True, eos_token_id=2, **own).save_pretrained(opinionated)
    seen, afterwards = first_step(str(opinionated))
    assert seen == first_step(tiny_model)[0]
    assert own.items() <= afterwards.to_dict().items()


def test_a_dataset_of_prompts_without_labels_trains_and_evaluates(make):
    prompts = Dataset.from_dict({"prompt": [[{"role": "user", "content": text}] for text in tiny.QUESTIONS[:4]]})
    trainer = make(dataset=prompts, eval_dataset=prompts, num_generations_eval=2, per_device_eval_batch_size=4)
    assert trainer.evaluate()["eval_rlmf/readable"] > 0.5
    trainer.train()
    assert logged(trainer, "rewards/correctness_calibration/mean") == [0]


def test_the_users_prompt_passages_and_history_reach_the_rollouts_and_the_self_judgment(make, monkeypatch):
    read, original = [], Chat.prompt
    monkeypatch.setattr(Chat, "prompt", lambda chat, messages: read.append(str(messages)) or original(chat, messages))
    row = {"question": "Q?", "context": ["PASSAGE"], "messages": [{"role": "system", "content": "PERSONA"}]}
    trainer = make(dataset=Dataset.from_list([row] * 2), **OWN_PROMPT)
    assert "messages" not in trainer.train_dataset.column_names, "TRL may then miss the end of a turn"
    trainer.train()
    assert len(read) == 2 * 16
    assert all(prompt.count(part) == 1 for prompt in read for part in ("BANK", "PERSONA", "HAMLET", "<d>PASSAGE</d>"))


def test_a_saved_model_carries_its_prompt_and_sampling(make, tmp_path):
    trainer = make(temperature=0.6, reward_form=lambda c, g: c, **OWN_PROMPT)
    trainer.train()
    trainer.save_model(str(tmp_path / "saved"))
    profile = Model(str(tmp_path / "saved")).profile
    assert (profile.instruction, profile.sampling.temperature) == (tiny.INSTRUCTION, 0.6)
    assert profile.model_dump(mode="json").items() >= OWN_PROMPT.items()


def test_a_system_prompt_that_every_row_brings_is_saved_with_the_model(make, tmp_path):
    chats = [[{"role": "system", "content": "PERSONA"}, {"role": "user", "content": text}] for text in ("A?", "B?")]
    trainer = make(dataset=Dataset.from_dict({"prompt": chats}))
    trainer.save_model(str(tmp_path / "saved"))
    served = Model(str(tmp_path / "saved")).profile.messages(Question(question="A?"))
    assert served == trainer.train_dataset[0]["prompt"]
    assert served[0]["content"].count("PERSONA") == 1


def test_a_runs_prompt_takes_the_place_of_the_one_that_its_first_model_was_saved_with(tmp_path):
    config = build_config(TrainSettings(), Profile(instruction="I"), 0, output_dir=str(tmp_path))
    assert config.applied_to(Profile(**OWN_PROMPT)) == Profile(instruction="I")


def test_a_group_split_over_two_processes_is_scored_whole(tiny_model, judge_url, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*launch, "--nproc-per-node=2", "-m", "tests.training.toy", tiny_model, judge_url, str(tmp_path), "1"]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    seen = first["seen"] + second["seen"]
    assert first["seen"] != second["seen"]
    assert first["advantages"] + second["advantages"] == pytest.approx(scored_by_hand(seen)[0].advantages, abs=1e-5)
    cities = [plain_text(text) for text, _, _ in seen]
    assert [g for _, g, _ in seen] == [[pytest.approx((cities.count(city) - 1) / 7)] for city in cities]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"per_device_train_batch_size": 6}, r"12 completions .* groups of 8\.\nSet .* to 4"),
        ({"scale_rewards": "group"}, "Set it to 'none'"),
        ({"credit": "tokens"}, "'all' or 'confidence'"),
        ({"weights": (3, 3, 1, float("inf"))}, "must be finite"),
        ({"passage_template": "Read this."}, "must hold {passages}"),
        ({"anchor": True}, "column 'anchor'"),
        ({"reward_weights": [1, 2]}, "0 reward_funcs"),
        ({"dataset": Dataset.from_dict({"text": ["a"]})}, "'question' or 'prompt'"),
        ({"dataset": Dataset.from_dict({"question": []})}, "empty"),
    ],
)
def test_a_mistake_is_refused_before_training(make, changes, message):
    with pytest.raises(UserError, match=message):
        make(**changes)


def test_the_shuffled_control_gives_each_group_its_own_self_judgments_in_another_order():
    rollouts = [Rollout(str(number), [], None, number / 16) for number in range(16)]
    shuffled = with_shuffled_judgments(rollouts, 8, [0, 1])
    values = [round(each.self_judgment * 16) for each in shuffled]
    assert [each.text for each in shuffled] == [each.text for each in rollouts]
    assert sorted(values[:8]) + sorted(values[8:]) == list(range(16)) != values


def test_a_loaded_adapter_that_is_frozen_is_refused(tiny_model, judge_url, tmp_path):
    get_peft_model(load_model(tiny_model), LoraConfig(r=2)).save_pretrained(tmp_path)
    config = RLMFConfig(output_dir=str(tmp_path), judge=judge_url, **SETTINGS | {"beta": 0})
    with pytest.raises(UserError, match="is_trainable=True"):
        RLMFTrainer(PeftModel.from_pretrained(load_model(tiny_model), tmp_path), None, config, DATASET)
