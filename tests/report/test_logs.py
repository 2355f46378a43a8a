"""Answers that state no confidence, answers of several sentences, categories, and the review sheet."""

import csv

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from rlmf.analysis.cautions import kind_of
from rlmf.analysis.evidence import read_evidence
from rlmf.analysis.gate import falls_in
from rlmf.analysis.shipped import SummaryExcerpt
from rlmf.analysis.summarising import summarise
from rlmf.report.outputs import remove_report
from rlmf.report.review import labels_in, write_sheet
from rlmf.support.errors import UserError
from tests.report.rows import G, answers, run_folder, summary_of, write

V = np.tile([0.95, 0.85, 0.4, 0.2], 100)
COURTESY = {"text": "I hope this helps!"}


def logs(key, values=V, *, first=0, labelled=True, **more):
    """A sure claim, one with the given value, and a courtesy."""
    return [
        {"id": f"r{n}", "question": f"Q{n}?", "correct": bool(value > 0.5) if labelled else None}
        | {"sentences": [{"text": "Peru is large.", key: 1.0}, {"text": f"It has {n} lakes.", key: value}, COURTESY]}
        | more
        for n, value in enumerate(map(float, values), start=first)
    ]


def sheet(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save(path, rows, delimiter=","):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)


def reviewed(rows, folder):
    """The answers with the labels that were typed, once their sheet is written."""
    evidence = read_evidence([write(folder / "a.jsonl", rows)], "test", labels=lambda each: labels_in(folder, each))
    write_sheet(evidence.reported, evidence.typed)
    return {answer.id: answer.correct for answer in evidence.reported[0].answers}


@pytest.mark.parametrize("key", ["intrinsic", "grounded"])
def test_a_signal_stands_in_for_a_missing_confidence_and_gets_no_cmfg(summary, key):
    found = summary(logs(key))
    [result], [handover], [signal] = found.results, found.handover, found.signals
    assert (result.cmfg_star, result.readable, result.signal, result.auroc, result.doubtful) == (
        None,
        None,
        key,
        1,
        0.5,
    )
    assert (handover.on, handover.threshold, signal.spread) == (key, 0.41, [0, 0.25, 0.25, 0, 0.5])
    assert (result.warnings, found.ship.system, found.ship.verdict) == ([], None, "not measured")
    assert SummaryExcerpt.model_validate(found.model_dump()).threshold is None


@pytest.mark.parametrize("mark", [{"expressed_by": "tags"}, {"system": "rlmf"}, {"text": "<sentence>Peru is"}], ids=str)
def test_g_does_not_rescue_a_model_that_failed_its_format(summary, mark):
    rows = logs("intrinsic", system=mark.get("system"))
    found = summary([rows[0] | mark, *rows[1:]])
    assert (found.results[0].cmfg_star, found.handover[0].threshold, found.ship.verdict) == (0, None, "do not ship")


def test_nor_does_it_in_a_run(tmp_path):
    assert summary_of(run_folder(tmp_path, {"x": logs("intrinsic")})).results[0].cmfg_star == 0


def test_in_a_mix_each_answer_has_its_best_signal_and_one_with_none_is_handed_over(summary):
    bare = [{"id": "bare", "text": "Lima.", "correct": True}]
    found = summary(logs("intrinsic") + logs("grounded", V[:200], first=400) + bare)
    assert (found.results[0].signals_used, found.handover[0].on) == ({"intrinsic": 400, "grounded": 200}, "mixed")
    assert [(each.signal, each.n, each.auroc.value) for each in found.signals] == [
        ("intrinsic", 400, 1),
        ("grounded", 200, 1),
    ]
    assert list(map(kind_of, found.results[0].warnings)) == ["No signal", "Mixed signals"]


def test_a_better_signal_is_pointed_out_and_can_be_preferred(tmp_path):
    rows, noise = logs("grounded"), np.random.default_rng(0).random(len(V))
    for row, g in zip(rows, noise, strict=True):
        row["sentences"][0]["intrinsic"] = g
    file = write(tmp_path / "a.jsonl", rows)
    found = summary_of(file)
    assert found.results[0].auroc == pytest.approx(roc_auc_score(V > 0.5, noise))
    assert any("--signal grounded" in reason for reason in found.ship.reasons)
    [handover] = summarise(read_evidence([file], "test", signal="grounded"), None).handover
    assert (handover.on, handover.threshold) == ("grounded", 0.41)
    with pytest.raises(UserError, match="They have g, grounded"):
        read_evidence([file], "test", signal="p_true")


def test_a_p_correct_decides_only_where_it_joins_two_signals(summary):
    rows = [row | {"p_correct": 0.5} for row in logs("grounded")]
    refusal = {"id": "no", "question": "Q?", "text": "I don't know.", "p_correct": 0.0}
    [handover] = summary([*rows, refusal]).handover
    assert (handover.on, handover.threshold) == ("grounded", 0.41)
    for row in rows:
        row["sentences"][0]["intrinsic"] = 1.0
    assert summary(rows).handover[0].on == "p_correct"


def test_a_model_that_was_asked_for_a_confidence_and_has_none_is_told_why_it_does_not_ship(summary):
    ship = summary(logs("intrinsic", expressed_by="none")).ship
    assert (ship.verdict, ship.reasons[-1].startswith("Do not ship: the model has no")) == ("do not ship", True)


def test_the_gate_compares_logs_that_have_no_labels(summary):
    def falls(rows):
        return falls_in(summary(logs("grounded", V[:40], labelled=False, system="old") + rows), 0)

    same = logs("grounded", V[:40], labelled=False, system="new")
    assert falls(same) == []
    assert "grounded is worse by 0.300" in falls(logs("grounded", V[:40] / 2, labelled=False, system="new"))[0]
    assert "20 of its 40 answers have no signal" in falls([r | {"sentences": []} for r in same[:20]] + same[20:])[0]


def test_the_gate_goes_by_the_preferred_signal_though_the_ids_have_shifted(tmp_path):
    old, new = logs("grounded", V[:40], system="old"), logs("grounded", V[:40][::-1], system="new")
    for before, now in zip(old, new, strict=True):
        now |= {"id": f"new-{now['id']}", "correct": before["correct"]}
        before["sentences"][0]["intrinsic"] = now["sentences"][0]["intrinsic"] = 1.0
    found = summarise(read_evidence([write(tmp_path / "a.jsonl", old + new)], "test", signal="grounded"), None)
    assert "its AUROC is worse by 1.000" in " ".join(falls_in(found, 0))


def test_the_page_of_logs_without_labels_says_what_cannot_be_concluded(report):
    summary, printed, page = report(logs("intrinsic", V[:40], labelled=False, samples=["a"] * 4))
    assert [each["handed_over"] for each in summary["handover"][0]["trade_off"] if each["threshold"] == 0.5] == [0.5]
    for text in (printed, page):
        assert "By g, 20 of 40 answers have a doubtful claim" in text
        assert "Without labels, nothing shows" in text
        assert "g takes 4 further answers, and the judge" in text
        assert "best constant" not in text
    assert '<span class="unscored" dir="auto">I hope this helps!' in page
    assert "<b>g 0.20</b>" in page


def test_logs_with_a_read_out_and_no_samples_are_reported_by_that(summary):
    rows = [row | {"below_threshold": n % 4 == 0} for n, row in enumerate(logs("expressed", expressed_by="tokens"))]
    found = summary(rows)
    assert found.ship.sentence.startswith("By confidence, 200 of 400 answers have a doubtful claim")
    assert (found.ship.system, found.results[0].below_threshold, found.handover[0].threshold) == (None, 0.25, 0.41)


def test_labels_alone_give_an_accuracy_and_no_threshold(report):
    summary, _, page = report([{"id": n, "text": "Lima.", "correct": n > 0, "category": "ab"[n % 2]} for n in range(4)])
    assert (summary["results"][0]["accuracy"], summary["handover"]) == (0.75, [])
    assert "hold no signal" in page
    assert "unreadable" not in page.partition("</style>")[2]


def test_the_hand_over_sees_the_weakest_claim_and_a_courtesy_counts_in_no_figure(summary):
    rows = logs("expressed")
    for row in rows:
        row["sentences"] = [each | {"intrinsic": each["expressed"]} for each in row["sentences"][:2]]
    found = summary([row | {"sentences": [*row["sentences"], COURTESY | {"expressed": 0.1}]} for row in rows])
    assert (found.handover[0].threshold, found.handover[0].over) == (0.41, "weakest")
    assert found.results[0].cmfg_star == pytest.approx(1)
    assert found.results == summary(rows).results


def test_the_figures_of_several_sentences_are_those_of_the_method(summary):
    random = np.random.default_rng(0)
    g = random.integers(0, 4, (60, 3)) / 3
    c, tokens = (np.clip(g + random.normal(0, noise, g.shape), 0, 1).round(1) for noise in (0.2, 0.6))

    def rows(values):
        return [
            {"id": n, "readouts": {"tokens": [0.9, *tokens[n]]}}
            | {
                "sentences": [COURTESY | {"expressed": 0.9}]
                + [
                    {"text": text, "expressed": values[n, place], "intrinsic": g[n, place]}
                    for place, text in enumerate(["It is big.", "It is old.", "it is OLD"])
                ]
            }
            for n in range(60)
        ]

    [result] = summary(rows(c)).results
    each = [spearmanr(a, b).statistic for a, b in zip(c, g, strict=True) if np.ptp(a) and np.ptp(b)]
    assert (result.within_answer_correlation, result.within_answer_n) == (pytest.approx(np.mean(each)), len(each))
    low, high = result.intervals["within_answer_correlation"]
    assert low < np.mean(each) < high
    assert (result.distinct_sentences, result.mfg) == (2, pytest.approx(1 - np.abs(c - g).mean()))
    assert result.gain_over_tokens.is_above_zero
    under_tokens = summary(rows(tokens)).results[0].cmfg_star
    assert result.gain_over_tokens.value == pytest.approx(result.cmfg_star - under_tokens)
    constants = [summary(rows(np.full(g.shape, level / 3))).results[0].cmfg_star for level in range(4)]
    assert result.constant_cmfg_star == pytest.approx(max(constants))


def test_results_are_broken_down_by_category(summary):
    names = ["Good", "good ", "bad", None]
    rows = [row | {"category": names[n % 4]} for n, row in enumerate(answers("x", V, np.full(400, 0.9), V > 0.5))]
    found = {each.category: each for each in summary(rows).results[0].categories}
    assert [(each.n, each.accuracy.value, each.handed_over) for each in found.values()] == [
        (200, 1, 0),
        (100, 0, 1),
        (100, 0, 1),
    ]
    assert (found["bad"].confidence, found["bad"].mfg, found[None].mfg) == pytest.approx((0.4, 0.5, 0.3))
    assert found["bad"].accuracy.interval == pytest.approx((0, 1 - 0.025**0.01))
    assert summary(answers("x", G)).results[0].categories == []


def test_the_review_sheet_puts_the_least_sure_first_and_runs_no_formula(tmp_path):
    rows = [{"id": "bare", "text": "Lima."}, *logs("grounded", [0.9, 0.2, 0.6], question='=HYPERLINK("x")')]
    reviewed(rows, tmp_path)
    found = sheet(tmp_path / "review.csv")
    assert [row["id"] for row in found] == ["r1", "r2", "r0", "bare"]
    first = [found[0][key] for key in ("question", "weakest_sentence", "value", "signal", "label")]
    assert first == ['\'=HYPERLINK("x")', "It has 1 lakes.", "0.2", "grounded", ""]


def test_what_is_typed_in_the_wrong_place_is_not_lost(tmp_path):
    rows, path = logs("grounded", [0.1, 0.2, 0.3, 0.4]), tmp_path / "review.csv"
    (tmp_path / "labels.json").write_text('{"mine": 1}')
    reviewed(rows, tmp_path)
    edits = [{"correct": "right"}, {"correct": "It has none."}, {"response": "Say this."}, {}]
    save(path, [row | edit for row, edit in zip(sheet(path), edits, strict=True)])
    saved = path.read_bytes()
    # The log has changed its mind on the last, and the grade that we wrote for it is no label.
    rows[3]["correct"] = True
    for _ in range(2):
        assert reviewed(rows, tmp_path) == {"r0": True, "r1": False, "r2": False, "r3": True}
        found = [(row["label"], row["typed under correct"]) for row in sheet(path)]
        assert found == [("right", ""), ("", "It has none."), ("", ""), ("", "")]
    assert [each.read_bytes() for each in (tmp_path / "review-kept").glob("*.csv")] == [saved]
    assert (tmp_path / "labels.json").read_text() == '{"mine": 1}'


def test_a_label_is_withdrawn_from_answers_that_were_stored_with_it(tmp_path):
    rows, path = logs("grounded", [0.9], label_from="review"), tmp_path / "review.csv"
    reviewed(rows, tmp_path)
    save(path, [row | {"label": "unsure"} for row in sheet(path)])
    assert reviewed(rows, tmp_path) == {"r0": None}


def test_what_is_typed_into_the_sheet_counts_and_is_never_lost(report, tmp_path):
    rows, path = logs("grounded", V[:8], labelled=False), tmp_path / "out/review.csv"
    report(rows)
    typed = [row | {"note": ""} for row in sheet(path)]
    typed[0] |= {"label": "wrong", "note": "made up"}
    save(path, typed, ";")
    remove_report(path.parent)
    [result] = report(rows)[0]["results"]
    assert (result["graded"], result["accuracy"], "Partly labelled" in map(kind_of, result["warnings"])) == (1, 0, True)
    assert sheet(path) == typed
