import json

import pytest

from rlmf.analysis.shipped import shipped_system
from rlmf.models.profile import Profile
from rlmf.models.saved import model_in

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
    for found in (shipped_system(f"{run}/sft/model"), shipped_system(run, "sft")):
        assert (found.model, found.summary.threshold) == (f"{run}/sft/model", 0.2)


@pytest.mark.parametrize("record", DAMAGED)
def test_a_damaged_run_json_strands_no_model_and_hides_no_interruption(tmp_path, record):
    run = a_run(tmp_path, record, "sft/model", "train/checkpoint-2")
    with pytest.raises(ValueError, match="has not finished"):
        model_in(run)
    Profile().save(tmp_path / "train/model")
    assert (shipped_system(run).model, shipped_system(run).summary.threshold) == (f"{run}/train/model", 0.4)


def test_a_run_with_no_rl_gives_its_pre_sft_model_and_says_so(tmp_path, caplog):
    run = a_run(tmp_path, '{"stages": {"sft": {"state": "finished"}}}', "sft/model")
    assert (shipped_system(run).model, "pre-SFT" in caplog.text) == (f"{run}/sft/model", True)


def test_the_system_that_the_report_ships_comes_before_the_most_trained(tmp_path):
    run = a_run(tmp_path, "{}", "sft/model", "train/model")
    summary = json.loads((tmp_path / "summary.json").read_text()) | {"ship": {"system": "sft", "readout": "tokens"}}
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    found = [shipped_system(run, system) for system in (None, "rlmf")]
    assert [(each.model, each.readout) for each in found] == [
        (f"{run}/sft/model", "tokens"),
        (f"{run}/train/model", "sampled"),
    ]


@pytest.mark.parametrize(("model", "systems"), [("train/best", ["rlmf"]), ("sft/model", ["sft"]), ("esma/model", [])])
def test_no_other_systems_results_are_taken_for_the_shipped_models(tmp_path, model, systems):
    assert [result["system"] for result in shipped_system(a_run(tmp_path, "{}", model)).summary.results] == systems
