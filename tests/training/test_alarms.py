import numpy as np
import pytest
from peft import LoraConfig

from rlmf import RLMFConfig, RLMFTrainer
from rlmf.core.tags import tag
from rlmf.training.alarms import alarms
from rlmf.training.watching import Alarms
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


def trained(model, judge, folder, fault, **changes):
    """A run whose rollouts turn from healthy to broken after two steps."""

    def roll_out(prompts, trainer):
        words, is_late = trainer.processing_class, trainer.state.global_step >= 2
        ending = [] if is_late and fault == "cut_off" else [words.eos_token_id]
        completions = [words.encode(text) + ending for text in (BROKEN.get(fault, HEALTHY) if is_late else HEALTHY)]
        return {"prompt_ids": [words.encode("Q?")] * 4, "completion_ids": completions, "logprobs": None}

    small = {"num_generations": 4, "per_device_train_batch_size": 4, "gradient_accumulation_steps": 1, "max_steps": 5}
    config = RLMFConfig(output_dir=str(folder), judge=judge, alarm_window=2, **SETTINGS | small | changes)
    trainer = RLMFTrainer(model, None, config, DATASET, peft_config=LoraConfig(r=2), rollout_func=roll_out)
    trainer.train()
    return trainer


@pytest.mark.parametrize("fault", [None, *BROKEN])
def test_each_alarm_fires_on_a_run_built_to_trip_it_and_on_no_other(tiny_model, judge_url, tmp_path, fault):
    trainer = trained(tiny_model, judge_url, tmp_path, fault)
    [watcher] = [each for each in trainer.callback_handler.callbacks if isinstance(each, Alarms)]
    assert (list(watcher.fired), trainer.state.global_step) == ([fault] if fault else [], 5)


def test_an_alarm_can_save_and_stop_the_run(tiny_model, judge_url, tmp_path):
    assert trained(tiny_model, judge_url, tmp_path, "guessing", alarms="stop").state.global_step == 4
    assert (tmp_path / "checkpoint-4/optimizer.pt").exists()


def test_the_noise_of_two_questions_a_step_seldom_raises_one():
    def fires(seed):
        logs = [{"rlmf/intrinsic": g} for g in np.random.default_rng(seed).beta(0.6, 0.9, (400, 2)).mean(1).tolist()]
        return any(alarms(logs[:step], 25) for step in range(50, 400, 5))

    assert sum(map(fires, range(20))) <= 1
