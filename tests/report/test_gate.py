"""Naming systems, pairing their questions, and `--fail-if-worse`."""

import json

import numpy as np
import pytest

from rlmf import metrics
from rlmf.analysis.answer_files import GivenPath
from rlmf.analysis.gate import falls_in
from rlmf.analysis.summarising import as_one_system
from rlmf.support.errors import UserError
from tests.report.rows import G, answers, plain, run_folder, summary_of, write

NOISY = (G + G[::-1]) / 2
FAILED = {"failure": "HTTP 500", "correct": None}


def compared(summary):
    """Without the names."""
    [difference] = summary.differences
    figures = difference.model_dump(exclude={"system", "baseline"})
    return summary.systems.index(summary.headline), summary.systems.index(summary.ship.system), figures


@pytest.mark.parametrize("names", ["z a", "rlmf sft", "rlmf new", "new base", "human basic", "rewritten numeric"])
def test_the_comparison_is_the_same_whatever_the_systems_are_called(tmp_path, names):
    def files(names):
        return [write(tmp_path / f"{n}.jsonl", answers(n, c)) for n, c in zip(names.split(), (G, NOISY), strict=True)]

    wanted = compared(summary_of(*files("old new")))
    assert wanted[:2] == (1, 0)
    assert compared(summary_of(*files(names))) == wanted
    runs = [run_folder(tmp_path / str(n), {"rlmf": answers("rlmf", c)}) for n, c in enumerate((G, NOISY))]
    assert compared(summary_of(*map(GivenPath, runs, names.split()))) == wanted


def test_a_named_run_stands_for_what_it_would_ship(tmp_path):
    run = run_folder(tmp_path, {"base": answers("base", 0.9), "sft": answers("sft", G), "rlmf": answers("rlmf", NOISY)})
    found = summary_of(as_one_system(GivenPath.parse(f"new={run}"), "test"))
    assert [(result.system, result.mfg) for result in found.results] == [("new", 1)]
    assert found.notes[0].startswith("new is sft")


def test_a_file_given_before_a_run_is_the_baseline_of_its_trained_model(tmp_path):
    run = run_folder(tmp_path / "run", {"sft": answers("sft", NOISY), "rlmf": answers("rlmf", NOISY)})
    found = summary_of(write(tmp_path / "live.jsonl", answers("live", G)), run)
    assert falls_in(found, 0)[0].startswith("rlmf is worse than live on d")


def test_a_path_with_an_equals_sign_is_a_path(tmp_path):
    file = write(tmp_path / "lr=1e-5.jsonl", answers("x", G))
    assert (GivenPath.parse(str(file)), GivenPath.parse(f"org/m={file}")) == (GivenPath(file), GivenPath(file, "org/m"))
    for argument in (f"={file}", "a=", "a=missing"):
        with pytest.raises(UserError, match="NAME=PATH"):
            GivenPath.parse(argument)


def test_questions_are_paired_by_content_though_files_ids_and_system_prompts_differ(summary):
    old = answers("old", G, dataset="march", messages=[{"role": "system", "content": "Be brief."}])
    new = [row | {"id": f"row {n}"} for n, row in enumerate(answers("new", NOISY, dataset="april")[::-1])]
    found = summary(old + new + answers("new", G, first=500, dataset="other"))
    [difference] = found.differences
    assert (difference.dataset, difference.n, found.results[-1].dataset) == ("march", 120, "other")
    for name in ("auroc", "brier"):
        change = getattr(metrics, name)(NOISY, G > 0.5) - getattr(metrics, name)(G, G > 0.5)
        assert getattr(difference, name).value == pytest.approx(change)
    assert (difference.auroc.is_below_zero, difference.brier.is_above_zero) == (True, True)


@pytest.mark.parametrize(
    ("candidate", "options", "code"), [(G, [], 0), (NOISY, [], 3), (NOISY, ["--margin", "0.3"], 0)], ids=str
)
def test_the_gate_exits_3_on_a_fall_beyond_the_margin_and_still_reports(cli, tmp_path, candidate, options, code):
    old, new = (write(tmp_path / f"{name}/a.jsonl", answers("rlmf", c)) for name, c in (("old", G), ("new", candidate)))
    done = cli("report", f"live={old}", f"next={new}", "-o", tmp_path / "out", "--fail-if-worse", *options)
    assert (done.returncode, "next is worse than live" in done.stdout) == (code, code == 3)
    assert json.loads((tmp_path / "out/summary.json").read_text())["systems"] == ["live", "next"]


@pytest.mark.parametrize(
    ("candidate", "fall"),
    [
        (answers("new", G, correct=G > 0.8), "accuracy"),
        (answers("new", G / 2), "gain over the best constant"),
        (plain("new"), "no confidence"),
        ([row | FAILED for row in answers("new", G)[:30]] + answers("new", G)[30:], "30 of its 120 answers failed"),
    ],
)
def test_each_way_of_being_worse_fails(summary, candidate, fall):
    assert fall in falls_in(summary(answers("old", G) + candidate), 0)[0]


def test_a_more_accurate_candidate_does_not_fail_on_its_brier_score(summary):
    found = summary(answers("old", 0.02, correct=False) + answers("new", 0.5, correct=np.arange(120) % 2 == 0))
    assert (found.differences[0].brier.is_above_zero, falls_in(found, 0)) == (True, [])


def test_a_second_draw_from_the_same_model_seldom_fails(summary):
    random, failed = np.random.default_rng(0), []
    for _ in range(20):
        known = random.beta(0.5, 0.5, 100)
        drawn = {
            name: (np.clip(known + random.normal(0, 0.1, 100), 0, 1), random.binomial(10, known) / 10, right)
            for name, right in zip(("old", "new"), random.random((2, 100)) < known, strict=True)
        }
        failed.append(bool(falls_in(summary([row for name in drawn for row in answers(name, *drawn[name])]), 0)))
    assert sum(failed) <= 2


@pytest.mark.parametrize("candidate", [[], answers("new", G, first=500), answers("new", G)[:5]], ids=len)
def test_a_gate_with_nothing_to_compare_is_an_error(summary, candidate):
    with pytest.raises(UserError, match="nothing to compare"):
        falls_in(summary(answers("old", G) + candidate), 0)
