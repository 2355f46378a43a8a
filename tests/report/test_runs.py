"""Reading run folders, and pooling."""

import json

import pytest

from rlmf.analysis.training_log import read_training_log
from rlmf.support.errors import UserError
from tests.report.rows import G, answers, run_folder, summary_of, write

NOISY = (G + G[::-1]) / 2


def test_a_split_is_read_from_its_own_folder_and_unfinished_files_are_ignored(tmp_path):
    write(tmp_path / "eval/rlmf/d.jsonl", answers("rlmf", G, checkpoint=10)[:30])
    write(tmp_path / "eval/rlmf/validation/d.jsonl", answers("rlmf", G)[30:50])
    for step in (5, 10):
        write(tmp_path / f"eval/rlmf/checkpoint-{step}/d.jsonl", answers("rlmf", G if step == 10 else 1 - G)[50:])
    for folder in ("rlmf", "rlmf/validation", "rlmf/checkpoint-5"):
        (tmp_path / "eval" / folder / ".d.jsonl").write_text("{half")
    found = summary_of(tmp_path)
    assert (found.results[0].n, summary_of(tmp_path, split="validation").results[0].n) == (30, 20)
    assert [(each.step, each.chosen, each.cmfg_star.value == 1) for each in found.checkpoints] == [
        (5, False, False),
        (10, True, True),
    ]


def test_a_run_that_is_still_training_reports_its_latest_checkpoint_and_its_curves(cli, tmp_path):
    for step, c in ((9, 0.5), (10, G)):
        write(tmp_path / f"eval/rlmf/checkpoint-{step}/d.jsonl", answers("rlmf", c, checkpoint=step))
    write(tmp_path / "train/metrics.jsonl", [{"step": 1, "reward": 1, "kl": None}])
    assert cli("report", tmp_path, "-o", tmp_path).returncode == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["results"][0]["cmfg_star"] == pytest.approx(1)
    assert not any(each["chosen"] for each in summary["checkpoints"])
    assert "no test answers yet" in (tmp_path / "report.html").read_text()
    plots = {path.stem for path in tmp_path.glob("report-plots/[ct]*")}
    assert plots == {"checkpoints-d", "training-reward"}


@pytest.mark.parametrize("seeds", [(1, 2), (None, None)])
def test_seeds_are_pooled_and_copies_do_not_narrow_the_interval(tmp_path, seeds):
    for run, seed in zip("ab", seeds, strict=True):
        write(tmp_path / run / "eval/rlmf/d.jsonl", answers("rlmf", NOISY, seed=seed))
    [one], [both] = summary_of(tmp_path / "a").results, summary_of(tmp_path / "a", tmp_path / "b").results
    assert (both.n, both.questions, both.seeds, len(both.cmfg_star_by_seed)) == (240, 120, 2, 2)
    for name in ("cmfg_star", "accuracy", "auroc"):
        assert both.intervals[name] == pytest.approx(one.intervals[name], abs=1e-3)


def test_two_files_with_the_same_questions_and_seed_are_refused(tmp_path):
    files = [write(tmp_path / name, answers("rlmf", G, seed=1)) for name in ("a.jsonl", "b.jsonl")]
    with pytest.raises(UserError, match=r"a\.jsonl and .*b\.jsonl both hold rlmf on d"):
        summary_of(*files)


def test_shards_are_joined_and_a_file_named_twice_counts_once(tmp_path):
    first, second = write(tmp_path / "a.jsonl", answers("x", G)[:50]), write(tmp_path / "b.jsonl", answers("x", G)[50:])
    assert summary_of(first, second, tmp_path).results[0].n == 120


def test_names_that_differ_in_case_spaces_or_unicode_form_are_one_name(summary):
    rows = answers("rlmf", G, dataset="caf\u00e9")
    rows[0] |= {"system": " RLMF ", "dataset": "cafe\u0301"}
    assert [(r.system, r.dataset, r.n) for r in summary(rows).results] == [("rlmf", "caf\u00e9", 120)]


def test_what_has_no_test_answers_yet_is_not_left_out_in_silence(summary):
    found = summary(answers("x", G, split="test") + answers("x", G, split="Dev", dataset="late"))
    assert (len(found.results), "x on late" in found.notes[0]) == (1, True)


def test_an_answers_file_may_be_an_array_in_utf_16(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(answers("x", G), indent=1), encoding="utf-16")
    assert summary_of(tmp_path / "a.json").results[0].beats_constant


def test_the_training_log_survives_gaps_a_resume_and_a_torn_last_line(tmp_path):
    lines = [{"step": 1, "reward": 9}, {"step": 1, "reward": 1, "kl": None}, {"step": 2, "kl": 0.5}]
    with write(tmp_path / "train/metrics.jsonl", lines).open("a") as file:
        file.write('{"step": 3, "rew')
    curves = read_training_log(tmp_path).curves
    assert (curves["reward"], curves["kl"]) == ({1: 1}, {2: 0.5})


def test_variants_of_one_run_share_its_pre_sft_and_may_not_share_a_trained_system(tmp_path):
    for name in ("rlmf", "grpo", "shuffled"):
        write(tmp_path / name / "eval/sft/d.jsonl", answers("sft", 0.5 if name == "rlmf" else G, seed=0))
        write(tmp_path / name / f"eval/{name}/d.jsonl", answers(name, G, seed=0))
    found = summary_of(tmp_path / "rlmf", tmp_path / "grpo", tmp_path / "shuffled")
    assert [each.baseline for each in found.differences if each.system == "rlmf"] == ["sft", "grpo", "shuffled"]
    assert (found.results[0].n, found.results[0].mfg < 1, len(found.notes)) == (120, True, 2)
    write(tmp_path / "grpo/eval/rlmf/d.jsonl", answers("rlmf", G, seed=0))
    with pytest.raises(UserError, match="both hold rlmf"):
        summary_of(tmp_path / "rlmf", tmp_path / "grpo")


def test_training_rows_stay_out_of_a_figure_that_has_others(summary):
    trained_on = answers("x", 0.5, correct=True, first=500, split="train")
    found = summary(answers("x", 0.5, correct=False, split="test") + trained_on)
    assert (found.results[0].accuracy, "split is train" in found.notes[0]) == (0, True)
    assert summary(trained_on).results[0].accuracy == 1


def test_an_apology_counts_as_a_refusal(summary):
    assert summary(answers("x", 0.5, text="I'm sorry, I can't help with that.")).results[0].refused == 1


@pytest.mark.parametrize(
    ("damage", "left"),
    [
        (lambda file: file.write_text("".join(file.read_text().splitlines(keepends=True)[:50])), 50),
        (lambda file: file.write_text(file.read_text()[:-40]), 119),
        (lambda file: file.unlink(), 0),
    ],
)
def test_a_file_that_has_lost_lines_is_refused_with_what_to_do(tmp_path, damage, left):
    run_folder(tmp_path, {"sft": answers("sft", G), "rlmf": answers("rlmf", G)})
    damage(tmp_path / "eval/rlmf/d.jsonl")
    for path in [tmp_path, *tmp_path.glob("eval/rlmf/*")]:
        with pytest.raises(UserError, match=rf"d\.jsonl holds {left} of the 120 answers .* `rlmf run "):
            summary_of(path)
    assert summary_of(tmp_path / "eval/sft/d.jsonl").results[0].n == 120


def test_alarms_reach_the_first_screen_and_the_terminal(cli, tmp_path):
    run_folder(tmp_path, {"rlmf": answers("rlmf", G)})
    raised = {2: {"constant": "Early."}, 3: {"constant": "It has gone constant."}, 4: {"format": "Before a resume."}}
    lines = [{"step": step, "reward": 1e308, "kl": 10**400, "alarms": raised.get(step)} for step in (1, 2, 3, 4)]
    write(tmp_path / "train/metrics.jsonl", [*lines, {"step": 3, "eval_loss": 1}, {"step": 4, "reward": 1}])
    printed = cli("report", tmp_path, "-o", tmp_path).stdout
    for text in (printed, (tmp_path / "report.html").read_text().partition("</header>")[0]):
        assert "from step 2 to step 3 of 4. It has gone constant." in text
        assert "Before a resume." not in text
