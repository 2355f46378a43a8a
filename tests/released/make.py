"""Make the runs beside this file. See README.md: it is for the released commit, and is not run by the tests."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from safetensors.torch import load_file

from tests import tiny
from tests.servers import hosting, nli_by_containment, serve

HERE = Path(__file__).resolve().parent
PORT = 18417
TRAINED = {
    "model": "tiny",
    "data": "cities.csv",
    "instruction": tiny.INSTRUCTION,
    "sampling": {"max_tokens": 20},
    "readout": "expected",
    "sft": {"drafts": {"instruction": tiny.PLAIN, "samples": 2, "max_questions": 4}, "epochs": 1},
    "train": {"max_steps": 2, "num_generations": 4, "gradient_accumulation_steps": 4, "lora": {"r": 4}},
    "evaluate": {"samples": 3, "max_questions": 4, "baselines": ["numeric"]},
    "rewrite": {},
}
AUDIT = {
    "model": "big",
    "endpoint": {"urls": [f"http://127.0.0.1:{PORT}"]},
    "sft": None,
    "train": None,
    "evaluate": {"data": "audit.csv", "samples": 3},
}
LEFT_OUT = shutil.ignore_patterns(
    *("*.safetensors", "*.bin", "checkpoint-*", "completions", "README.md", ".locks"),
    *("report.html", "*.png", "*.svg", "plots", "*.csv", "*.xlsx", "generation_config.json"),
)


def build_the_model():
    """A model is known by a digest of the weights and templates at the top of its folder, so the weights go below."""
    tiny.build("tiny")
    Path("tiny/weights").mkdir()
    weights = Path("tiny/model.safetensors").rename("tiny/weights/tiny.safetensors")
    index = {"metadata": {}, "weight_map": dict.fromkeys(load_file(weights), "weights/tiny.safetensors")}
    Path("tiny/model.safetensors.index.json").write_text(json.dumps(index))


def run(name, config):
    Path(f"{name}.yaml").write_text(json.dumps(config))
    subprocess.run([sys.executable, "-m", "rlmf", "run", f"{name}.yaml", "-o", name], check=True)
    shutil.rmtree(HERE / name, ignore_errors=True)
    shutil.copytree(name, HERE / name, ignore=LEFT_OUT)


def main():
    draw = random.Random(0)

    def answer(_):
        return tiny.tag(draw.choice(tiny.CITIES[:2]), f"0.{draw.randrange(10)}")

    build_the_model()
    shutil.copyfile("tiny/chat_template.jinja", HERE / "chat_template.jinja")
    for name, count in {"cities.csv": 24, "audit.csv": 5}.items():
        Path(name).write_text("question,answer\n" + "".join(f"{text},Lima\n" for text in tiny.QUESTIONS[:count]))
        shutil.copyfile(name, HERE / name)
    with serve(nli_by_containment) as judge, serve(hosting(answer), PORT):
        run("audit", AUDIT | {"judge": judge.url})
        run("trained", TRAINED | {"judge": judge.url})
    for stage in ("sft", "train"):
        for path in (HERE / "trained" / stage / "model").iterdir():
            if path.name not in ("rlmf.json", "trained_on.json"):
                path.unlink()


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    os.environ["RLMF_CACHE"] = "cache"
    main()
