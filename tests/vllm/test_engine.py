"""vLLM in our own process, which is here one of the Python that it is installed in."""

import json
import os
import subprocess
import sys
import time

import psutil
import pytest
import torch
from transformers import AutoModelForCausalLM

from rlmf import Scorer
from rlmf.core.tags import tag
from tests import tiny
from tests.listening import until
from tests.processes import is_alive
from tests.runs import rows, settings
from tests.shared import REPOSITORY
from tests.vllm.starting import MEMORY, python_of_vllm
from tests.vllm_refusals import SAMPLING_CASES

TEXT = tag("Cusco.", "0.3")


def environment():
    return os.environ | {"PYTHONPATH": str(REPOSITORY)}


@pytest.fixture(scope="module")
def stage(tiny_model, tmp_path_factory):
    """What a stage found, and the processes that vLLM had started when it was killed."""
    out = tmp_path_factory.mktemp("stage") / "found.json"
    order = {
        "model": tiny_model,
        "profile": {"instruction": tiny.INSTRUCTION, "sampling": {"temperature": 0.7, "max_tokens": 20}},
        "engine": {"name": "vllm", "gpu_memory_utilization": MEMORY},
        "question": tiny.QUESTIONS[1],
        "text": TEXT,
        "refused": [fields for fields, _ in SAMPLING_CASES],
    }
    command, started = [python_of_vllm(), "-m", "tests.vllm.in_a_stage", json.dumps(order), out], []
    with subprocess.Popen(command, env=environment()) as parent:
        try:
            while not out.exists():
                assert parent.poll() is None, "The stage has failed."
                time.sleep(0.5)
            found = json.loads(out.read_text())
            own = psutil.Process(found["pid"])
            started = own.children(recursive=True)
            names = [each.name() for each in started]
            own.kill()
            yield found | {"started": started, "names": names}
        finally:
            parent.kill()
            for process in filter(is_alive, started):
                process.kill()


def test_float32_weights_give_their_own_probabilities_to_drawn_streamed_and_given_texts(stage, tiny_model):
    words = tiny.tokenizer()
    turns = [{"role": "system", "content": tiny.INSTRUCTION}, {"role": "user", "content": tiny.QUESTIONS[1]}]
    prompt = words.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]

    def logs_in(dtype):
        model = AutoModelForCausalLM.from_pretrained(tiny_model, dtype=dtype)
        for tokens in (words.encode(made["text"]) for made in stage["made"]):
            logits = model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 :].float()
            yield from (logits / 0.7).log_softmax(-1)[range(len(tokens)), tokens].tolist()

    found = pytest.approx([log for made in stage["made"] for log in made["logs"]], abs=0.001)
    assert (len(stage["made"]), stage["made"][-1]["text"]) == (14, TEXT)
    assert list(logs_in("float32")) == found
    assert list(logs_in("bfloat16")) != found


def test_samples_differ_and_follow_from_the_seed(stage):
    assert (len({each["text"] for each in stage["made"]}) > 4, stage["repeats"]) == (True, True)


def test_it_refuses_what_the_stub_does(stage):
    assert all(words in said for (_, words), said in zip(SAMPLING_CASES, stage["refusals"], strict=True))
    assert "maximum context length is 512 tokens" in stage["too_long"]


def test_a_killed_stage_leaves_no_process_behind(stage):
    assert any("VLLM" in name for name in stage["names"])
    until(lambda: not any(map(is_alive, stage["started"])))


def test_a_trained_adapter_is_evaluated_in_a_few_lines_with_the_numbers_of_transformers(finished, judge_url, tmp_path):
    data = "--data", finished.parent / "cities.csv", "--judge", judge_url, "-o", tmp_path / "out"
    engine = settings("engine.name=vllm", f"engine.gpu_memory_utilization={MEMORY}", "evaluate.max_questions=10")
    command = [python_of_vllm(), "-m", "rlmf", "evaluate", "--model", finished / "train/model", *data, *engine]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    print(done.stderr, file=sys.stderr)
    assert len(done.stderr.splitlines()) < 25
    [system] = (tmp_path / "out").rglob("system.json")
    assert json.loads(system.read_text())["engine"] == "vllm"
    [answers] = map(rows, (tmp_path / "out/eval").glob("*/cities.jsonl"))
    ours = Scorer(finished, system="rlmf").score_many(
        [each["question"] for each in answers], [a["text"] for a in answers]
    )
    assert [each["readouts"]["expected"][0] for each in answers] == pytest.approx(
        [r.confidence for r in ours], abs=0.015
    )
