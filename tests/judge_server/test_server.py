import json
import os
import re
import shlex
import subprocess
import sys

import httpx2
import pytest
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from rlmf.judge.client import Judge
from rlmf.judge.local import DEFAULT_JUDGE
from rlmf.judge.settings import JudgeSettings
from rlmf.judge.verdicts import Claim

SERVE = [sys.executable, "-m", "rlmf", "judge", "serve"]
FILLER = "The weather was mild, and the market opened at nine. " * 150


@pytest.fixture(scope="module")
def http():
    command = [*SERVE, "--port", "0", "--api-key-env", "KEY"]
    environment = os.environ | {"KEY": "k", "PYTHONWARNINGS": "error:The value of the smallest subnormal"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        url = server.stdout.readline().strip()
        with httpx2.Client(base_url=url, headers={"Authorization": "Bearer k"}, timeout=120, trust_env=False) as client:
            yield client
        server.kill()


def test_it_listens_on_loopback_and_all_but_health_needs_the_key(http):
    assert (http.base_url.host, http.get("/info").json()["model_id"]) == ("127.0.0.1", DEFAULT_JUDGE)
    wrong = {"Authorization": "Bearer x"}
    replies = [
        http.get("/health", headers=wrong),
        http.get("/info", headers=wrong),
        http.post("/predict", headers=wrong),
    ]
    assert [reply.status_code for reply in replies] == [200, 401, 401]


def test_info_names_the_revision_of_the_weights(http):
    assert re.fullmatch("[0-9a-f]{40}", http.get("/info").json()["model_sha"])


def test_its_scores_are_those_of_the_plain_model(http):
    pairs = [
        ["A cat sleeps on the warm mat by the door all day.", "A cat rests."],
        ["No.", "Yes."],
        [FILLER[:900], "Hm."],
    ]
    model, tokenizer = (
        kind.from_pretrained(DEFAULT_JUDGE) for kind in (AutoModelForSequenceClassification, AutoTokenizer)
    )
    for pair, row in zip(pairs, http.post("/predict", json={"inputs": pairs}).json(), strict=True):
        plain = model.float()(**tokenizer(*pair, return_tensors="pt")).logits.softmax(-1)[0].tolist()
        expected = dict(zip(model.config.id2label.values(), plain, strict=True))
        tolerance = {"fp32": 1e-4, "bf16": 0.01, "int8": 0.05}[http.get("/info").json()["model_dtype"]]
        assert {each["label"]: each["score"] for each in row} == pytest.approx(expected, abs=tolerance)


def test_the_client_judges_in_pieces_whichever_text_is_longer_than_the_window(http, monkeypatch):
    monkeypatch.setenv("KEY", "k")
    judge = Judge(JudgeSettings(urls=[str(http.base_url)], api_key_env="KEY"))
    asked, rambling = "What is the capital of Peru?", FILLER.replace(".", ",")[:2800]
    claims = {
        Claim(asked, FILLER + "It is Lima.", "Lima.", grading=True): True,
        Claim(asked, FILLER + "It is Cusco.", "Lima.", grading=True): False,
        Claim(FILLER + asked, "It is Lima.", "Lima."): True,
        Claim(FILLER + asked, "It is Cusco.", "Lima."): False,
        Claim("", rambling + " and snow fell.", rambling + " and no snow fell."): False,
    }
    assert [verdict.yes for verdict in judge.verdicts(list(claims))] == list(claims.values())


@pytest.mark.parametrize(
    ("inputs", "status"),
    [
        ([["a", "b"]] * 1025, 413),
        (["a" * 2_000_001, "b"], 413),
        ([". ".join(map(str, range(999))), "b"], 413),
        (["a " * 100_001, "b"], 413),
        (["a"], 422),
        ([], 200),
    ],
    ids=["many pairs", "many bytes", "many tokens", "a long pair", "no pair", "nothing"],
)
def test_an_oversized_or_malformed_request_is_refused(http, inputs, status):
    assert http.post("/predict", json={"inputs": inputs}).status_code == status


def test_a_language_model_is_started_under_vllm_as_the_dry_run_prints(tmp_path):
    command = [*SERVE, "--model", "Qwen/Qwen3-32B-FP8", "--api-key-env", "KEY", "--tensor-parallel-size", "2"]
    options = {"env": os.environ | {"KEY": "secret", "PATH": str(tmp_path)}, "capture_output": True, "text": True}
    printed = shlex.split(subprocess.run([*command, "--dry-run"], **options).stdout)
    assert printed[:5] == ["vllm", "serve", "Qwen/Qwen3-32B-FP8", "--host", "127.0.0.1"]
    assert {"--enable-prefix-caching", "--max-model-len", "--tensor-parallel-size"} <= set(printed)
    assert "secret" not in printed

    missing = subprocess.run(command, **options)
    assert (missing.returncode, "pip install vllm" in missing.stderr) == (2, True)
    script = "import json, os, sys; print(json.dumps([sys.argv[1:], os.environ['VLLM_API_KEY']]))"
    (tmp_path / "vllm").write_text(f"#!{sys.executable}\n{script}")
    (tmp_path / "vllm").chmod(0o755)
    assert json.loads(subprocess.run(command, **options).stdout) == [printed[1:], "secret"]
