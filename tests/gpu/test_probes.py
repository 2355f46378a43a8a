import math

import pytest

from tests import tiny
from tests.probes.helpers import PLAINLY, city_rows, read_rows, sets, write_rows


@pytest.mark.parametrize(
    ("probe", "signal", "assignments"),
    [
        ("knows", "p_yes", []),
        ("p-true", "p_true", []),
        *(("p-ik", "p_ik", [f"probe.train={part}", "probe.samples=4"]) for part in ("head", "lora", "all")),
    ],
)
def test_a_probe_gives_each_answer_its_signal(cli, tiny_model, judge_url, tmp_path, probe, signal, assignments):
    data = write_rows(tmp_path / "cities.jsonl", city_rows())
    options = "--model", tiny_model, "--data", data, "--judge", judge_url, "-o", tmp_path / "out"
    done = cli("probe", probe, *options, *sets(*PLAINLY, *assignments))
    assert done.returncode == 0, done.stderr
    answers = read_rows(tmp_path / "out/answers.jsonl")
    assert answers
    assert all(answer["text"] in tiny.CITIES and math.isfinite(answer["signals"][signal]) for answer in answers)
