"""The paper's configs, held to what its code does."""

import inspect

import pytest

from rlmf.pipeline.config import load_config
from rlmf.pipeline.config_files import bundled_configs
from rlmf.pipeline.steps import Steps, spread_over
from rlmf.runs import by_key_path
from rlmf.training.config import RLMFConfig
from rlmf.training.sft.train import rehearse

PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
SIX = ["director", "screenwriter", "producer", "author", "place of birth", "occupation"]
SOURCES = "popqa_six simpleqa selfaware sciq math umwp:umwp.jsonl mmlu halueval_detect arc_challenge superglue"
LLAMA = {
    "model": "meta-llama/Llama-3.1-8B-Instruct",
    "readout": "sampled",
    "data": {"source": SOURCES.split(), "validation": 0.1, "test": 0.2},
    "judge": {"model": "Qwen/Qwen3-32B-FP8", "grading": "judge", "hides_question": True},
    "sampling": {"temperature": 1, "top_p": 1, "max_tokens": 256},
    "select": {"strategy": "high+low", "candidates": 10000, "samples": 20, "score": "mean"},
    "sft": {
        "drafts": {"max_questions": 2000, "samples": 20, "answers_each": 1, "max_tokens": 1024},
        "lora": {"r": 32, "alpha": 64, "target_modules": "all-linear"},
        **{"quantize": "4bit", "optim": "adamw_bnb_8bit", "lr_scheduler_type": "cosine", "warmup_steps": 0.1},
        **{"num_train_epochs": 5, "batch_size": 8, "learning_rate": 3e-5, "weight_decay": 0.01},
        **{"validation_share": 0.05, "decimals": 2, "confidence_weight": 1},
    },
    "train": {
        "only": {"categories": SIX, "min_answer_length": 3},
        "lora": {"r": 64, "alpha": 64, "dropout": 0.05, "target_modules": PROJECTIONS},
        **{"max_questions": 2000, "max_steps": 1500, "save_steps": 100, "max_completion_length": 512},
        **{"num_generations": 32, "completions_per_step": 64, "per_device_train_batch_size": 2},
        **{"gradient_accumulation_steps": 8, "min_p": 0.1, "top_k": 512, "counts_itself": True},
        **{"beta": 0.1, "weights": (3, 3, 1, 12), "advantage": "mf", "reward_form": "quadratic", "k": 1},
        **{"threshold": 0.1, "loss_type": "grpo", "scale_rewards": "none", "self_judgment": "sample", "credit": "all"},
        **{"learning_rate": 5e-6, "lr_scheduler_type": "cosine", "warmup_steps": 0.1, "max_grad_norm": 0.1},
        **{"optim": "adamw_bnb_8bit", "use_vllm": True, "vllm_mode": "server"},
        **{"vllm_importance_sampling_mode": "token_truncate", "vllm_importance_sampling_clip_max": 2},
    },
    "evaluate": {"split": "test", "max_questions": 1000, "samples": 20, "checkpoints": True, "rater": "judge"},
    "rewrite": {"mode": "all", "hedges_per_bin": 20},
}
QWEN = {"sampling.temperature": 0.7, "sampling.top_p": 0.8, "sampling.top_k": 20, "train.top_k": 20, "train.min_p": 0}
VARIANTS = {
    "paper-llama-8b": {},
    "paper-grpo": {"train.advantage": "grpo", "sft.from_run": "runs/paper-llama-8b"},
    "paper-qwen3-8b": QWEN | {"model": "Qwen/Qwen3-8B"},
    "paper-qwen3-4b": QWEN | {"model": "Qwen/Qwen3-4B-Instruct-2507"},
    "paper-qwen3-1.7b": QWEN | {"model": "Qwen/Qwen3-1.7B"},
}
# Where and how visibly it runs, our wording of its prompts, and what is measured beside its systems.
NO_PART_OF_THE_METHOD = (
    *("out", "processes", "engine.", "judge.urls", "judge.concurrency", "judge.timeout", "judge.outage_seconds"),
    *("judge.cache_megabytes", "train.vllm_server_base_url", "train.logging_steps", "train.alarm"),
    *("instruction", "select.instruction", "sft.drafts.instruction", "sft.drafts.lengths"),
    *("evaluate.baselines", "evaluate.validation_questions", "evaluate.whole_files"),
    *("rewrite.retries", "rewrite.tolerance"),
)


def switched_on(config):
    """Every setting of ours that is not off, also those that are left to the trainer's defaults."""
    defaults = {name: getattr(RLMFConfig, name, None) for name in inspect.get_annotations(RLMFConfig)}
    values = config.model_dump(mode="json")
    values["train"] = defaults | spread_over(config.processes, config.train).model_dump(mode="json")
    found = by_key_path(values)
    return {key: value for key, value in found.items() if value and not key.startswith(NO_PART_OF_THE_METHOD)}


@pytest.mark.parametrize("name", [name for name in bundled_configs() if name.startswith("paper")])
def test_the_papers_settings_are_on_and_no_other_is(name):
    """So an addition of ours fails this if it is on by default, or in one of these configs."""
    config = load_config(name)
    assert switched_on(config) == {key: value for key, value in (by_key_path(LLAMA) | VARIANTS[name]).items() if value}
    rehearse(config.sft, config.processes)


@pytest.mark.parametrize("key", ["train.anchor", "sft.confidence_balance", "sft.min_steps", "train.max_samples"])
def test_an_addition_that_is_on_is_noticed(key):
    paper, changed = load_config("paper-llama-8b"), load_config("paper-llama-8b", {key: 1})
    assert switched_on(changed).keys() - switched_on(paper).keys() == {key}


def steps_of(name, processes, *assignments, flags={}):  # noqa: B006
    config = load_config(name, flags, assignments)
    steps = Steps.rehearse(config, spread_over(processes, config.train), processes, 2000)
    steps.warn_of_another_size(config)
    return steps


@pytest.mark.parametrize(
    ("processes", "arithmetic"), [(1, "1 × 2 × 32"), (4, "4 × 2 × 8"), (8, "8 × 2 × 4"), (64, "64 × 1 × 1")]
)
def test_another_number_of_processes_keeps_the_completions_a_step(processes, arithmetic, caplog):
    steps = steps_of("paper-llama-8b", processes)
    assert f"{arithmetic} completions at a time make 2 groups of 32" in str(steps)
    assert (steps.generations, steps.pairs, steps.checkpoints) == (2 * 1500 * 64, 1500 * 64 * 32, 15)
    assert "A step has" not in caplog.text


@pytest.mark.parametrize(
    ("processes", "changes", "warning"),
    [
        (6, [], "96 completions, though train.completions_per_step is 64: 6 processes cannot"),
        (4, ["train.gradient_accumulation_steps=4"], "32 completions, though train.completions_per_step is 64: train."),
    ],
)
def test_it_warns_where_it_cannot_keep_them(processes, changes, warning, caplog):
    steps_of("paper-llama-8b", processes, *changes)
    assert warning in caplog.text


@pytest.mark.parametrize("flags", [{}, {"processes": 2}], ids=["by a launcher", "by the flag"])
def test_a_config_with_a_fixed_accumulation_warns_and_its_advice_keeps_the_step(flags, caplog):
    alone, doubled = steps_of("demo", 1), steps_of("demo", 2, flags=flags)
    [warning] = [each for each in caplog.messages if each.startswith("A step has")]
    advice = [each.strip(" .") for each in warning.split("--set")[1:]]
    caplog.clear()
    assert (doubled.groups, steps_of("demo", 2, *advice, flags=flags).groups) == (2 * alone.groups, alone.groups)
    assert "A step has" not in caplog.text
