"""The command, and the files that it writes."""

import csv
import json
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlmf.core.tags import tag
from tests.report.rows import G, answers, summary_of, write

TENTHS = st.none() | st.integers(0, 10).map(lambda n: n / 10)
ROWS = st.fixed_dictionaries(
    {
        "system": st.sampled_from(["sft", "rlmf"]),
        "id": st.none() | st.integers(0, 15),
        "seed": st.sampled_from([None, 1]),
        "correct": st.none() | st.booleans(),
        "signals": st.fixed_dictionaries({"p_true": TENTHS}),
        "sentences": st.lists(
            st.fixed_dictionaries({"text": st.just("A."), "expressed": TENTHS, "intrinsic": TENTHS}), max_size=2
        ),
    }
)


@settings(max_examples=15)
@given(st.integers(1, 50).flatmap(lambda n: st.lists(ROWS, min_size=n, max_size=n)), st.integers(0, 9))
def test_row_order_changes_nothing_and_every_null_has_a_reason(tmp_path_factory, rows, seed):
    file = tmp_path_factory.getbasetemp() / "ordered.jsonl"
    summary = summary_of(write(file, rows))
    assert summary_of(write(file, np.random.default_rng(seed).permutation(rows))) == summary
    json.dumps(summary.model_dump(), allow_nan=False)
    for record in [*summary.results, *summary.differences, *summary.signals]:
        nulls = {name for name, value in record if value is None}
        assert nulls - {"split", "judge", "readout", "checkpoint"} == record.reasons.keys()


def test_shuffled_rows_give_the_same_files_byte_for_byte(report, tmp_path):
    def files(rows):
        report(rows)
        return {path.name: path.read_bytes() for path in (tmp_path / "out").rglob("*.*")}

    rows = answers("sft", G[::-1]) + answers("rlmf", G)
    first = files(rows)
    assert files(np.random.default_rng(0).permutation(rows)) == first
    plots = "expressed-against-intrinsic faithfulness-by-bin distribution-of-c distribution-of-g reliability"
    wanted = {f"d-{name}.svg" for name in [*plots.split(), "risk-against-coverage"]}
    assert first.keys() == {"report.html", "summary.json", "summary.csv", "review.csv", ".review.csv.sha256", *wanted}


def test_a_loss_against_pre_sft_is_shown_with_its_interval(report, tmp_path):
    summary, printed, page = report(answers("rlmf", np.abs(G - 0.1))[::-1] + answers("sft", G))
    assert summary["differences"][0]["cmfg_star"]["value"] == pytest.approx(-0.1)
    assert "What rlmf added over pre-SFT, paired: cMFG* -0.100 [-0.100, -0.100]" in page
    assert "rlmf over sft -0.100 [-0.100, -0.100] -0.100!" in " ".join(printed.split())
    assert all("--error-rate" in text for text in (printed, page))
    with (tmp_path / "out/summary.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["system"], row["baseline"], row["cmfg_star_difference"]) for row in rows] == [
        ("sft", "", ""),
        ("rlmf", "sft", "-0.1"),
    ]


def test_answers_that_were_never_scored_give_nulls_with_reasons(report):
    summary, _, page = report([{"text": "no tags"}, {"text": tag("Lima.", "0.5")}])
    [result] = summary["results"]
    assert (result["readable"], result["cmfg_star"], result["accuracy"]) == (0.5, None, None)
    assert "2 of 2 answers have no sentence with a g" in result["warnings"][0]
    assert result["reasons"]["cmfg_star"] in page
    assert page.count('"answer">Cannot tell<') == 3


def test_the_most_overconfident_answer_is_shown_first_and_shaded(report):
    _, _, page = report(answers("x", [1.0, 0.9, 0.5, 0.1], [0.9, 0.1, 0.2, 0.9]))
    shown = page.partition("The most overconfident first")[2].partition("<h4>")[0]
    assert shown.index("Q1?") < shown.index("Q2?") < shown.index("Q0?")
    assert "Q3?" not in shown
    assert shown.index("--c: 0.90") < shown.index("--c: 0.50")


def test_a_circular_score_is_marked_wherever_it_stands_and_carries_no_verdict(report, tmp_path):
    summary, printed, page = report(answers("sft", 0.5) + answers("rlmf", G, expressed_by="map", hedge_map="ours"))
    assert (summary["headline"], summary["results"][1]["beats_constant"]) == ("sft", False)
    assert summary["results"][1]["verdicts"]["beats_constant"]["answer"] == "cannot tell"
    assert summary["differences"][0]["circular"]
    assert '<th scope="row">rlmf<' not in page
    for text in (printed, page, (tmp_path / "out/report-plots/d-faithfulness-by-bin.svg").read_text()):
        assert "rlmf (circular)" in text


def test_what_a_model_or_a_user_wrote_stays_text_in_every_file(report, tmp_path):
    name, question = "=SUM(1)<script>$\\frac$\x1b[2J", "<script>[/bold]"
    _, printed, page = report(answers(name, G, question=question, dataset="../../@up", judge="-2+3 中"))
    assert question in printed
    assert "\x1b" not in printed
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    with (tmp_path / "out/summary.csv").open() as file:
        [row] = csv.DictReader(file)
    assert (row["system"], row["judge"]) == (f"'{name}", "'-2+3 中")
    plots = list(tmp_path.rglob("*.svg"))
    assert {plot.parent for plot in plots} == {tmp_path / "out/report-plots"}
    assert all("=SUM(1)<script>" in "".join(ElementTree.parse(plot).getroot().itertext()) for plot in plots)


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ('{"text": "Li', "not valid JSON"),
        ('{"id": 1}', "needs 'text' or 'sentences'"),
        ('{"text": "", "signals": {"p_true": "high"}}', "signals.p_true"),
        ('{"text": "", "note": "\\ud800"}', "cannot be stored"),
        ('{"text": "", "format": 2}', "Upgrade rlmf"),
        pytest.param('{"text": "", "seed": ' + "9" * 5000 + "}", "digits", id="a huge integer"),
    ],
)
def test_a_damaged_line_is_named_by_file_and_number(cli, tmp_path, line, fault):
    (tmp_path / "a.jsonl").write_text(f'{{"text": "Lima."}}\n\n{line}\n{{"text": "Oslo."}}\n')
    done = cli("report", tmp_path / "a.jsonl", "-o", tmp_path / "out")
    assert done.returncode == 2
    assert "a.jsonl, line 3: " in done.stderr
    assert fault in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "advice"), [(["--error-rate", "10"], "write 0.1"), (["-o", "a.jsonl"], "a.jsonl is a file")]
)
def test_a_mistaken_option_gets_advice(cli, tmp_path, monkeypatch, options, advice):
    monkeypatch.chdir(tmp_path)
    done = cli("report", write(tmp_path / "a.jsonl", answers("x", G)), "-o", "out", *options)
    assert (done.returncode, advice in done.stderr) == (2, True)


def test_the_command_runs_without_importing_torch(tmp_path):
    file = write(tmp_path / "a.jsonl", answers("x", G))
    command = [sys.executable, "-X", "importtime", "-m", "rlmf", "report", file, "-o", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "matplotlib" in imported
    assert "torch" not in imported
