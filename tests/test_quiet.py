"""The libraries under a command add nothing to what it prints."""

import subprocess
import sys

import pytest

AT_EXIT = """
import gc, os, sys
from rlmf.support.environment import spare_the_collector

class Cycle:
    def __del__(self, write=os.write):
        write(1, b"collected")

spare_the_collector()
sys.modules[sys.argv[1]] = os
cycle = Cycle()
cycle.itself = cycle
gc.freeze()
"""


def test_a_run_prints_no_librarys_warning(finished):
    assert [line for line in (finished.parent / "stderr.txt").read_text().splitlines() if "Warning:" in line] == []


@pytest.mark.parametrize(("imported", "printed"), [("triton", "collected"), ("another", "")])
def test_the_last_collection_is_skipped_unless_triton_would_report_leaks(imported, printed):
    assert subprocess.check_output([sys.executable, "-c", AT_EXIT, imported], text=True) == printed
