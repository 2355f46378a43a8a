"""What transformers and PEFT would print that a user can do nothing about."""

from functools import partial

import pytest
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM
from transformers.utils import logging

from rlmf.models.loading import load_model
from rlmf.pipeline.processes import in_own_process
from rlmf.support.environment import prepare_environment
from tests import tiny


def test_loading_shows_no_bar_and_leaves_the_callers_own_bars_on(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(logging, "_tqdm_active", True)
    tiny.untrained().save_pretrained(tmp_path)
    load_model(str(tmp_path))
    assert "Loading weights" not in capsys.readouterr().err
    AutoModelForCausalLM.from_pretrained(tmp_path)
    assert "Loading weights" in capsys.readouterr().err


def save_an_adapter(folder):
    model = tiny.untrained()
    model.name_or_path = "not/here"
    get_peft_model(model, LoraConfig()).save_pretrained(folder)


def test_peft_still_gives_the_warning_that_a_stage_hides(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.warns(UserWarning, match="^Could not find a config file in"):
        save_an_adapter(tmp_path)


def test_a_stage_saves_an_adapter_offline_without_a_warning(tmp_path, capfd):
    # Later tests' stages fork from the server that this may start.
    prepare_environment()
    in_own_process("saving", partial(save_an_adapter, tmp_path), {"HF_HUB_OFFLINE": "1"})
    assert (tmp_path / "adapter_config.json").is_file()
    assert "Could not find a config file" not in capfd.readouterr().err
