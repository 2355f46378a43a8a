"""How many of a model's rewrites pass the checks, in each mode.

python -m benchmarks.rewrite_model HuggingFaceTB/SmolLM2-360M-Instruct [JOURNAL]
"""

import sys
import tempfile
from pathlib import Path

from rlmf.core.records import Answer
from rlmf.core.tags import tag
from rlmf.rewriting.record import rewriting_of, summarise
from rlmf.rewriting.rewrite import rewrite
from rlmf.rewriting.settings import Mode, RewriteSettings

ANSWERS = (
    {"The capital of Peru is Lima.": "0.9", "It was founded in 1535.": "0.45"},
    {"Canberra.": "0.7", "Sydney is not the capital.": "0.85"},
    {"Marie Curie discovered polonium.": "0.8", "She named it after Poland.": "0.3"},
    {"1. Open Settings.": "0.65", "2. Hold Reset for 10 seconds.": "0.15"},
    {"The film was directed by Agnès Varda.": "0.05", "However, it won no prizes.": "0.55"},
)
MODES: tuple[Mode, ...] = ("easy", "all", "iter")

if __name__ == "__main__":
    answers = [Answer(text=" ".join(tag(*pair) for pair in answer.items())) for answer in ANSWERS]
    with tempfile.TemporaryDirectory() as folder:
        journal = Path(sys.argv[2]) if sys.argv[2:] else Path(folder, "journal")
        for mode in MODES:
            settings = RewriteSettings(model=sys.argv[1], mode=mode, retries=1)
            rewritten = rewrite(answers, settings, 0, journal)
            print(f"{mode}: {' '.join(summarise(rewritten).lines())}")
            for sentence in (each for answer in rewritten for each in rewriting_of(answer).sentences):
                print(f"  {sentence.confidence:.2f} {sentence.by:<8} {sentence.text}", flush=True)
