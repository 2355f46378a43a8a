import html
import json
import os
import re
import shutil
import subprocess

import pytest

from rlmf.report.write import write_report
from tests.report.rows import G, answers, write

HOSTILE = "<script>document.title = 'ran'</script><img src=x onerror=\"document.title = 'ran'\">"
# The report has no script, so a page around it does the measuring.
FRAMES = """
<iframe src="report.html" width="1280" height="720"></iframe>
<iframe src="report.html" width="375" height="720"></iframe>
<pre></pre>
<script>
onload = () => document.querySelector("pre").textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => {
    const all = selector => [...page.querySelectorAll(selector)];
    all("details").forEach(each => each.open = true);
    return {
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      answers: all(".answer").map(each => each.textContent),
      verdict_ends: page.querySelector("h1").getBoundingClientRect().bottom,
      drawn: all("img").map(each => each.naturalWidth > 0),
      outside: all("script, link, [src]:not([src^='data:']), [href]:not([href^='#'])").length,
      dead_links: all("a").filter(each => !page.querySelector(each.hash)).length,
      shades: new Set(all(".example .sentence").map(each => getComputedStyle(each).backgroundColor)).size,
      text: page.body.innerText,
    };
  }));
</script>
"""


@pytest.fixture
def chromium(tmp_path):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files"
    # Chromium's sandbox does not start as root.
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    return [program, *flags.split(), *as_root, f"--user-data-dir={tmp_path / 'profile'}"]


def test_the_report_stands_alone_and_fits_a_wide_and_a_narrow_window(chromium, tmp_path):
    rows = answers("old", 0.9, question=HOSTILE, correct=True) + answers("a_long_name" * 9, G, question="Q" * 400)
    rows += answers("new", G, question=HOSTILE)
    write_report([write(tmp_path / "a.jsonl", rows)], tmp_path / "out")
    shutil.copy(tmp_path / "out/report.html", tmp_path)
    shutil.rmtree(tmp_path / "out")
    (tmp_path / "frames.html").write_text(FRAMES)

    dom = subprocess.check_output(
        [*chromium, "--dump-dom", (tmp_path / "frames.html").as_uri()], timeout=120, encoding="utf-8"
    )
    wide, narrow = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.DOTALL)[1]))
    for seen in (wide, narrow):
        assert (seen["overflow"], seen["outside"], seen["dead_links"]) == (0, 0, 0)
        assert seen["answers"] == ["Yes", "Yes", "Yes"]
        assert seen["verdict_ends"] < 360
        assert seen["drawn"] == [True] * 6
        assert seen["shades"] > 5
        assert HOSTILE in seen["text"]
