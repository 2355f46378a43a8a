"""The one verdict, and what stands beside it."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from rlmf.analysis.answer_sets import in_first_half
from rlmf.core.records import Answer
from rlmf.models.profile import Sampling
from rlmf.readouts.calibration import Calibration
from tests.report.rows import answers, plain, summary_of, write

RANDOM = np.random.default_rng(1)
G = RANDOM.integers(0, 11, 300) / 10
CLOSE, LOOSE = (np.clip(G + RANDOM.normal(0, noise, 300), 0, 1) for noise in (0.05, 0.2))
RIGHT, LESS_RIGHT = G > 0.4, G > 0.7


def run(folder, validation, test=None):
    """Each system has a c, a g and its grades. On test they are as on validation, unless `test` says otherwise."""
    for system, drawn in validation.items():
        write(folder / f"eval/{system}/validation/d.jsonl", answers(system, *drawn, first=1000, readout="fitted"))
        write(folder / f"eval/{system}/d.jsonl", answers(system, *(test or {}).get(system, drawn), readout="fitted"))
    return folder


@pytest.mark.parametrize(
    ("systems", "shipped", "why"),
    [
        ({"base": (LOOSE, G, RIGHT), "rlmf": (CLOSE, G, RIGHT)}, "rlmf", "has a worse confidence"),
        ({"base": (CLOSE, G, RIGHT), "rlmf": (CLOSE * 0.999, G, RIGHT)}, "base", "costs more training"),
        ({"sft": (CLOSE, G, RIGHT), "rlmf": (CLOSE, G, RIGHT)}, "sft", "costs more training"),
        ({"sft": (LOOSE, G, RIGHT), "rlmf": (CLOSE, G, LESS_RIGHT)}, "sft", "rlmf is less accurate"),
        ({"base": (CLOSE, G, LESS_RIGHT), "sft": (CLOSE, G, RIGHT)}, "sft", "the base model is less accurate"),
        ({"base": (0.9, G, RIGHT), "sft": (LOOSE, G, RIGHT)}, "sft", "not shown to beat a constant"),
        # Its samples nearly all agree, which gives it the higher cMFG* and hardly any gain.
        ({"sft": (LOOSE, G, RIGHT), "rlmf": (0.9 + G / 10, 0.9 + G / 10, RIGHT)}, "sft", "has a worse confidence"),
    ],
)
def test_the_cheapest_of_those_with_the_best_accuracy_and_gain_ships(tmp_path, systems, shipped, why):
    found = summary_of(run(tmp_path, systems))
    assert (found.ship.system, found.headline, found.ship.readout) == (shipped, shipped, "fitted")
    assert (found.ship.verdict, found.ship.chosen_on, why in found.ship.reasons[0]) == ("ship", "validation", True)
    assert f"{RIGHT.mean():.1%} of its answers are right" in found.ship.sentence


@pytest.mark.parametrize(
    ("on_test", "why"), [((CLOSE[::-1], G, RIGHT), "one fixed number"), ((CLOSE, G, LESS_RIGHT), "accuracy fell")]
)
def test_the_test_answers_can_refuse_the_choice_and_never_change_it(tmp_path, on_test, why):
    ship = summary_of(run(tmp_path, {"base": (LOOSE, G, RIGHT), "rlmf": (CLOSE, G, RIGHT)}, {"rlmf": on_test})).ship
    assert (ship.system, ship.verdict, why in ship.sentence) == ("rlmf", "do not ship", True)


def test_without_validation_answers_the_half_that_chooses_does_not_certify(summary):
    first = np.array([in_first_half(Answer(**row)) for row in answers("rlmf", G, G)])
    ship = summary(answers("sft", LOOSE, G) + answers("rlmf", np.where(first, G, 1 - G), G)).ship
    assert (ship.system, ship.chosen_on, ship.verdict) == ("rlmf", "half", "do not ship")
    assert f"the other half ({np.sum(~first)})" in ship.reasons[1]


def test_a_verdict_that_is_weaker_than_the_systems_own_says_why(summary):
    first = np.array([in_first_half(Answer(**row)) for row in answers("live", G, G)])
    live = answers("live", np.where(first, G, np.clip(G + 2 * (LOOSE - G), 0, 1)), G)[:80]
    assert summary(live).ship.verdict == "ship"
    ship = summary(live + answers("next", 0.9, G)[:80]).ship
    assert (ship.system, ship.verdict) == ("live", "too few questions")
    assert re.search(r"about ([\d,]+) to tell", ship.sentence)[1] == re.search(r"makes ([\d,]+)", ship.reasons[1])[1]
    assert "a report on it alone" in ship.reasons[-1]


def test_a_clear_gain_on_too_few_questions_is_not_called_luck(summary):
    assert "a verdict takes at least 30" in summary(answers("x", G[:20], G[:20])).ship.sentence


def test_a_handful_of_validation_answers_does_not_choose(tmp_path):
    few, test = (G[:8], G[:8], RIGHT[:8]), {"base": (0.9, G, RIGHT), "rlmf": (CLOSE, G, RIGHT)}
    ship = summary_of(run(tmp_path, {"base": few, "rlmf": few}, test)).ship
    assert (ship.system, ship.chosen_on, ship.verdict) == ("rlmf", "half", "ship")


def test_a_fall_in_accuracy_counts_on_whichever_half_it_shows(summary):
    first = np.array([in_first_half(Answer(**row)) for row in answers("rlmf", G, G)])
    ship = summary(answers("sft", 0.9, G, RIGHT) + answers("rlmf", CLOSE, G, RIGHT & ~first)).ship
    assert (ship.system, ship.verdict, "accuracy fell" in ship.sentence) == ("rlmf", "do not ship", True)


def test_validation_answers_certify_nothing(tmp_path):
    ship = summary_of(run(tmp_path, {"rlmf": (CLOSE, G, RIGHT)}), split="validation").ship
    assert (ship.system, ship.verdict) == ("rlmf", "too few questions")


@pytest.mark.parametrize(
    ("rows", "system", "verdict"),
    [
        (answers("x", G[:20], G[:20]), "x", "too few questions"),
        (answers("x", G, G, used_to_choose=True), "x", "too few questions"),
        (answers("x", G, G)[:100] + answers("x", G, G, failure="HTTP 500")[100:], "x", "do not ship"),
        ([row | {"correct": None} for row in answers("x", G, G)], "x", "ship"),
        (answers("x", G, G, correct=False), "x", "do not ship"),
        ([{"sentences": [{"text": "Lima.", "expressed": 0.5}]}], None, "too few questions"),
        (plain("base"), None, "do not ship"),
        (answers("rewritten", G, G, expressed_by="map", hedge_map="ours"), None, "do not ship"),
        (answers("numeric", G, G) + answers("sft", LOOSE, G), "sft", "ship"),
    ],
)
def test_odd_answers_get_a_verdict_with_a_reason(summary, rows, system, verdict):
    ship = summary(rows).ship
    assert (ship.system, ship.verdict, bool(ship.reasons)) == (system, verdict, True)


def test_a_dataset_on_which_it_fails_is_named(summary):
    rows = answers("x", G, G) + answers("x", G, G, first=400) + answers("x", 0.9, G[:60], first=800, dataset="sums")
    ship = summary(rows).ship
    assert (ship.verdict, "its confidence for sums" in ship.reasons[-1]) == ("ship", True)


@pytest.mark.parametrize("name", ["trained", "audit"])
def test_a_run_of_the_release_gets_a_verdict(name):
    found = summary_of(Path(__file__).parents[1] / "released" / name)
    assert (found.ship.system in {"sft", "rlmf", "big"}, found.ship.verdict != "ship") == (True, True)
    assert ({each.on for each in found.handover}, found.token_floors) == ({"confidence"}, [])


def test_the_first_screen_and_the_terminal_hold_the_verdict_the_floor_and_the_notes(cli, tmp_path):
    def scored(system, stated, **more):
        rows = answers(system, CLOSE, G, RIGHT, readout="fitted", **more)
        for row, c, fitted, tokens in zip(rows, stated, CLOSE, LOOSE, strict=True):
            row["readouts"] = {"tokens": [tokens], "fitted": [fitted]} | ({} if c is None else {"sampled": [c]})
            row["p_correct"] = 0.99 if row["correct"] else 0.01
        write(tmp_path / f"eval/{system}/d.jsonl", rows)

    scored("base", [None] * 300, expressed_by="tokens")
    scored("rlmf", [0.9] * 300)
    write(tmp_path / "eval/rewritten/d.jsonl", answers("rewritten", G, G, expressed_by="map", hedge_map="ours"))
    for system in ("base", "rlmf"):
        notes = [f"A note on <{system}>."]
        calibration = Calibration(readout="fitted", engine="hosted", sampling=Sampling(), notes=notes)
        calibration.save(tmp_path / f"eval/{system}/calibration.json")
    printed = cli("report", tmp_path, "-o", tmp_path).stdout
    summary, page = json.loads((tmp_path / "summary.json").read_text()), (tmp_path / "report.html").read_text()
    base, rlmf, _ = sorted(summary["results"], key=lambda result: summary["systems"].index(result["system"]))
    first_screen = page.partition("<header>")[2].partition("</header>")[0]

    assert summary["ship"]["sentence"].startswith("Ship the untrained model (base) with the fitted read-out: ")
    assert rlmf["cmfg_star_by_readout"].keys() == {"sampled", "tokens", "fitted"}
    assert [base[f"p_correct_{name}"] for name in ("ece", "brier", "auroc")] == pytest.approx([0.01, 0, 1], abs=1e-3)
    for text in (printed, first_screen):
        assert summary["ship"]["sentence"] in text
        assert f"the base model scores {base['cmfg_star_by_readout']['fitted']:.3f} with the fitted read-out" in text
        assert summary["what_training_buys"] in text
    for text in (printed, page):
        assert f"{rlmf['cmfg_star_by_readout']['sampled']:.3f}" in text
        assert text.count("A note on") == 2
    assert "rewritten" not in first_screen
    assert not any(line.startswith("rewritten  ") for line in printed.splitlines())

    shutil.copy(tmp_path / "summary.csv", tmp_path / "eval/base/calibration.json")
    assert summary_of(tmp_path).ship.readout == "fitted"


def test_answers_on_other_data_show_their_own_notes_and_the_runs_read_out_ships(tmp_path):
    for dataset, file, readout in (("a", "a.calibration.json", "tokens"), ("b", "calibration.json", "fitted")):
        write(tmp_path / f"eval/x/{dataset}.jsonl", answers("x", G, G, dataset=dataset))
        Calibration(readout=readout, engine="hosted", sampling=Sampling(), notes=[file]).save(
            tmp_path / "eval/x" / file
        )
    found = summary_of(tmp_path)
    assert [each.readout_notes for each in found.results] == [["a.calibration.json"], ["calibration.json"]]
    assert found.ship.readout == "fitted"


def test_the_tables_fit_80_columns_with_every_figure_whole(report, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    rows = [row for name in ("an/organisation-and-a-long-name-" * 3, "b") for row in answers(name, CLOSE, G)]
    summary, printed, _ = report([row | {"question": row["question"] * 30, "readout": "expected"} for row in rows])
    assert max(len(line) for line in printed.splitlines() if "  " in line or "─" in line) <= 80
    gain = summary["results"][0]["gain_over_constant"]
    assert "{:+.3f} [{:+.3f}, {:+.3f}]".format(gain["value"], *gain["interval"]) in printed


def test_a_read_out_that_a_few_answers_lack_keeps_its_score(summary):
    rows = [row | {"readouts": {"tokens": [g]}} for row, g in zip(answers("x", 0.5, G), G, strict=True)]
    rows[0]["readouts"] = None
    assert 0.98 < summary(rows).results[0].cmfg_star_by_readout["tokens"] < 1
