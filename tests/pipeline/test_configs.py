import json
import shutil

import pytest

from benchmarks.study import plan
from rlmf.core.records import Question
from rlmf.pipeline.command_line import config_for
from rlmf.pipeline.config import load_config
from rlmf.pipeline.config_files import bundled_configs, parse_yaml
from rlmf.pipeline.questions import that_fit
from rlmf.pipeline.stages import plan_for
from rlmf.pipeline.stages.evaluate import EvaluateStage
from rlmf.pipeline.steps import spread_over
from rlmf.support.errors import UserError
from rlmf.training.rl.train import rehearse
from tests.servers import serve
from tests.shared import REPOSITORY


@pytest.mark.parametrize("name", bundled_configs())
def test_every_bundled_config_loads_and_builds_its_trainers_config(name):
    config = load_config(name)
    assert config.out == f"runs/{name}"
    if config.train:
        train = spread_over(config.processes, config.train)
        assert rehearse(train, config.profile, 0, config.processes).temperature == config.sampling.temperature


def test_every_arm_of_the_study_is_a_valid_config():
    arms = [*plan.CALLS.values(), plan.OTHER_KINDS, plan.START, *([*plan.RL, *each] for each in plan.ARMS.values())]
    configs = [load_config(plan.CONFIG, {}, [*plan.EVERY_RUN, *(each.format("data") for each in arm)]) for arm in arms]
    assert len({config.as_yaml() for config in configs}) == len(arms)


def test_other_data_to_evaluate_on_leaves_esma_in_place():
    assert config_for("run", "esma-cpu", {}, ["evaluate.data=facts"]).esma is not None


def test_select_takes_a_model_that_is_given_by_set(tmp_path):
    (tmp_path / "bare.yaml").write_text("data: facts")
    assert config_for("select", str(tmp_path / "bare.yaml"), {}, ["model=x"]).model == "x"


def test_an_esma_run_is_evaluated_under_that_name(tmp_path):
    (tmp_path / "esma/model").mkdir(parents=True)
    (tmp_path / "run.json").write_text("{}")
    (tmp_path / "config.yaml").write_text(load_config("esma-cpu").as_yaml())
    flags = {"model": str(tmp_path), "data.source": ["facts"], "out": str(tmp_path / "out")}
    assert config_for("evaluate", None, flags, []).evaluate.system == "esma"


def fingerprint_of(stage, *assignments):
    config = load_config("demo", {}, assignments)
    splits = {
        split: [Question(question=f"{split} {n}?") for n in range(4)] for split in ("train", "validation", "test")
    }
    return plan_for(config, splits, "judge").stages[stage].fingerprint


def test_fut_is_outdated_by_an_edit_of_its_hedge_map(tmp_path):
    stored, found = json.loads((REPOSITORY / "rlmf/hedges/english.json").read_text()), []
    for _ in range(2):
        stored["hedges"].pop()
        (tmp_path / "map.json").write_text(json.dumps(stored))
        found.append(fingerprint_of("fut", "evaluate.baselines=fut", f"evaluate.hedge_map={tmp_path}/map.json"))
    assert found[0] != found[1]


@pytest.mark.parametrize("stage", ["evaluate:genuine:test", "rewrite:test"])
def test_what_a_rater_read_is_outdated_by_another_model_and_not_by_another_port(stage):
    def under(name):
        with serve(lambda _: {"data": [{"id": name}]}) as server:
            return fingerprint_of(stage, "evaluate.baselines=genuine", f"evaluate.rater={server.url}/v1")

    assert under("one") == under("one") != under("another")


def test_choosing_a_checkpoint_outdates_every_systems_validation_answers():
    stage, split = "evaluate:sft:validation", "evaluate.split=validation"
    assert fingerprint_of(stage, split) != fingerprint_of(stage, split, "evaluate.checkpoints=true")


def test_the_recipes_ship_the_best_read_out():
    assert {load_config(name).readout for name in ("demo", "audit", "gpu-24gb", "gpu-80gb")} == {"best"}


def test_what_is_meant_for_the_audits_own_model_or_facts_reaches_no_others(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bare, file = load_config("audit"), {"data.source": ["my.xlsx"]}
    first, on_a_file = (config_for("run", "audit", flags, []) for flags in ({}, file))
    assert (first.out, on_a_file.out) == ("runs/audit", "runs/audit-my")
    assert first.examples
    assert first.evaluate.max_questions < bare.evaluate.max_questions
    assert on_a_file.instruction == first.instruction != bare.instruction
    assert (on_a_file.examples, on_a_file.limits, on_a_file.data) == (None, bare.limits, bare.data)

    theirs = [({"model": "big"} | file, []), ({"model": "big", "endpoint.urls": "http://127.0.0.1:1"}, [])]
    theirs += [({"system_prompt": "You work in a shop."}, []), ({}, ["model=big"]), ({}, ["readout=sampled"])]
    for flags, changes in theirs:
        config = config_for("run", "audit", flags, changes)
        assert (config.instruction, config.examples, config.writes_tags) == (bare.instruction, None, None)
        assert (config.sampling, config.evaluate.max_questions) == (bare.sampling, bare.evaluate.max_questions)


def test_a_time_is_a_text_and_a_leading_zero_is_no_octal():
    config = load_config("demo", {}, ["instruction=12:30", "seed=010"])
    assert (config.instruction, config.seed) == ("12:30", 10)


def test_a_config_that_the_release_stored_is_migrated_and_keeps_what_it_says(tmp_path):
    run = shutil.copytree(REPOSITORY / "tests/released/trained", tmp_path / "run")
    # YAML 1.1 took this for a text, and so wrote it bare.
    (run / "config.yaml").write_text((run / "config.yaml").read_text().replace("Use tags.", "09"))
    config = config_for("run", str(run), {}, [])
    assert (config.instruction, config.sft.num_train_epochs, config.readout) == ("09", 1, "expected")
    assert config_for("run", str(run), {}, ["sft.epochs=3"]).sft.num_train_epochs == 3
    (run / "config.yaml").write_text(config.as_yaml())
    assert load_config(str(run / "config.yaml")) == config
    (run / "config.yaml").write_text(config.as_yaml().replace("format: 4", "format: 5"))
    with pytest.raises(UserError, match="format 5"):
        load_config(str(run / "config.yaml"))


def test_a_config_of_format_3_opens_with_the_later_keys_off(tmp_path):
    config = load_config("demo", {}, ["train.gradient_accumulation_steps=2"])
    values = parse_yaml(config.as_yaml(), "")
    del values["train"]["completions_per_step"], values["sft"]["validation_share"], values["sft"]["tokens_per_pass"]
    (tmp_path / "config.yaml").write_text(json.dumps(values | {"format": 3}))
    assert load_config(str(tmp_path / "config.yaml")) == config


def test_the_command_that_made_a_released_run_leaves_its_read_out(tmp_path):
    flags = {"out": str(shutil.copytree(REPOSITORY / "tests/released/audit", tmp_path / "run"))}
    (tmp_path / "own.yaml").write_text("extends: audit\nreadout: best")
    asked = [("audit", []), ("audit", ["readout=best"]), (str(tmp_path / "own.yaml"), [])]
    assert [config_for("run", name, flags, changes).readout for name, changes in asked] == ["sampled", "best", "best"]


def test_every_system_that_can_ship_answers_a_capped_share_of_validation():
    def of(split, count):
        return [Question(question=f"{split} {n}?", dataset=name) for name in "ab" for n in range(count)]

    def sizes(*assignments):
        changes = ["evaluate.baselines=[grpo,basic]", "evaluate.max_questions=180", *assignments]
        splits = {"train": of("train", 4), "validation": of("validation", 200), "test": of("test", 4)}
        stages = plan_for(load_config("demo", {}, changes), splits, "judge").of(EvaluateStage)
        return {s.system.name: [*map(len, s.questions.values())] for s in stages if s.split == "validation"}

    assert sizes("evaluate.validation_questions=300") == {name: [150, 150] for name in ("base", "sft", "grpo", "rlmf")}
    assert sizes("evaluate.error_rate=0.1")["rlmf"] == [180, 180]


def test_a_config_extends_others_key_by_key(tmp_path):
    (tmp_path / "demo.yaml").write_text(
        "extends: demo\nout: here\ndata: mine.csv\ntrain: {lora: {r: 2}}\nrewrite: null"
    )
    (tmp_path / "b.yaml").write_text("extends: demo\ntrain: {beta: 0}")
    config = load_config(str(tmp_path / "b.yaml"))
    assert (config.train.lora.r, config.train.lora.alpha, config.train.beta) == (2, 32, 0)
    assert (config.data.source, config.data.validation, config.rewrite, config.out) == (
        "mine.csv",
        0.15,
        None,
        "runs/b",
    )


def test_configs_that_extend_each_other_are_refused(tmp_path):
    (tmp_path / "a.yaml").write_text("extends: b.yaml")
    (tmp_path / "b.yaml").write_text("extends: a.yaml")
    with pytest.raises(UserError, match="extends itself"):
        load_config(str(tmp_path / "a.yaml"))


@pytest.mark.parametrize(("width", "recipe"), [(64, None), (16384, "gpu-24gb"), (32768, "gpu-80gb")])
def test_the_demos_settings_on_a_much_larger_model_name_the_right_recipe(
    cli, config, tiny_model, tmp_path, width, recipe
):
    model = shutil.copytree(tiny_model, tmp_path / "large", ignore=shutil.ignore_patterns("*.safetensors"))
    sizes = json.loads((model / "config.json").read_text()) | {"hidden_size": width, "intermediate_size": width}
    (model / "config.json").write_text(json.dumps(sizes))
    limit = f"largest_model={load_config('demo').largest_model}"
    done = cli("run", config, "--model", model, "-o", tmp_path / "run", "--dry-run", "--set", limit)
    assert done.returncode == 0, done.stderr
    assert [name for name in ("gpu-24gb", "gpu-80gb") if name in done.stderr] == ([recipe] if recipe else [])


def test_the_papers_rater_follows_a_chat_judge_and_gives_way_to_the_map_under_nli():
    chat, nli = (load_config("paper-llama-8b", {"judge.urls": f"http://127.0.0.1:9{path}"}) for path in ("/v1", ""))
    assert (chat.rater.urls, nli.rater) == (("http://127.0.0.1:9/v1",), None)


def test_a_prompt_past_the_engines_limit_is_left_out(config):
    questions = [Question(question="city"), Question(question="city " * 60)]
    assert [len(that_fit(load_config(str(config), {"engine.max_model_len": n}), questions)) for n in (None, 200)] == [
        2,
        1,
    ]
