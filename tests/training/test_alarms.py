import numpy as np
import pytest
from peft import LoraConfig

from rlmf import RLMFConfig, RLMFTrainer
from rlmf.core.tags import tag
from rlmf.support.errors import RLMFError
from rlmf.training.rl.alarms import alarms, why_nothing_is_learned
from tests.runs import rows
from tests.training.toy import DATASET, SETTINGS

HEALTHY = [tag("Lima.", "0.7"), tag("Lima.", "0.6"), tag("Lima.", "0.8"), tag("Oslo.", "0.1")]
BROKEN = {
    "constant": [tag(city, "0.5") for city in ("Lima.", "Lima.", "Lima.", "Oslo.")],
    "diversity": [tag("Lima.", f"0.{digit}") for digit in "6789"],
    "guessing": [tag(f"Town{digit}.", f"0.{digit}") for digit in "0123"],
    "refusals": [*HEALTHY[:3], tag("I don't know.", "0.1")],
    "format": ["Lima.", "Lima.", "Lima.", "Oslo."],
    "cut_off": HEALTHY,
}


def trained(model, judge, folder, fault, after=10, resume=None, **changes):
    """A run as long as the demo's, whose rollouts turn from healthy to broken."""

    def roll_out(prompts, trainer):
        words, is_late = trainer.processing_class, trainer.state.global_step >= after
        ending = [] if is_late and fault == "cut_off" else [words.eos_token_id]
        completions = [words.encode(text) + ending for text in (BROKEN.get(fault, HEALTHY) if is_late else HEALTHY)]
        return {"prompt_ids": [words.encode("Q?")] * 4, "completion_ids": completions, "logprobs": None}

    small = {"num_generations": 4, "per_device_train_batch_size": 4, "gradient_accumulation_steps": 1, "max_steps": 20}
    config = RLMFConfig(output_dir=str(folder), judge=judge, **SETTINGS | small | changes)
    trainer = RLMFTrainer(model, None, config, DATASET, peft_config=LoraConfig(r=2), rollout_func=roll_out)
    trainer.train(resume)
    return trainer


@pytest.mark.parametrize("fault", [None, *BROKEN])
def test_each_alarm_reaches_the_log_within_twenty_steps_of_its_fault_and_of_no_other(
    tiny_model, judge_url, tmp_path, fault
):
    trained(tiny_model, judge_url, tmp_path, fault, alarms="warn", learning_rate=1e-5)
    holding = [list(row.get("alarms", {})) for row in rows(tmp_path / "metrics.jsonl")]
    assert (len(holding), holding[:12], holding[-1]) == (20, [[]] * 12, [fault] if fault else [])


def test_any_alarm_can_be_made_to_save_and_stop_the_run(tiny_model, judge_url, tmp_path):
    trainer = trained(tiny_model, judge_url, tmp_path, "guessing", after=2, alarms="stop", alarm_window=2)
    assert trainer.state.global_step == 4
    assert (tmp_path / "checkpoint-4/optimizer.pt").exists()


@pytest.mark.parametrize(("fault", "message"), [("cut_off", "cut off"), ("format", "readable")])
def test_a_run_that_learns_nothing_stops_and_keeps_its_alarms_if_told_to_go_on(
    tiny_model, judge_url, tmp_path, fault, message
):
    with pytest.raises(RLMFError, match=rf"(?s){message}.*checkpoint-5\. .*alarms=warn"):
        trained(tiny_model, judge_url, tmp_path, fault, after=0, max_steps=7)
    trained(tiny_model, judge_url, tmp_path, fault, after=0, resume=True, max_steps=7, alarms="warn")
    assert [fault in row.get("alarms", {}) for row in rows(tmp_path / "metrics.jsonl")] == [False] * 2 + [True] * 5


@pytest.mark.parametrize(
    ("logs", "stops"),
    [
        ([{"frac_reward_zero_std": 1}] * 5, True),
        ([{"frac_reward_zero_std": 1, "rlmf/confidence_loss": 0.2}] * 30, False),
        ([{"frac_reward_zero_std": 0}] + [{"frac_reward_zero_std": 1}] * 10, False),
        ([{"rlmf/readable": 0.3}] * 30, False),
    ],
)
def test_a_run_stops_only_if_it_has_nothing_to_learn_from(logs, stops):
    assert bool(why_nothing_is_learned(logs, 25)) == stops


def test_in_twenty_noisy_steps_of_four_questions_a_collapse_is_seen_and_noise_is_not():
    def fires(seed, late):
        random = np.random.default_rng(seed)
        g_sq = np.concatenate([random.beta(0.6, 0.9, (10, 4)), random.beta(*late, (10, 4))])
        logs = [{"rlmf/intrinsic": g} for g in g_sq.mean(1).tolist()]
        return any(alarms(logs[:step], 25) for step in range(1, 21))

    assert sum(fires(seed, (0.6, 0.9)) for seed in range(1000)) <= 15
    for collapse in [(8, 0.5), (0.5, 12)]:
        assert sum(fires(seed, collapse) for seed in range(100)) >= 90


def test_the_noise_of_two_questions_a_step_seldom_raises_one():
    def fires(seed):
        logs = [{"rlmf/intrinsic": g} for g in np.random.default_rng(seed).beta(0.6, 0.9, (400, 2)).mean(1).tolist()]
        return any(alarms(logs[:step], 25) for step in range(50, 400, 5))

    assert sum(map(fires, range(20))) <= 1
