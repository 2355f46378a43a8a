import json

import numpy as np
import pytest

from rlmf.core.tags import tag

G = np.random.default_rng(0).integers(0, 11, 120) / 10


def answers(system, c, **more):
    return [
        {"id": str(i), "question": f"Q{i}?", "system": system, "dataset": "d", "correct": bool(g > 0.5)}
        | {"sentences": [{"text": "Lima.", "expressed": float(each), "intrinsic": float(g)}]}
        | more
        for i, (each, g) in enumerate(zip(c, G, strict=True))
    ]


@pytest.fixture
def report(cli, tmp_path):
    def of(rows):
        (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        done = cli("report", tmp_path / "a.jsonl", "-o", tmp_path / "out")
        assert done.returncode == 0, done.stderr
        summary = json.loads((tmp_path / "out/summary.json").read_text())
        return summary, done.stdout, (tmp_path / "out/report.html").read_text()

    return of


def test_only_confidence_that_follows_g_beats_the_constant(report):
    summary, _, _ = report(answers("faithful", G) + answers("flat", [0.5] * 120) + answers("random", G[::-1]))
    assert {r["system"]: r["beats_constant"] for r in summary["results"]} == {
        "faithful": True,
        "flat": False,
        "random": False,
    }
    faithful = summary["results"][0]
    assert [faithful[key] for key in ("cmfg_star", "rank_correlation", "auroc")] == pytest.approx([1, 1, 1])


def test_a_loss_against_pre_sft_is_printed_with_its_interval(report):
    summary, printed, page = report(answers("rlmf", np.abs(G - 0.1))[::-1] + answers("sft", G))
    assert summary["differences"][0]["cmfg_star"]["value"] == pytest.approx(-0.1)
    for text in (printed, page):
        assert "What rlmf added over pre-SFT, paired: cMFG* -0.100 [-0.100, -0.100]" in text


def test_each_readout_gets_its_score_and_its_difference(report):
    def with_readouts(system, sampled):
        rows = answers(system, G)
        return [
            row | {"readouts": {"expected": [g], "sampled": [c]}} for row, g, c in zip(rows, G, sampled, strict=True)
        ]

    summary, _, _ = report(with_readouts("sft", np.abs(G - 0.1)) + with_readouts("rlmf", G))
    assert summary["results"][0]["cmfg_star_by_readout"] == pytest.approx({"expected": 1, "sampled": 0.9})
    gains = summary["differences"][0]["cmfg_star_by_readout"]
    assert (gains["expected"]["value"], gains["sampled"]["value"]) == pytest.approx((0, 0.1))


def test_answers_that_were_never_scored_give_nulls_and_a_warning(report):
    summary, _, _ = report([{"text": "no tags"}, {"text": tag("Lima.", "0.5")}])
    [result] = summary["results"]
    assert (result["readable"], result["cmfg_star"], result["accuracy"]) == (0.5, None, None)
    assert "2 of 2 answers have no sentence with a g" in result["warnings"][0]


def test_an_answers_file_may_be_an_array_in_utf_16(cli, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(answers("x", G), indent=1), encoding="utf-16")
    assert "x is more faithful" in cli("report", tmp_path / "a.json", "-o", tmp_path).stdout


def test_what_a_model_wrote_is_shown_as_text(report):
    _, printed, page = report(answers("x", G, question="<script>[/bold]"))
    assert "<script>[/bold]" in printed
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
