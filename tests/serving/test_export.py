import ast
import json

import pytest
import torch
from markdown_it import MarkdownIt
from peft import PeftModel
from ruamel.yaml import YAML
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

from rlmf import parse
from rlmf.analysis.shipped import ShippedSystem, SummaryExcerpt
from rlmf.core.prompt import build_messages
from rlmf.core.records import Question
from rlmf.evaluation.trained_on import hashes_of, trained_on
from rlmf.models.chat import Chat
from rlmf.models.loading import base_of, load_merged
from rlmf.models.profile import Example, Profile
from rlmf.models.system import MeasuredSystem
from rlmf.serving.export import model_card, template_with
from rlmf.support.files import read_records
from tests import tiny
from tests.runs import results

NO_SYSTEM_ROLE = (
    "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + tiny.TEMPLATE
)


def test_plain_transformers_loads_the_export_and_gets_tagged_answers(cli, finished, tmp_path):
    done = cli("export", finished, "-o", tmp_path / "out", "--system", "rlmf")
    assert done.returncode == 0, done.stderr
    torch.manual_seed(0)
    [reply] = pipeline("text-generation", model=str(tmp_path / "out"))([{"role": "user", "content": tiny.QUESTIONS[0]}])
    assert [sentence.text for sentence in parse(reply["generated_text"][-1]["content"])] == ["Lima."]

    tokens = torch.tensor([AutoTokenizer.from_pretrained(tmp_path / "out").encode(tiny.QUESTIONS[1])])
    exported = AutoModelForCausalLM.from_pretrained(tmp_path / "out")(tokens).logits
    adapter = str(finished / "train/model")
    adapted = PeftModel.from_pretrained(load_merged(base_of(adapter), torch.float32), adapter, torch_device="cpu")
    torch.testing.assert_close(exported, adapted(tokens).logits, atol=2e-4, rtol=0)
    sampling = json.loads((tmp_path / "out/generation_config.json").read_text())
    assert (sampling["do_sample"], sampling["top_k"], sampling["max_new_tokens"]) == (True, 0, 20)
    card = (tmp_path / "out/README.md").read_text()
    for readout, score in results(finished)["rlmf", "cities"]["cmfg_star_by_readout"].items():
        assert f"| {readout} | {score:.3f} |" in card
    assert "is in use" in cli("export", finished, "-o", tmp_path / "out").stderr


def test_an_export_knows_what_it_was_trained_on_and_needs_no_sound_run_json(cli, run, tmp_path):
    (run / "run.json").write_text('{"stages": {"tr')
    assert cli("export", run, "-o", tmp_path / "out", "--system", "sft").returncode == 0
    questions = list(read_records(run / "data/train.jsonl", Question))
    assert trained_on(str(tmp_path / "out")) == hashes_of(questions) != set()


@pytest.mark.parametrize(
    "name", ['a"b\\', "<img src=x> &amp; [a](b) *c* `d` | e #", "x/y\nlicense: mit\n---\n```\n# é😀", "- 1: _a_"]
)
def test_the_card_shows_a_name_as_it_is_and_nothing_more(name):
    figures = {"n": 3, "cmfg_star": 0.5, "constant_cmfg_star": 0.5, "accuracy": 1, "beats_constant": False}
    results = [figures | {"dataset": name, "judge": name, "warnings": [name]}]
    summary = SummaryExcerpt(results=results, ship={"verdict": "ship", "reasons": [name]})
    measured = MeasuredSystem(model=".", engine="transformers", profile=Profile(), writes_tags=True)
    _, head, body = model_card(name, name, ShippedSystem("rlmf", ".", measured, None, summary), "float32").split(
        "---\n", 2
    )
    front = YAML(typ="safe").load(head)
    assert (front["base_model"], "license" in front) == (name, False)

    tokens = MarkdownIt().enable("table").parse(body)
    [code] = [ast.parse(token.content) for token in tokens if token.type == "fence"]
    assert code.body[1].value.func.value.args[0].value == name
    texts = [child.content for token in tokens for child in token.children or [] if child.type == "text"]
    # In the title, the base model, the reason, two cells, the comparison and the warning.
    assert "\n".join(texts).count(" ".join(name.split())) == 7


def test_the_card_gives_no_value_for_a_field_that_was_left_to_the_server():
    endpoint, profile = {"urls": "http://127.0.0.1:1/v1", "omits": ["top_p"]}, Profile(sampling={"temperature": 0.5})
    measured = MeasuredSystem(model="big", endpoint=endpoint, engine="hosted", profile=profile, writes_tags=True)
    card = model_card("a", None, ShippedSystem("big", "big", measured, None, SummaryExcerpt()), "float32")
    assert "at temperature 0.5, the server's own top-p, top-k 0 and min-p 0.0." in card


@pytest.mark.parametrize("template", [tiny.TEMPLATE, NO_SYSTEM_ROLE])
@pytest.mark.parametrize("earlier", ["", "system", "system user assistant"])
@pytest.mark.parametrize(
    "profile",
    [
        Profile(instruction='Use "tags",\nnot {{ this }}: é'),
        Profile(instruction="", system_prompt="Say {% raw %} -%} \\ 😀\n\nin a shop. "),
        Profile(instruction="Be brief.", system_prompt="By", examples=[Example(question="Who?", answer="Me.")]),
    ],
)
def test_the_template_builds_the_prompt_that_was_measured_and_adds_each_part_once(template, earlier, profile):
    own = Chat(tiny.tokenizer(template))
    exported = Chat(tiny.tokenizer(template_with(profile, own)))
    question = Question(question="Q?", messages=[{"role": role, "content": f"By {role}."} for role in earlier.split()])
    measured = own.prompt(profile.messages(question))
    assert exported.prompt(build_messages(question, "")) == measured
    assert exported.prompt(profile.messages(question)) == measured
