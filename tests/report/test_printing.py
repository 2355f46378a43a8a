import re

from rlmf.cli.printing import print_findings
from rlmf.metrics.bootstrap import Estimate
from rlmf.metrics.findings import Findings, Group
from tests.report.rows import G, answers, write

ESCAPES = "\x1b]0;title\x07\x9b2J"


def test_no_name_in_a_probes_table_steers_the_terminal(capsys):
    group = Group(dataset=f"d{ESCAPES}", condition=f"c{ESCAPES}", n=1, figures={f"f{ESCAPES}": Estimate(1, None)})
    print_findings(Findings(probe="p", model="m", settings={}, groups=[group]))
    printed = capsys.readouterr().out
    assert (printed.count("]0;title"), set(printed) & set("\x1b\x07\x9b")) == (3, set())


def test_nothing_in_the_answers_or_a_path_steers_the_terminal(cli, tmp_path):
    fields = dict.fromkeys(("dataset", "question", "judge", "split"), ESCAPES)
    rows = answers(f"a{ESCAPES}", G, **fields) + answers(f"b{ESCAPES}", G, **fields | {"judge": "other"})
    rows[0] |= {"failure": ESCAPES}
    done = cli("report", write(tmp_path / f"{ESCAPES}.jsonl", rows), "-o", tmp_path / f"out{ESCAPES}")
    assert (done.returncode, set(done.stdout + done.stderr) & set("\x1b\x07\x9b")) == (0, set())


def test_a_lone_models_name_is_not_folded(report):
    _, printed, _ = report(answers("SmolLM2-135M-Instruct", G, readout="fitted"))
    assert "SmolLM2-135M-I" not in printed.replace("SmolLM2-135M-Instruct", "")
    assert f"fitted {(G > 0.5).mean():.1%} 1.000" in " ".join(printed.split())


def test_each_read_out_has_one_row(report):
    rows = answers("x", G, readout="fitted")
    _, printed, _ = report(
        [row | {"readouts": {"tokens": [0.5], "fitted": [g]}} for row, g in zip(rows, G, strict=True)]
    )
    assert re.findall(r"^(?:x +)?(fitted|tokens)  ", printed, re.MULTILINE) == ["fitted", "tokens"]


def test_a_system_that_is_named_as_its_dataset_is_named_once(report):
    _, printed, page = report(answers("logs", G, dataset="logs", signals={"p_true": 0.5}))
    assert "Handing over: logs. " in printed
    assert "logs on logs" not in printed + page
