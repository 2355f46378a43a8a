import numpy as np

from rlmf.analysis.cautions import kind_of
from tests.report.rows import answers, summary_of, write

C = np.tile([0.95, 0.85, 0.4, 0.2], 100)
RIGHT = C > 0.5


def run(folder, validation, test=None):
    write(folder / "eval/rlmf/d.jsonl", test or answers("rlmf", C, C, RIGHT))
    write(folder / "eval/rlmf/validation/d.jsonl", validation)
    return folder


def test_the_threshold_is_fitted_on_validation_and_checked_on_test(tmp_path):
    test = answers("rlmf", C, C, RIGHT) + answers("rlmf", 7, C, True, first=400)
    [found] = summary_of(run(tmp_path, answers("rlmf", C, C, RIGHT, first=1000), test), error_rate=0.05).handover
    assert (found.fitted_on, found.fit_questions, found.named, found.error_rate) == ("validation", 400, True, 0.05)
    assert (found.threshold, found.coverage, found.check_answered, found.check_wrong) == (0.41, 0.25, 200, 0)


def test_test_labels_cannot_move_the_threshold_and_a_failed_check_is_warned_of(tmp_path):
    found = summary_of(run(tmp_path, answers("rlmf", C, C, RIGHT, first=1000), answers("rlmf", C, C, ~RIGHT)))
    assert (found.handover[0].threshold, found.handover[0].check_failed) == (0.41, True)
    assert "Hand-over check failed" in map(kind_of, found.results[0].warnings)


def test_questions_that_chose_the_checkpoint_or_stand_in_test_are_not_fitted_on(tmp_path):
    flagged = answers("rlmf", C, C, False, first=2000, used_to_choose=True)
    in_a_checkpoint, in_test = answers("rlmf", C, C, False, first=3000), answers("rlmf", C, C, False)
    write(tmp_path / "eval/rlmf/checkpoint-5/d.jsonl", in_a_checkpoint)
    run(tmp_path, answers("rlmf", C, C, RIGHT, first=1000) + flagged + in_a_checkpoint + in_test)
    [found] = summary_of(tmp_path).handover
    assert (found.fit_questions, found.threshold) == (400, 0.41)


def test_without_validation_answers_one_half_fits_and_the_other_checks(summary):
    [found] = summary(answers("x", C, C, RIGHT)).handover
    assert (found.fitted_on, found.named, found.error_rate, found.threshold) == ("half", False, 0.1, 0.41)
    assert found.fit_questions + found.check_questions == 400
    assert "one half" in found.reason


def test_a_file_with_both_splits_fits_on_one_and_reports_the_other(summary):
    found = summary(answers("x", C, C, RIGHT, split="test") + answers("x", C, C, RIGHT, first=1000, split="validation"))
    assert (found.results[0].n, found.handover[0].fitted_on) == (400, "validation")


def test_more_seeds_of_few_questions_are_no_more_evidence(summary):
    [found] = summary([row for seed in range(20) for row in answers("x", 0.95, C[:30], True, seed=seed)]).handover
    assert (found.threshold, found.outcome) == (None, "cannot tell")
    assert found.fit_questions < 30 < found.questions_needed


def test_it_says_so_when_no_threshold_keeps_to_the_rate(summary):
    [found] = summary(answers("x", C, C, np.arange(400) % 3 > 0)).handover
    assert (found.threshold, found.coverage, found.outcome) == (None, None, "none")


def test_nothing_is_fitted_where_every_question_chose(summary):
    [found] = summary(answers("x", C, C, RIGHT, used_to_choose=True)).handover
    assert (found.threshold, found.outcome, found.fit_questions) == (None, "cannot tell", 0)


def test_validation_answers_of_other_weights_are_not_fitted_on(tmp_path):
    run(tmp_path, answers("rlmf", C, C, RIGHT, first=1000, checkpoint=100), answers("rlmf", C, C, RIGHT, checkpoint=50))
    assert summary_of(tmp_path).handover[0].fitted_on == "half"


def test_the_threshold_rests_on_p_correct_where_there_is_one(tmp_path):
    def rows(first):
        stated = answers("rlmf", 0.9, C, RIGHT, first=first)
        return [row | {"p_correct": p} for row, p in zip(stated, [None, *C[1:]], strict=True)]

    [found] = summary_of(run(tmp_path, rows(1000), rows(0))).handover
    assert (found.on, found.threshold, found.provisional, found.coverage) == ("p_correct", 0.41, False, 199 / 400)
    by_threshold = {each.threshold: (each.handed_over, each.errors_left.value) for each in found.trade_off}
    assert (by_threshold[0.4], by_threshold[0.41]) == ((101 / 400, 100 / 299), (201 / 400, 0))


def test_with_few_labels_the_trade_off_is_shown_as_provisional(report):
    summary, printed, page = report(answers("x", C[:60], C[:60], RIGHT[:60]))
    [found] = summary["handover"]
    assert (found["threshold"], found["provisional"], found["provisional_threshold"]) == (None, True, 0.41)
    for text in (printed, page):
        assert "Provisional: the labels are too few" in text
        assert "Errors left" in text


def test_with_no_labels_the_share_handed_over_is_still_shown(summary):
    [found] = summary([row | {"correct": None} for row in answers("x", C, C)]).handover
    assert (found.provisional, {each.errors_left for each in found.trade_off}) == (True, {None})
    assert found.trade_off[0].handed_over == 0 < found.trade_off[-1].handed_over
