import json
import os
import shutil
import signal

import pytest
import torch
from safetensors.torch import load_file, save_file

from rlmf.core.records import Question
from rlmf.esma.evolving import save_checkpoint
from rlmf.esma.measuring import before_and_after, patched
from rlmf.esma.reward import freeze_all_but, reward_on
from rlmf.esma.search import Theta
from rlmf.esma.settings import EsmaSettings
from rlmf.esma.stages import esma_findings
from rlmf.models import hardware
from rlmf.models.engine import ONE_COPY
from rlmf.models.loading import load_merged
from rlmf.models.model import Model
from rlmf.support.errors import RLMFError, UserError
from rlmf.support.files import read_records, write_records
from rlmf.training.checkpoints import weights_in
from tests import tiny
from tests.esma import toy
from tests.servers import nli_by_containment, serve

# Evolved weights are saved as they were loaded, which is in bf16 on some CPUs.
DTYPE = hardware.loading_arguments(training=False)["dtype"]
LORA = {"lora": {"r": 4, "alpha": 4}}
CHEAP = {"antithetic": True, "shared_answers": True, "balance": True, "population": 16}


def weights(out):
    [path] = (out / "model").glob("*.safetensors")
    return load_file(path)


def same(one, other):
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)


def test_two_processes_of_the_command_match_one(cli, tiny_model, judge_url, tmp_path):
    data, run = tmp_path / "cities.jsonl", tmp_path / "run"
    write_records(data, toy.QUESTIONS)
    config = {"model": tiny_model, "data": str(data), "judge": {"urls": judge_url, "grading": "match"}}
    esma = toy.SETTINGS | {"patch": {"percents": [50]}}
    (tmp_path / "esma.yaml").write_text(
        json.dumps(config | {"sft": None, "train": None, "evaluate": None, "esma": esma})
    )
    command = "esma", tmp_path / "esma.yaml", "-o", run
    done = cli(*command, "--processes", 2)
    assert done.returncode == 0, done.stderr

    toy.run(tiny_model, judge_url, tmp_path, questions=list(read_records(run / "data/train.jsonl", Question)))
    torch.testing.assert_close(weights(run / "esma"), weights(tmp_path), atol=1e-6, rtol=0)
    assert not same(weights(tmp_path), load_file(f"{tiny_model}/model.safetensors"))
    knows, patching = esma_findings(run / "esma", EsmaSettings(**esma))
    assert [group.condition for group in knows.groups] == ["base", "esma"]
    assert [group.condition for group in patching.groups] == ["0%", "top 50%", "bottom 50%", "100%"]
    assert (run / "esma/test/patching/patching.png").read_bytes().startswith(b"\x89PNG")

    changed = "--set", "esma.save_steps=1", "--set", "esma.patch.percents=[5]", "--overwrite", "--dry-run"
    assert "Stages to run: esma:patching:test\n" in cli(*command, *changed).stdout
    assert "esma.sigma" in cli(*command, "--set", "esma.sigma=0.5").stderr


@pytest.mark.parametrize("lora", [{}, LORA])
def test_layers_under_the_top_ones_stay_as_they_were(tiny_model, judge_url, tmp_path, lora):
    toy.run(tiny_model, judge_url, tmp_path, top_layers=1, iterations=1, **lora)
    before, after = (load_merged(str(each), DTYPE).state_dict() for each in (tiny_model, tmp_path / "model"))
    assert {name[:14] for name in before if not torch.equal(before[name], after[name])} == {"model.layers.1"}


def test_frozen_layers_run_once_for_all_candidates_and_no_reward_changes(tiny_model, judge):
    model, settings = Model(tiny_model, engine=ONE_COPY), EsmaSettings(**toy.SETTINGS | CHEAP)
    [frozen], calls = freeze_all_but(model.local.model, 1).values(), []
    top = Theta({name: each for name, each in model.local.model.named_parameters() if each.requires_grad})
    questions = [each.model_copy(update={"question": each.question * 3}) for each in toy.QUESTIONS] + toy.QUESTIONS
    plain, replayed = (reward_on(questions, model, judge, settings, layers) for layers in ([], [frozen]))
    frozen.mlp.register_forward_hook(lambda *_: calls.append(1))
    for seed in range(3):
        top.perturb(seed, 0.05)
        calls.clear()
        reward = replayed()
        assert len(calls) == 0 if seed else len(calls) > 1
        assert reward == plain()


@pytest.mark.parametrize("changes", [{}, LORA])
def test_a_run_stopped_in_mid_iteration_resumes_to_the_same_weights(tiny_model, tmp_path, changes):
    def respond(request):
        if len(server.posts) == 8 and request.body:
            os.kill(os.getpid(), signal.SIGTERM)
        return nli_by_containment(request)

    with serve(respond) as server:
        with pytest.raises(RLMFError, match="stopped after 1 iterations"):
            toy.run(tiny_model, server.url, tmp_path / "stopped", "judge", **changes)
        toy.run(tiny_model, server.url, tmp_path / "stopped", "judge", **changes)
        resumed = len(server.posts) - 8
        toy.run(tiny_model, server.url, tmp_path / "whole", "judge", **changes)
    assert same(weights(tmp_path / "stopped"), weights(tmp_path / "whole"))
    assert resumed < len(server.posts) - 8 - resumed


@pytest.mark.parametrize(
    ("changes", "message"), [({"sigma": 1e38}, "reward is not finite"), ({"learning_rate": 3e38}, "update made")]
)
def test_a_value_that_is_not_finite_stops_it_before_a_model_is_written(
    tiny_model, judge_url, tmp_path, changes, message
):
    with pytest.raises(RLMFError, match=f"In iteration 1, .*{message}"):
        toy.run(tiny_model, judge_url, tmp_path / "out", save_steps=1, **changes)
    assert not list(tmp_path.glob("out/*"))


def test_a_checkpoint_of_other_weights_in_the_same_folder_is_refused(tiny_model, judge_url, tmp_path):
    base = shutil.copytree(tiny_model, tmp_path / "base")
    save_checkpoint(tmp_path / "checkpoint.safetensors", Theta({"w": torch.zeros(1)}), [], weights_in(str(base)))
    tiny.untrained().save_pretrained(base)
    with pytest.raises(UserError, match="other weights"):
        toy.run(str(base), judge_url, tmp_path)


def test_an_answer_that_is_cut_off_earns_nothing(tiny_model, judge):
    def reward(max_tokens):
        settings = EsmaSettings(**toy.SETTINGS | {"prompts": toy.PROMPTS | {"max_tokens": max_tokens}})
        return reward_on(toy.QUESTIONS[:4], model, judge, settings, [])()

    model = Model(tiny_model, engine=ONE_COPY)
    assert reward(8) > 0.5
    end = torch.tensor([model.local.chat.end_of_turn()])
    model.local.model.lm_head.register_forward_hook(lambda _layer, _inputs, logits: logits.index_fill(-1, end, -99))
    assert reward(2) == 0


@pytest.mark.parametrize(("state", "message"), [({"format": 2}, "has format 2"), ({"format": 1}, "of another model")])
def test_a_checkpoint_that_does_not_fit_is_refused(tiny_model, judge_url, tmp_path, state, message):
    save_file({"w": torch.zeros(1)}, tmp_path / "checkpoint.safetensors", {"rlmf": json.dumps(state)})
    with pytest.raises(UserError, match=message):
        toy.run(tiny_model, judge_url, tmp_path)


@pytest.mark.parametrize(
    "changes", [{"sigma": 0.002, "learning_rate": 0.004}, LORA | {"sigma": 0.02, "learning_rate": 0.06}]
)
def test_evolving_raises_d_prime_and_patches_lead_from_one_model_to_the_other(
    tiny_model, judge, judge_url, tmp_path, changes
):
    changes = CHEAP | changes | {"iterations": 20, "patch": {"percents": [10], "ends": ["top"], "save": True}}
    toy.run(tiny_model, judge_url, tmp_path, **changes)
    arguments = tiny_model, str(tmp_path / "model"), toy.QUESTIONS, judge, EsmaSettings(**toy.SETTINGS | changes)
    before, after = (group.figures for group in before_and_after(*arguments, tmp_path).groups)
    assert after["d_prime_gain"].interval[0] > 0
    assert after["auroc"].value > 0.95

    findings = patched(*arguments, tmp_path)
    none, _, every = (group.figures for group in findings.groups)
    assert [none["d_prime"], every["d_prime"]] == [before["d_prime"], after["d_prime"]]
    base, tenth, whole = (
        torch.nn.utils.parameters_to_vector(
            load_merged(str(folder), torch.float32 if "lora" in changes else DTYPE).parameters()
        )
        for folder in (tiny_model, tmp_path / "top-10", tmp_path / "model")
    )
    assert (tenth != base).sum() / (whole != base).sum() == pytest.approx(0.1, abs=1e-3)
