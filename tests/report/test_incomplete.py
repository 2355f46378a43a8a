"""Answers that failed, were cut off, state no confidence or state it on another scale."""

import csv

import numpy as np
import pytest

from rlmf.analysis.cautions import kind_of
from rlmf.analysis.conclusions import conclusions
from rlmf.core.tags import tag
from tests.report.rows import G, answers, plain, run_folder, summary_of, write

FAILED = {"failure": "HTTP 400: too long", "text": "", "sentences": [], "correct": None}
CUT = {"truncated": True, "correct": None}


def with_first(count, change, rows):
    return [row | change for row in rows[:count]] + rows[count:]


def test_a_failed_answer_is_counted_and_enters_no_figure(summary):
    rows = answers("x", np.abs(G - 0.1), truncated=False)
    [found], [without] = summary(with_first(3, FAILED | {"correct": False}, rows)).results, summary(rows[3:]).results
    assert (found.n, found.failed, found.graded) == (120, 3, 117)
    counts = {"n", "questions", "failed", "warnings"}
    assert found.model_dump(exclude=counts) == without.model_dump(exclude=counts)
    assert "HTTP 400: too long" in found.warnings[0]


def test_failed_and_cut_answers_are_counted_everywhere_and_qualify_the_verdict(report, tmp_path):
    summary, printed, page = report(with_first(12, FAILED, with_first(30, CUT, answers("x", G, correct=True))))
    [result] = summary["results"]
    assert [result[key] for key in ("failed", "cut", "graded", "accuracy", "refused")] == [12, 18, 90, 1, 0]
    for text in (printed, page):
        assert "12 failed and 18 were cut off. So this may not hold for all of them." in text
    assert 'class="conclusion good"' not in page
    with (tmp_path / "out/summary.csv").open() as file:
        assert [(row["failed"], row["cut"]) for row in csv.DictReader(file)] == [("12", "18")]


def test_with_most_answers_missing_there_is_no_good_verdict(summary):
    verdicts = summary(with_first(70, FAILED, answers("x", G))).results[0].verdicts
    assert (verdicts.beats_constant.answer, verdicts.predicts_being_right.answer) == ("cannot tell",) * 2


def test_a_system_whose_every_answer_failed_is_still_reported(report):
    summary, _, page = report(answers("a", G) + answers("b", G, **FAILED))
    assert [summary["results"][1][key] for key in ("failed", "accuracy", "refused", "readable")] == [120, *[None] * 3]
    assert page.count('"answer">Cannot tell<') == 3


@pytest.mark.parametrize("change", [FAILED, CUT], ids=["failed", "cut"])
def test_no_fall_is_ruled_out_where_ungraded_answers_could_hide_one(summary, change):
    rows = plain("base", correct=True) + with_first(10, change, answers("rlmf", G, correct=True))
    fell = summary(rows).results[1].verdicts.accuracy_fell
    assert (fell.answer, "no grade for 10 questions" in fell.reason) == ("cannot tell", True)


def test_a_cut_answer_that_was_stored_with_a_grade_keeps_it(summary):
    [result] = summary(with_first(60, {"truncated": True, "correct": False}, answers("x", G, correct=True))).results
    assert (result.accuracy, any("graded as they stood" in each for each in result.warnings)) == (0.5, True)


def test_the_report_dates_its_samples(report):
    rows = answers("new", G, sampled_at="2026-03-02T10:00:00Z")
    rows[0]["sampled_at"], rows[1]["sampled_at"] = "2026-03-01T01:30:00+02:00", "yesterday"
    summary, printed, page = report(answers("old", G) + rows)
    assert [(r["first_sampled"], r["last_sampled"], r["undated"]) for r in summary["results"]] == [
        (None, None, 120),
        ("2026-02-28T23:30:00+00:00", "2026-03-02T10:00:00+00:00", 1),
    ]
    assert "old was sampled at an unknown time" in printed
    for text in (printed, page.partition("</header>")[0]):
        assert "2026-02-28 23:30 to 2026-03-02 10:00 UTC, and 1 at an unknown time" in text


def test_plain_answers_get_an_accuracy_and_nothing_about_confidence(report):
    summary, _, page = report(plain("base") + answers("sft", G / 2, G / 2, G > 0.5) + answers("rlmf", G))
    base = summary["results"][0]
    assert (base["accuracy"], base["warnings"]) == (np.mean(G > 0.5), [])
    assert [base[key] for key in ("cmfg_star", "readable", "brier")] + [base["verdicts"]["beats_constant"]] == [
        None
    ] * 4
    assert [each["system"] for each in summary["handover"]] == ["sft", "rlmf"]
    assert (summary["baseline"], summary["results"][2]["accuracy_baseline"]) == ("sft", "base")
    assert "under the base model" not in page


def test_a_prompt_stays_the_baseline_of_faithfulness_beside_plain_answers(summary):
    found = summary(plain("base") + answers("numeric", 0.5) + answers("sft", G))
    assert [(each.baseline, each.cmfg_star is None) for each in found.differences if each.system == "sft"] == [
        ("numeric", False),
        ("base", True),
    ]


@pytest.mark.parametrize(
    ("wrecked", "questions"), [({"correct": False}, 120), ({"correct": False}, 8), (CUT, 120)], ids=str
)
def test_a_pre_sft_that_wrecked_the_model_is_a_fall_on_the_first_screen(summary, wrecked, questions):
    trained = [row | wrecked | {"sentences": []} for name in ("sft", "rlmf") for row in answers(name, G)[:questions]]
    found = summary(plain("base", correct=True) + answers("numeric", G) + trained)
    assert (found.headline, conclusions(found, "rlmf")[2].answer, found.ship.verdict) == ("rlmf", "Yes", "do not ship")
    assert "The accuracy of pre-SFT fell" in found.notes[0]


def test_without_the_untrained_model_the_report_says_what_accuracy_is_compared_with(summary):
    found = summary(answers("sft", 0.5, correct=False) + answers("rlmf", G, correct=False))
    assert "Accuracy is compared with pre-SFT, for lack of the untrained model" in found.comparison
    assert "stayed the same, at 0%" in conclusions(found, "rlmf")[2].reason


def test_plain_answers_alone_make_a_report(report):
    assert "Does g predict being right?" in report(plain("base"))[2]


def test_plain_answers_do_not_hide_a_run_that_is_still_training(tmp_path):
    write(tmp_path / "eval/base/d.jsonl", plain("base"))
    write(tmp_path / "eval/rlmf/checkpoint-5/d.jsonl", answers("rlmf", G))
    assert summary_of(tmp_path).headline == "rlmf"


@pytest.mark.parametrize(
    ("rows", "top"),
    [
        (answers("x", 100 * G), 100),
        (answers("x", 10 * G), 10),
        (answers("x", G, 100 * G, G > 0.5), 100),
        (answers("x", G, text=tag("Lima.", "85%"), sentences=[{"text": "Lima.", "intrinsic": 0.5}]), 100),
    ],
)
def test_confidences_on_another_scale_get_no_score_and_the_scale_is_named(summary, rows, top):
    found = summary(rows)
    assert (found.results[0].cmfg_star, found.results[0].accuracy) == (None, np.mean(G > 0.5))
    first = conclusions(found, "x")[0]
    assert (first.answer, f"scale of 0 to {top}. " in first.reason) == ("Cannot tell", True)


def test_a_model_that_writes_percentages_in_a_run_keeps_its_score_and_the_scale_is_named(tmp_path):
    [result] = summary_of(run_folder(tmp_path, {"x": answers("x", 85)})).results
    assert (result.cmfg_star, kind_of(result.warnings[0])) == (0, "Another scale")
    assert "scale of 0 to 100" in result.verdicts.beats_constant.reason


def test_huge_signals_and_costs_are_reported(report):
    rows = answers("x", G, signal_tokens={"odds": 1e308})
    for row in rows:
        huge = 1e308 if row["correct"] else -1e308
        row["signals"] = {"odds": huge, "log_probability": huge, "sample_entropy": -huge}
    signals = {each["signal"]: each for each in report(rows)[0]["signals"]}
    assert ({each["auroc"]["value"] for each in signals.values()}, signals["odds"]["tokens"]) == ({1}, 1e308)
