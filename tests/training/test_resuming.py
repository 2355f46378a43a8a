import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from rlmf.judge.verdicts import FIRST_RULE, RULE
from rlmf.support.errors import UserError
from rlmf.training.checkpoints import damage_in, judge_rule_of
from rlmf.training.resuming import final_checkpoint
from rlmf.training.runner import train_or_resume
from tests import tiny
from tests.training.toy import trainer_for

SAVING = {"max_steps": 3, "save_strategy": "steps", "save_steps": 1, "learning_rate": 1e-3}
WEIGHTS = "adapter_model.safetensors"
FILES = ["optimizer.pt", "scheduler.pt", "rng_state.pth", "trainer_state.json", "adapter_config.json", WEIGHTS]


@pytest.fixture(scope="module")
def unbroken(tiny_model, judge_url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    trainer_for(tiny_model, {"urls": judge_url, "cache_megabytes": 0}, folder, **SAVING).train()
    return folder


@pytest.fixture
def stopped(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "stopped", ignore=shutil.ignore_patterns("checkpoint-3"))


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def list_nothing(checkpoint):
    (checkpoint / "whole.json").write_text(json.dumps({"format": 1, "processes": 1}))


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("harm", [cut_short, lambda path: path.unlink()])
@pytest.mark.parametrize("mark", [lambda _: None, list_nothing])
def test_a_file_that_is_missing_or_cut_short_is_named_whether_or_not_the_mark_lists_it(stopped, name, harm, mark):
    checkpoint = stopped / "checkpoint-2"
    mark(checkpoint)
    assert damage_in(checkpoint, 1) is None
    harm(checkpoint / name)
    assert damage_in(checkpoint, 1).startswith(name.split(".")[0])


def test_weights_that_are_not_finite_are_damage(stopped):
    path = stopped / "checkpoint-2" / WEIGHTS
    list_nothing(path.parent)
    save_file({name: weight * torch.nan for name, weight in load_file(path).items()}, path)
    assert "not finite" in damage_in(path.parent, 1)


@pytest.mark.parametrize("as_a_stage", [True, False])
def test_training_falls_back_to_the_checkpoint_before_and_keeps_the_damaged_one(
    tiny_model, judge_url, unbroken, stopped, caplog, as_a_stage
):
    list_nothing(stopped / "checkpoint-1")
    (stopped / "checkpoint-2/optimizer.pt").unlink()
    trainer = trainer_for(tiny_model, judge_url, stopped, **SAVING, save_total_limit=1)
    train_or_resume(trainer, "RLMF", tiny_model) if as_a_stage else trainer.train(resume_from_checkpoint=True)
    assert "optimizer.pt is missing. It is kept as damaged-checkpoint-2. Resuming from checkpoint-1" in caplog.text
    assert sorted(path.name for path in stopped.glob("*checkpoint-*")) == ["checkpoint-3", "damaged-checkpoint-2"]
    torch.testing.assert_close(*(load_file(each / "checkpoint-3" / WEIGHTS) for each in (stopped, unbroken)))


def test_with_no_sound_checkpoint_a_request_to_resume_is_refused_and_moves_nothing(tiny_model, judge_url, stopped):
    for path in stopped.glob("*/scheduler.pt"):
        cut_short(path)
    for asked in (True, str(stopped / "checkpoint-1")):
        with pytest.raises(UserError, match=r"checkpoint-1. scheduler\.pt has \d+ bytes"):
            trainer_for(tiny_model, judge_url, stopped, **SAVING).train(resume_from_checkpoint=asked)
    assert len(list(stopped.glob("checkpoint-*"))) == 2


def test_the_last_step_needs_only_its_weights(tiny_model, unbroken, tmp_path):
    last = shutil.copytree(unbroken, tmp_path / "done") / "checkpoint-3"
    (last / "optimizer.pt").unlink()
    assert final_checkpoint(last.parent, tiny_model) == last
    cut_short(last / WEIGHTS)
    assert final_checkpoint(last.parent, tiny_model) is None


def test_a_base_model_may_move_but_not_change(tiny_model, judge_url, unbroken, stopped, tmp_path):
    moved = str(shutil.copytree(tiny_model, tmp_path / "moved"))
    assert final_checkpoint(unbroken, moved)
    tiny.untrained().save_pretrained(moved)
    with pytest.raises(UserError, match="other weights"):
        final_checkpoint(unbroken, moved)
    with pytest.raises(UserError, match="other weights"):
        trainer_for(moved, judge_url, stopped, **SAVING).train(resume_from_checkpoint=True)


def test_a_training_that_began_under_the_first_rule_ends_under_it(tiny_model, judge_url, stopped):
    assert judge_rule_of(stopped / "checkpoint-2") == RULE
    list_nothing(stopped / "checkpoint-2")
    trainer = trainer_for(tiny_model, {"urls": judge_url, "cache_megabytes": 0}, stopped, **SAVING)
    trainer.train(True)
    assert trainer.step_judge.rule == judge_rule_of(stopped / "checkpoint-3") == FIRST_RULE
