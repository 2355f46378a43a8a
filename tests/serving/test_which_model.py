import json

import pytest

from rlmf.models.profile import Profile
from rlmf.models.saved import model_in, our_model_in
from rlmf.serving.measured import measured

DAMAGED = ['{"stages": {"tr', "[]", '{"stages": {"train": 3}}', None]


def a_run(folder, record, *models):
    for model in models:
        Profile().save(folder / model)
    if record is not None:
        (folder / "run.json").write_text(record)
    systems = {"base": 0.1, "sft": 0.2, "grpo": 0.3, "rlmf": 0.4}
    rows = [{"system": system, "threshold": threshold} for system, threshold in systems.items()]
    (folder / "summary.json").write_text(json.dumps({"results": rows, "handover": rows}))
    return str(folder)


@pytest.mark.parametrize("command", [("ask", "Q?"), ("serve", "--port", 0), ("export", "-o", "out")])
def test_a_run_whose_rl_was_interrupted_is_refused_and_names_the_pre_sft_model(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    run = a_run(tmp_path / "run", '{"stages": {"train": {"state": "started"}}}', "sft/model")
    done = cli(command[0], run, *command[1:])
    assert (done.returncode, f"name {run}/sft/model" in done.stderr) == (2, True)
    assert (our_model_in(f"{run}/sft/model"), measured(f"{run}/sft/model").threshold) == (f"{run}/sft/model", 0.2)


@pytest.mark.parametrize("record", DAMAGED)
def test_a_damaged_run_json_strands_no_model_and_hides_no_interruption(tmp_path, record):
    run = a_run(tmp_path, record, "sft/model", "train/checkpoint-2")
    with pytest.raises(ValueError, match="has not finished"):
        model_in(run)
    Profile().save(tmp_path / "train/model")
    assert (model_in(run), measured(run).threshold) == (f"{run}/train/model", 0.4)


def test_a_run_with_no_rl_gives_its_pre_sft_model_and_says_so(tmp_path, caplog):
    run = a_run(tmp_path, '{"stages": {"sft": {"state": "finished"}}}', "sft/model")
    assert (our_model_in(run), "pre-SFT" in caplog.text) == (f"{run}/sft/model", True)


@pytest.mark.parametrize(("model", "systems"), [("train/best", ["rlmf"]), ("sft/model", ["sft"]), ("esma/model", [])])
def test_no_other_systems_results_are_taken_for_the_shipped_models(tmp_path, model, systems):
    assert [result["system"] for result in measured(a_run(tmp_path, "{}", model)).results] == systems
