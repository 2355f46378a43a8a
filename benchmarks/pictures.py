"""The manual's pictures, from finished runs. It needs Chromium.

python -m benchmarks.pictures answer runs/long docs/answer.png "Tell me about the city Sevilla."
python -m benchmarks.pictures report runs/audit docs/report.png
"""

import os
import subprocess
import tempfile
from pathlib import Path

import jinja2
import typer
from PIL import Image

from rlmf.data.answers import read_answers

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars"
)
_ANSWER = """<!doctype html><meta charset="utf-8">
<style>
body { font: 30px/1.45 sans-serif; color: #1c2430; background: white; margin: 36px 44px; }
th { font-size: 22px; font-weight: normal; color: #5b6675; text-align: left; padding-top: 22px; }
td { padding: 3px 28px 3px 0; }
.bar { width: 320px; height: 20px; background: #e6eaf0; display: inline-block; margin-right: 14px; }
.bar div { height: 100%; background: #2a6fbb; }
.hedged { background: #eef4fb; padding: 16px 22px; }
</style>
<b>{{ answer.question }}</b>
<table width="100%">
<tr><th>The model says<th>Confidence, from that one answer<th>Agreement of other samples
{% for each in answer.sentences %}
<tr><td>{{ each.text }}
<td><div class="bar"><div style="width: {{ 100 * each.expressed }}%"></div></div>{{ "%.2f" % each.expressed }}
<td>{{ "%.2f" % each.intrinsic }}
{% endfor %}
<tr><th>Your reader sees
<tr><td colspan="3" class="hedged">{{ answer.text }}
</table>
"""

app = typer.Typer(help=__doc__)


@app.command()
def answer(run: Path, picture: Path, question: str) -> None:
    """The run's stored answer to one of its test questions: each sentence's confidence, and the hedged text."""
    answers = (each for file in run.glob("eval/rewritten/*.jsonl") for each in read_answers(file))
    found = next(each for each in answers if each.question == question)
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "answer.html")
        page.write_text(jinja2.Template(_ANSWER, autoescape=True).render(answer=found), encoding="utf-8")
        _photograph(page, picture, "1500,480")


@app.command()
def report(run: Path, picture: Path) -> None:
    """The top of the run's report."""
    _photograph(run / "report.html", picture, "1200,1000")


def _photograph(page: Path, picture: Path, size: str) -> None:
    # Chromium's sandbox does not start as root.
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory() as profile:
        options = [f"--window-size={size}", f"--user-data-dir={profile}", f"--screenshot={picture.resolve()}"]
        command = ["chromium", *_FLAGS.split(), *as_root, *options, page.resolve().as_uri()]
        subprocess.run(command, check=True, capture_output=True)
    Image.open(picture).convert("RGB").quantize(256, dither=Image.Dither.NONE).save(picture, optimize=True)


if __name__ == "__main__":
    app()
