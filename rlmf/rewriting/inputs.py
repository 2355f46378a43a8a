"""What `rlmf rewrite` reads: answers files, tagged text, and the predictions of RLMF's reference code."""

import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from rlmf.core.records import Answer
from rlmf.core.tags import TAG
from rlmf.data.answers import FOR_A_LOG, answers_in
from rlmf.data.formats.json_rows import LOOKS_LIKE_JSON
from rlmf.data.formats.rows import Reading
from rlmf.data.formats.text import read_text

STANDARD = Path("-")


class Input(NamedTuple):
    """What was read. With `is_text` it was tagged text, so it is printed as text and not as JSON."""

    answers: list[Answer]
    is_text: bool


def read_input(path: Path, *, per_line: bool = False) -> Input:
    """Tagged text is one answer, since an answer may have lists and paragraphs. `per_line` makes each line one."""
    reading = Reading("standard input" if path == STANDARD else str(path))
    text = _standard_input() if path == STANDARD else read_text(path)
    if LOOKS_LIKE_JSON.match(text):
        if answers := answers_in(text, reading):
            return Input(answers, is_text=False)
    elif TAG.search(text):
        texts = [line for line in text.split("\n") if line.strip()] if per_line else [text.strip()]
        return Input([Answer(text=each) for each in texts], is_text=True)
    raise reading.error(
        "it holds no answers. Give JSON Lines with 'text' or 'sentences', or text such as "
        f"<sentence>Lima.</sentence><confidence>0.8</confidence>. {FOR_A_LOG}"
    )


def _standard_input() -> str:
    # By way of a file, so that it is decoded as a file is.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "standard input")
        path.write_bytes(sys.stdin.buffer.read())
        return read_text(path)
