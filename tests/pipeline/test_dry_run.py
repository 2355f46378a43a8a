import re

from rlmf.pipeline import checks
from rlmf.pipeline.config_files import parse_yaml
from tests.runs import settings
from tests.servers import Reply, serve, unused_port
from tests.shared import shared_file

METHOD = "beta=0.1, weights=(3, 3, 1, 12), advantage=mf, reward_form=quadratic, k=1.0, threshold=0.1, loss_type=grpo"


def counts_in(printed):
    [line] = [line for line in printed.splitlines() if line.startswith("# Generations")]
    return {name: int(count.replace(",", "")) for name, count in re.findall(r"(\S+) (\d[\d,]*\d|\d)", line)}


def test_it_shows_the_method_and_counts_the_generations_of_every_stage(cli, config, tmp_path):
    more = ["select={samples: 3, candidates: 5}", "train.anchor=true", "train.k=2", "evaluate.checkpoints=true"]
    more += ["evaluate.baselines=[grpo]", "evaluate.max_questions=2", "rewrite.model=some/model"]
    done = cli("run", config, "-o", tmp_path / "run", "--dry-run", *settings(*more))
    assert f"# The method: {METHOD.replace('k=1.0', 'k=2')}\n" in done.stdout
    counts, answers = counts_in(done.stdout), 2 * (1 + 4)
    assert counts.pop("all") == sum(counts.values())
    wanted = {"select": 5 * 3 * 2, "drafts": 10 * (1 + 4), "anchors": 5 * 3, "train": 4 * 8 * 2, "grpo": 4 * 8}
    wanted |= {"checkpoints:train": 2 * answers, "evaluate:rlmf:test": answers, "rewrite:test": 2 * 3}
    assert {name: counts.get(name) for name in wanted} == wanted


def test_it_lists_all_that_is_missing_at_once_and_still_shows_the_rest(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "find_spec", lambda _: None)
    monkeypatch.delenv("WRITER_KEY", raising=False)
    judge, popqa = f"http://127.0.0.1:{unused_port()}/v1", shared_file("data/popqa/popqa_longtail_subset.tsv")
    sources = [f"popqa_six:{popqa}", f"umwp:{tmp_path}/umwp.jsonl", f"math:{tmp_path}/math.jsonl"]
    with serve(lambda _: Reply({}, 404)) as other:
        changes = [f"train.vllm_server_base_url={other.url}", "judge.outage_seconds=0.1", f"sft.from_run={tmp_path}"]
        changes += ["rewrite.model=m", f"rewrite.endpoint={{urls: '{other.url}/v1', api_key_env: WRITER_KEY}}"]
        flags = ["--model", tmp_path / "model", "--judge", judge, *(word for s in sources for word in ("--data", s))]
        done = cli("run", "paper-llama-8b", "-o", tmp_path / "run", "--dry-run", *flags, *settings(*changes))
    items = done.stderr.partition("mended:\n- ")[2].split("\n- ")
    wanted = ["Cannot find the model", "umwp.jsonl", "math.jsonl", "sft.from_run", judge, "WRITER_KEY"]
    wanted += ["sft.quantize needs bitsandbytes", "train.use_vllm needs vllm", "launch/rollouts.sh", "judge.sh"]
    assert {each: sum(each in item for item in items) for each in wanted} == dict.fromkeys(wanted, 1)
    assert (done.returncode, parse_yaml(done.stdout, "")["train"]["max_steps"]) == (2, 1500)
    assert (METHOD in done.stdout, counts_in(done.stdout)["train"]) == (True, 1500 * 64 * 2)
    assert "4 × 2 × 8 completions at a time" in done.stdout
    assert not (tmp_path / "run").exists()
