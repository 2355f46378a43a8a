import json

import pytest

from tests.report.rows import summary_of, write


@pytest.fixture
def summary(tmp_path):
    """The figures alone, without the time that plots take."""
    return lambda rows, **options: summary_of(write(tmp_path / "a.jsonl", rows), **options)


@pytest.fixture
def report(cli, tmp_path):
    def of(rows, *options):
        done = cli("report", write(tmp_path / "a.jsonl", rows), "-o", tmp_path / "out", *options)
        assert done.returncode == 0, done.stderr
        stored = json.loads((tmp_path / "out/summary.json").read_text(), parse_constant=pytest.fail)
        return stored, done.stdout, (tmp_path / "out/report.html").read_text()

    return of
