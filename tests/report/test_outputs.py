"""What a report may replace in its folder, and the error rate that stands there."""

import json

import pytest
from matplotlib.figure import Figure

from rlmf.report.outputs import follow_config, name_rate, remove_report, standing_rate
from tests.report.rows import G, answers, write

ROWS = answers("x", G)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("summary.csv", "system,dataset,sales\nnorth,2024,12\n"),
        ("summary.json", '{"format": 1, "results": []}'),
        ("report.html", "<!doctype html><title>Quarterly report</title>"),
        ("report-plots/sales.svg", "<svg/>"),
        ("report-plots", "to do"),
        ("error-rate.json", "[0.2]"),
    ],
)
def test_a_users_file_is_refused_before_anything_is_written(cli, tmp_path, name, text):
    file = tmp_path / "out" / name
    file.parent.mkdir(parents=True)
    file.write_text(text)
    done = cli("report", write(tmp_path / "a.jsonl", ROWS), "-o", tmp_path / "out", "--error-rate", "0.2")
    assert (done.returncode, name.partition("/")[0] in done.stderr) == (2, True)
    assert contents(tmp_path / "out") == {name: text.encode()}


def test_overwrite_replaces_a_users_file(report, tmp_path):
    write(tmp_path / "out/summary.json", [{"mine": True}])
    assert report(ROWS, "--overwrite")[0]["headline"] == "x"


def test_a_rerun_replaces_our_plots_and_keeps_the_users(report, tmp_path):
    report(answers("x", G, dataset="first"))
    mine = tmp_path / "out/report-plots/d-reliability.svg"
    Figure(figsize=(4.3, 3)).savefig(mine)
    drawn = mine.read_bytes()
    report(ROWS)
    assert not list(mine.parent.glob("first-*"))
    assert (mine.read_bytes(), len(list(mine.parent.iterdir()))) == (drawn, 7)
    remove_report(tmp_path / "out")
    assert contents(tmp_path / "out") == {"report-plots/d-reliability.svg": drawn}


def test_our_spreadsheet_with_a_column_of_the_users_is_the_users(report, cli, tmp_path):
    report(ROWS)
    sheet = tmp_path / "out/summary.csv"
    sheet.write_text("".join(f"{line},checked\n" for line in sheet.read_text().splitlines()))
    assert cli("report", tmp_path / "a.jsonl", "-o", tmp_path / "out").returncode == 2


def test_a_named_error_rate_stands_until_another_is_named(report, tmp_path):
    def rate(*options):
        [handover] = report(ROWS, *options)[0]["handover"]
        return handover["error_rate"], handover["named"]

    assert rate("--error-rate", "0.02") == (0.02, True)
    remove_report(tmp_path / "out")
    assert rate() == (0.02, True)
    assert rate("--error-rate", "0.3") == (0.3, True)


def test_a_configs_rate_is_taken_only_when_it_changes(tmp_path):
    def after_a_run_with(rate):
        follow_config(tmp_path, rate)
        return standing_rate(tmp_path, [])

    assert [after_a_run_with(None), after_a_run_with(0.1)] == [None, 0.1]
    name_rate(tmp_path, 0.02)
    assert list(map(after_a_run_with, [0.1, None, 0.1, 0.2])) == [0.02, 0.02, 0.02, 0.2]


def test_a_rate_that_only_the_summary_holds_outlives_it(tmp_path):
    summary = {"format": 1, "headline": "x", "handover": [{"error_rate": 0.02, "named": True}]}
    (tmp_path / "summary.json").write_text(json.dumps(summary, indent=2))
    (tmp_path / "config.yaml").write_text("evaluate: {error_rate: 0.1}")
    follow_config(tmp_path, 0.1)
    remove_report(tmp_path)
    assert standing_rate(tmp_path, []) == 0.02


def test_a_report_in_another_folder_keeps_to_the_strictest_rate_of_its_runs(tmp_path):
    for run, rate in {"a": 0.2, "b": 0.05}.items():
        (tmp_path / run / "eval").mkdir(parents=True)
        name_rate(tmp_path / run, rate)
    assert standing_rate(tmp_path / "out", [tmp_path / "a", tmp_path / "b"]) == 0.05
