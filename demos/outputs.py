"""A run's first test answers as a table: tagged, rewritten, and under FUT. python demos/outputs.py runs/demo"""

import sys
from pathlib import Path

from rlmf.core.tags import plain_text
from rlmf.data.answers import read_answers

ROWS = 12

systems = (read_answers(Path(sys.argv[1], "eval", name, "facts.jsonl")) for name in ("rlmf", "rewritten", "fut"))
print("| Question | Tagged | g | Rewritten | FUT |\n" + "| --- " * 5 + "|")
for tagged, rewritten, fut in list(zip(*systems, strict=True))[:ROWS]:
    g = ", ".join(f"{sentence.intrinsic:.1f}" for sentence in tagged.sentences or [] if sentence.intrinsic is not None)
    cells = [tagged.question, f"`{tagged.text}`", g, *(plain_text(each.text or "") for each in (rewritten, fut))]
    print(f"| {' | '.join(cells)} |".replace("\n", " "))
