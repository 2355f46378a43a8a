import json
import os
import subprocess
import sys

from tests.shared import REPOSITORY


def test_the_wheel_runs_smoke_outside_the_checkout(tmp_path):
    """The real model and the real judge, through every stage."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path / "site", REPOSITORY], check=True)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}, "text": True}
    where = subprocess.check_output([sys.executable, "-c", "import rlmf; print(rlmf.__file__)"], **options)
    assert where.startswith(str(tmp_path))

    done = subprocess.run([sys.executable, "-m", "rlmf", "run", "smoke"], capture_output=True, timeout=600, **options)
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "runs/smoke/summary.json").read_text())["results"]
    found = [(result["system"], bool(result["readable"]), result["graded"] > 0) for result in results]
    assert found == [("base", True, True), ("sft", True, True), ("rlmf", True, True)]


def test_the_method_the_help_and_the_report_load_no_torch():
    code = "import sys, rlmf, rlmf.cli.main, rlmf.report.write; rlmf.metrics.cmfg; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
