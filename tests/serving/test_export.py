import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

from rlmf import parse
from rlmf.core.prompt import build_messages
from rlmf.core.records import Question
from rlmf.models.chat import Chat
from rlmf.models.loading import load_model
from rlmf.serving.export import template_with
from tests import tiny
from tests.runs import results

NO_SYSTEM_ROLE = (
    "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + tiny.TEMPLATE
)


def test_plain_transformers_loads_the_export_and_gets_tagged_answers(cli, finished, tmp_path):
    done = cli("export", finished, "-o", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    torch.manual_seed(0)
    [reply] = pipeline("text-generation", model=str(tmp_path / "out"))([{"role": "user", "content": tiny.QUESTIONS[0]}])
    assert [sentence.text for sentence in parse(reply["generated_text"][-1]["content"])] == ["Lima."]

    tokens = torch.tensor([AutoTokenizer.from_pretrained(tmp_path / "out").encode(tiny.QUESTIONS[1])])
    exported = AutoModelForCausalLM.from_pretrained(tmp_path / "out")(tokens).logits
    torch.testing.assert_close(
        exported, load_model(str(finished / "train/model")).float()(tokens).logits, atol=1e-3, rtol=0
    )
    sampling = json.loads((tmp_path / "out/generation_config.json").read_text())
    assert (sampling["do_sample"], sampling["top_k"], sampling["max_new_tokens"]) == (True, 0, 20)
    card = (tmp_path / "out/README.md").read_text()
    for readout, score in results(finished)["rlmf", "cities"]["cmfg_star_by_readout"].items():
        assert f"| {readout} | {score:.3f} |" in card
    assert "is in use" in cli("export", finished, "-o", tmp_path / "out").stderr


@pytest.mark.parametrize("template", [tiny.TEMPLATE, NO_SYSTEM_ROLE])
@pytest.mark.parametrize("earlier", ["", "system", "system user assistant"])
def test_the_template_builds_the_prompt_that_was_measured_and_adds_the_instruction_once(template, earlier):
    instruction, own = 'Use "tags",\nnot {{ this }}: é', Chat(tiny.tokenizer(template))
    exported = Chat(tiny.tokenizer(template_with(instruction, own)))
    question = Question(question="Q?", messages=[{"role": role, "content": f"By {role}."} for role in earlier.split()])
    measured = own.prompt(build_messages(question, instruction))
    assert exported.prompt(build_messages(question, "")) == measured
    assert exported.prompt(build_messages(question, instruction)) == measured
