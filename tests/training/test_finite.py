import math
from functools import partial

import pytest
import torch

from rlmf.core.records import Answer, Sentence
from rlmf.models.profile import Profile
from rlmf.support.errors import RLMFError
from rlmf.training.settings import SftSettings
from rlmf.training.sft.train import fine_tune
from tests.training.toy import error_of_two_processes, spoil, trainer_for

SAVING = {"max_steps": 4, "save_strategy": "steps", "save_steps": 2, "save_total_limit": 1, "learning_rate": 1e-3}


@pytest.fixture
def make(tiny_model, judge_url, tmp_path):
    return partial(trainer_for, tiny_model, judge_url, tmp_path, **SAVING)


def stops(trainer, message):
    """The steps of the checkpoints that are left."""
    with pytest.raises(RLMFError, match=message):
        trainer.train()
    assert all(weight.isfinite().all() for weight in trainer.model.parameters())
    return sorted(int(path.name[-1]) for path in trainer._checkpoint_folder().parent.glob("checkpoint-*"))


@pytest.mark.parametrize("value", [-math.inf, math.inf, math.nan, 1e300])
def test_a_reward_that_is_not_finite_is_named_and_the_work_so_far_is_saved(make, value):
    def brevity(completions, trainer_state, **columns):
        return [None, value if trainer_state.global_step == 3 else 1.0] + [0.0] * (len(completions) - 2)

    assert stops(make(brevity), r"(?s)reward function brevity gave -?(inf|nan) for '<sentence>.*checkpoint-3") == [2, 3]


def test_so_is_one_that_is_awaited(make):
    async def remote(completions, **columns):
        return [math.nan] * len(completions)

    assert stops(make(remote), "remote gave nan") == []


def test_so_is_a_reward_form(make):
    def logarithm(c, g):
        return -math.inf

    assert stops(make(reward_form=logarithm), "reward form .*logarithm gave -inf") == []


def test_an_advantage_that_overflows_names_the_reward(make):
    def huge(completions, **columns):
        return [3e38] + [0.0] * (len(completions) - 1)

    assert stops(make(huge, reward_weights=[10]), "advantage is not finite. Scale down huge") == []


@pytest.mark.parametrize("what", ["loss", "gradient"])
def test_a_loss_or_gradient_that_is_not_finite_never_reaches_the_weights(make, what):
    trainer = make()
    spoil(trainer, what, step=3)
    assert stops(trainer, f"At step 4, the {what} is n") == [2]


@pytest.mark.parametrize(("scale", "is_skipped"), [(1024.0, True), (1.0, False)])
def test_fp16_may_skip_a_step_while_its_loss_scale_can_fall(make, scale, is_skipped):
    trainer = make(max_steps=2)
    # As on a GPU, where fp16 brings a scaler.
    trainer.accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=scale)
    spoil(trainer, "gradient", step=1)
    if is_skipped:
        trainer.train()
        assert trainer.accelerator.scaler.get_scale() == scale / 2
        assert all(weight.isfinite().all() for weight in trainer.model.parameters())
    else:
        assert stops(trainer, "the gradient is not finite") == []


def test_an_update_that_overflows_is_not_saved(make, tmp_path):
    with pytest.raises(RLMFError, match=r"update of step 1 made .*lora_A.* not finite"):
        make(adam_epsilon=0.0, save_steps=1).train()
    assert not list(tmp_path.glob("checkpoint-*"))


def test_two_processes_stop_together_when_the_loss_of_one_is_not_finite(tiny_model, judge_url, tmp_path):
    assert "At step 3, the loss is nan" in error_of_two_processes(tiny_model, judge_url, tmp_path, 4, "loss")


def test_pre_sft_stops_and_writes_no_model(tiny_model, tmp_path):
    drafts = [Answer(question="Q?", text="Lima.", sentences=[Sentence("Lima.", None, 0.5)])]
    with pytest.raises(RLMFError, match=r"At step \d, the (loss|gradient) is n"):
        fine_tune(tiny_model, drafts, SftSettings(learning_rate=1e30), Profile(), tmp_path, seed=0)
    assert not (tmp_path / "model").exists()
