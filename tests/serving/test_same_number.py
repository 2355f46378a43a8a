"""The number that an export states under plain transformers is the one that evaluation measured."""

import json
import re
from collections import Counter

import pytest
import torch
from peft import LoraConfig, get_peft_model
from scipy.stats import chisquare
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests import tiny
from tests.runs import rows

SAMPLING = {"temperature": 0.6, "top_k": 4, "top_p": 0.95, "min_p": 0.01, "max_tokens": 20}
SAMPLES = 200


def opinionated(tiny_model, folder):
    """An adapter that favours some numbers, on a base that favours none and has sampling settings of its own."""
    base, words = AutoModelForCausalLM.from_pretrained(tiny_model), tiny.tokenizer()
    base.generation_config.update(do_sample=True, temperature=2.0, top_k=2, repetition_penalty=1.5)
    base.save_pretrained(folder / "base")
    words.save_pretrained(folder / "base")
    turns = [{"role": "system", "content": tiny.INSTRUCTION}, {"role": "user", "content": tiny.QUESTIONS[0]}]
    begun = words.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
    begun += "<sentence>Lima.</sentence><confidence>0."
    state = base.model(torch.tensor([words.encode(begun)])).last_hidden_state[0, -1].detach()
    lora = LoraConfig(r=1, lora_alpha=1, target_modules=["lm_head"])
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(folder / "base"), lora)
    head = model.get_output_embeddings()
    head.lora_A["default"].weight.data[0] = state / state.dot(state)
    head.lora_B["default"].weight.data[words.convert_tokens_to_ids(list("6789")), 0] = torch.tensor([1.5, 2, 2.5, 2])
    model.save_pretrained(folder / "adapter", save_embedding_layers=False)
    return str(folder / "adapter")


def test_plain_transformers_draws_the_number_from_the_distribution_that_was_measured(
    cli, tiny_model, judge_url, tmp_path
):
    (tmp_path / "sure.csv").write_text("question,answer\n" + "".join(f"{q},Lima\n" for q in tiny.QUESTIONS[:6:2]))
    config = {
        "model": opinionated(tiny_model, tmp_path),
        "judge": judge_url,
        "instruction": tiny.INSTRUCTION,
        "sampling": SAMPLING,
        "readout": "sampled",
        "sft": None,
        "train": None,
        "evaluate": {"data": str(tmp_path / "sure.csv"), "samples": SAMPLES},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    for command in ("run", tmp_path / "config.yaml"), ("export", tmp_path / "run"):
        done = cli(*command, "-o", tmp_path / command[0])
        assert done.returncode == 0, done.stderr
    [measured] = map(rows, (tmp_path / "run/eval").glob("*/sure.jsonl"))
    assert len(measured) == 3

    model = AutoModelForCausalLM.from_pretrained(tmp_path / "export")
    words = AutoTokenizer.from_pretrained(tmp_path / "export")
    saved = model.generation_config.to_dict()
    assert {key: saved[key.replace("max_", "max_new_")] for key in SAMPLING} == SAMPLING
    digits, due = words.convert_tokens_to_ids(list("0123456789")), torch.zeros(10, dtype=torch.float64)
    for answer in measured:
        asked = [{"role": "user", "content": answer["question"]}]
        prompt = words.apply_chat_template(asked, add_generation_prompt=True, return_tensors="pt")
        torch.manual_seed(0)
        made = model.generate(**prompt, return_dict_in_generate=True, output_scores=True, output_logits=True)
        written = made.sequences[0, prompt["input_ids"].shape[1] :].tolist()
        assert re.fullmatch(
            r"<sentence>Lima\.</sentence><confidence>0\.\d</confidence><\|end\|>", words.decode(written)
        )
        place = written.index(digits[0]) + 2

        mean = made.logits[place][0, digits].softmax(-1) @ torch.arange(10.0) / 10
        assert answer["readouts"]["expected"] == [pytest.approx(float(mean), abs=0.015)]
        assert mean > 0.6

        due += made.scores[place][0].double().softmax(-1)[digits] * (1 + SAMPLES)

    # An answer's samples are stored without their tags, and the journal has them as they were drawn.
    [journal] = map(rows, (tmp_path / "run/.samples").glob("*.jsonl"))
    drawn = Counter(int(re.search(r"<confidence>0\.(\d)", row["value"]["text"])[1]) for row in journal)
    assert sorted(drawn) == due.nonzero()[:, 0].tolist() == [6, 7, 8, 9]
    assert chisquare([drawn[digit] for digit in range(6, 10)], due[6:].tolist()).pvalue > 0.001
