"""The formulas, against the values in tests/conformance and, where they lie beside the checkout, the reference's.

Where a row of the reference lists a defect, tests/core and tests/metrics hold our behaviour.
"""

import json

import pytest

import rlmf
from tests.shared import REPOSITORY, shared_file


@pytest.fixture(params=["derived", "reference"])
def folder(request):
    return REPOSITORY / "tests/conformance" if request.param == "derived" else shared_file("conformance")


def close(ours, theirs):
    if isinstance(ours, list):
        return len(ours) == len(theirs) and all(map(close, ours, theirs))
    return ours == (pytest.approx(theirs, abs=1e-6, rel=0) if isinstance(theirs, float) else theirs)


def mismatches(path, compute):
    wrong, lines = [], path.read_text(encoding="utf-8").splitlines()
    assert lines
    for row in map(json.loads, lines):
        for key, ours in compute(row).items():
            field, *inside = key.split("/")
            theirs = row["expected"][field]
            for part in inside:
                theirs = theirs[part]
            if field in row.get("defect_affects", []):
                continue
            if not close(ours, theirs):
                wrong.append((row["id"], key, ours, theirs))
    return wrong


def test_parsing_and_format_rewards(folder):
    def compute(row):
        sentences = rlmf.parse(row["text"])
        parsed = {"sentences": [s.text for s in sentences], "confidences": [s.expressed for s in sentences]}
        return parsed | rlmf.format_rewards(row["text"])._asdict()

    assert mismatches(folder / "parse.jsonl", compute) == []


def test_reward_forms(folder):
    def compute(row):
        return {"reward": rlmf.faithfulness_reward(row["expressed"], row["intrinsic"], form=row["form"])}

    assert mismatches(folder / "reward_forms.jsonl", compute) == []


def test_groups(folder):
    def compute(row):
        columns = [[c[key] for c in row["completions"]] for key in ("text", "intrinsic", "correct", "self_judgment")]
        scores = rlmf.score_group(*columns, **row["config"])
        found = {key: list(getattr(scores, key)) for key in row["expected"] if key != "advantages"}
        for form, modes in row["expected"]["advantages"].items():
            for mode in modes:
                scores = rlmf.score_group(*columns, **row["config"], advantage=form, piecewise=mode == "piecewise_true")
                found[f"advantages/{form}/{mode}"] = list(scores.advantages)
        return found

    assert mismatches(folder / "groups.jsonl", compute) == []


def test_metrics(folder):
    def compute(row):
        f, g = row["faithfulness"], row["intrinsic"]
        return {"mfg": rlmf.metrics.mfg(f), "cmfg": rlmf.metrics.cmfg(f, g), "cmfg_star": rlmf.metrics.cmfg_star(f, g)}

    assert mismatches(folder / "metrics.jsonl", compute) == []
