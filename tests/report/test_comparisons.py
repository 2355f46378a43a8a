"""Which system is the baseline, and which runs are pooled."""

import csv
import json
import os

import numpy as np
import pytest

from rlmf.analysis.conclusions import conclusions
from rlmf.models.saved import identity
from rlmf.support.errors import UserError
from tests.report.rows import G, answers, run_folder, summary_of, write

RIGHT = np.arange(120) % 10
TRAINING = {"model": "small", "sft.epochs": 1, "train.learning_rate": 1e-5}


def right_on(tenths, system, **more):
    return answers(system, G, correct=tenths > RIGHT, **more)


def pairs(summary):
    return [(each.system, each.baseline) for each in summary.differences]


def test_the_first_path_is_the_baseline_and_every_output_says_so(cli, tmp_path):
    paths = [write(tmp_path / f"{name}.jsonl", right_on(tenths, name)) for name, tenths in (("v9", 8), ("v10-old", 5))]
    done = cli("report", *paths, "-o", tmp_path / "out")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["headline"], summary["baseline"]) == ("v10-old", "v9")
    assert summary["differences"][0]["accuracy"]["value"] == pytest.approx(-0.3)
    for text in (done.stdout, (tmp_path / "out/report.html").read_text()):
        assert "The baseline is v9, which comes first." in text
        assert "Against v9, it fell by 30.0 points, from 80% to 50%." in text
    with (tmp_path / "out/summary.csv").open() as file:
        assert [(r["accuracy_baseline"], r["accuracy_change"]) for r in csv.DictReader(file)] == [
            ("", ""),
            ("v9", "-0.3"),
        ]


def test_a_file_named_before_a_run_is_the_baseline(tmp_path):
    run = run_folder(tmp_path / "run", {"a": right_on(5, "a")})
    assert summary_of(write(tmp_path / "z.jsonl", right_on(8, "z")), run).baseline == "z"


def test_in_a_run_the_first_evaluated_is_the_baseline(tmp_path):
    run = run_folder(tmp_path, {"z": right_on(8, "z"), "a": right_on(5, "a")})
    os.utime(run / "eval/a", (0, 0))
    assert pairs(summary_of(run)) == [("a", "z")]


def test_in_a_plain_folder_the_oldest_file_is_the_baseline(tmp_path):
    write(tmp_path / "a.jsonl", right_on(5, "a"))
    os.utime(write(tmp_path / "z.jsonl", right_on(8, "z")), (0, 0))
    assert pairs(summary_of(tmp_path)) == [("a", "z")]


@pytest.mark.parametrize("named", ["C", "c.jsonl"])
def test_a_baseline_can_be_named_by_its_system_or_its_path(cli, tmp_path, monkeypatch, named):
    monkeypatch.chdir(tmp_path)
    paths = [write(tmp_path / f"{name}.jsonl", right_on(5, name)) for name in "ac"]
    done = cli("report", *paths, "-o", "out", "--baseline", named)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert [(each["system"], each["baseline"]) for each in summary["differences"]] == [("a", "c")]
    assert (summary["headline"], "as --baseline names it" in done.stdout) == ("a", True)


def test_an_unknown_baseline_is_refused_with_the_names_there_are(summary):
    with pytest.raises(UserError, match="Name one of: a, c"):
        summary(right_on(5, "a") + right_on(5, "c"), baseline="b")


def test_questions_are_paired_though_their_row_numbers_have_shifted(summary):
    shifted = [row | {"id": str(int(row["id"]) + 1)} for row in right_on(8, "later")]
    [difference] = summary(right_on(8, "first") + shifted).differences
    assert (difference.labelled, difference.accuracy.interval, difference.cmfg_star.interval) == (120, (0, 0), (0, 0))


def test_an_ablation_is_a_system_of_its_own_beside_the_pooled_seeds(tmp_path):
    def run(name, seed, tenths, changed):
        rows = {"sft": right_on(8, "sft", seed=seed), "rlmf": right_on(tenths, "rlmf", seed=seed)}
        return run_folder(tmp_path / name, rows, TRAINING | changed | {"seed": seed})

    found = summary_of(run("z0", 0, 8, {}), run("a", 0, 2, {"train.k": 0}), run("z1", 1, 8, {}))
    main, ablation = "rlmf (train.k=unset)", "rlmf (train.k=0)"
    assert [(r.system, r.seeds, r.accuracy) for r in found.results] == [
        ("sft", 2, 0.8),
        (main, 2, 0.8),
        (ablation, 1, 0.2),
    ]
    assert pairs(found) == [(main, "sft"), (ablation, main), (ablation, "sft")]
    assert (found.headline, found.baseline, "not pooled: train.k is unset in" in found.notes[0]) == (
        ablation,
        main,
        True,
    )


def test_each_variant_is_judged_against_its_own_untrained_model(tmp_path):
    runs = [
        run_folder(tmp_path / model, {"base": right_on(tenths, "base"), "rlmf": right_on(5, "rlmf")}, {"model": model})
        for model, tenths in (("small", 5), ("large", 9))
    ]
    found = summary_of(*runs)
    assert [r.accuracy_baseline for r in found.results[2:]] == ["base (model=small)", "base (model=large)"]
    assert conclusions(found, "rlmf (model=large)")[2].answer == "Yes"


@pytest.mark.parametrize(
    ("other", "config", "systems"),
    [
        ({"seed": 1, "data": "600 questions, hash b"}, "data: {source: a.csv}", 1),
        ({"seed": 1, "weights": "abc"}, "data: {source: moved/a.csv, seed: 0}", 1),
        ({"seed": 1, "data": "600 questions, hash b"}, "data: {source: b.csv}", 2),
        ({"seed": 1, "data": "600 questions, hash b"}, "data: {source: a.csv, seed: 0}", 2),
        ({"seed": 1, "data": "700 questions, hash b"}, "data: {source: a.csv}", 2),
    ],
)
def test_other_splits_of_the_same_data_are_pooled_and_other_data_is_not(tmp_path, other, config, systems):
    first = TRAINING | {"seed": 0, "data": "600 questions, hash a"}
    a = run_folder(tmp_path / "a", {"rlmf": answers("rlmf", G)}, first, "data: {source: a.csv}")
    b = run_folder(tmp_path / "b", {"rlmf": answers("rlmf", G)}, first | other, config)
    assert len(summary_of(a, b).results) == systems


def test_a_borrowed_pre_sft_counts_as_what_it_was_trained_with(tmp_path):
    a = run_folder(tmp_path / "a", {"rlmf": answers("rlmf", G)}, TRAINING)
    borrowing = {"model": "small", "sft.from_run": str(a), "train.learning_rate": 1e-5, "seed": 1}
    assert summary_of(a, run_folder(tmp_path / "b", {"rlmf": answers("rlmf", G)}, borrowing)).results[0].seeds == 2


def test_models_that_are_evaluated_apart_from_their_runs_are_pooled_by_how_they_were_trained(tmp_path):
    def evaluated(name, changed):
        model = run_folder(tmp_path / name, {}, TRAINING | changed) / "train/model"
        write(model / "model.safetensors", [name])
        settings = {"model": str(tmp_path / name), "weights": identity(str(model))}
        return run_folder(tmp_path / f"eval-{name}", {"rlmf": answers("rlmf", G)}, settings)

    found = summary_of(evaluated("a", {"seed": 0}), evaluated("b", {"seed": 1}), evaluated("c", {"sft.epochs": 2}))
    assert [(r.system, r.seeds) for r in found.results] == [("rlmf (sft.epochs=1)", 2), ("rlmf (sft.epochs=2)", 1)]


def test_files_named_inside_runs_are_not_pooled_either_and_show_no_key(tmp_path):
    urls = {"a": "https://me:secret@a.example/v1", "b": "https://b.example/v1?key=secret"}
    runs = [run_folder(tmp_path / n, {"m": answers("m", G)}, {"endpoint.urls": [url]}) for n, url in urls.items()]
    found = summary_of(*(run / "eval/m/d.jsonl" for run in runs))
    assert found.systems == [f"m (endpoint.urls=https://{host}.example/v1)" for host in "ab"]
    assert "secret" not in found.model_dump_json()


def test_long_settings_that_look_alike_still_make_two_systems(tmp_path):
    settings = [{"instruction": f"{'Answer well. ' * 9}{word}{' Use tags.' * 9}"} for word in ("Be brief.", "Be long.")]
    runs = [run_folder(tmp_path / str(n), {"m": answers("m", G)}, each) for n, each in enumerate(settings)]
    assert summary_of(*runs).systems == ["m (instruction 1)", "m (instruction 2)"]


def test_with_a_damaged_record_the_configs_decide(tmp_path):
    for name in "ab":
        run_folder(tmp_path / name, {"m": answers("m", G)}, config=f"{{out: {name}, readout: {name}}}")
        (tmp_path / name / "run.json").write_text('{"stag')
    assert summary_of(tmp_path / "a", tmp_path / "b").systems == ["m (readout=a)", "m (readout=b)"]
