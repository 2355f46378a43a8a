"""A scored log as a CSV, in its own order and with its own columns."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlmf.core.records import Answer
from rlmf.evaluation.scoring import plain_answer
from rlmf.readouts.best_signal import GROUNDED, INTRINSIC, best_signal, short_name, stand_ins
from rlmf.report.sheets import as_csv
from rlmf.support.files import whole

_OURS = "rlmf_"


def write_table(path: Path, answers: Sequence[Answer]) -> None:
    """Add columns whose names begin with `rlmf_`, but for those that are empty throughout. It is never read back.

    `value` and its `signal`, `g` and `grounded` are of the weakest claim. The others are `weakest_sentence`,
    `p_correct`, `below_threshold` and `correct`.
    """
    rows = list(map(_row, answers))
    filled = {name for row in rows for name, value in row.items() if value is not None}
    names = dict.fromkeys(name for row in rows for name in row if name in filled)
    columns = sorted(names, key=lambda name: name.startswith(_OURS))
    with whole(path) as partial:
        table = as_csv(columns, [dict.fromkeys(columns) | row for row in rows])
        partial.write_text(table, encoding="utf-8-sig", newline="")


def _row(answer: Answer) -> dict[str, Any]:
    own = answer.model_dump(include={"id", "category", "question", "messages"})
    own |= {"passages": answer.context, "response": plain_answer(answer), "gold": answer.gold or None}
    extra = dict(answer.model_extra or {})
    best, held = best_signal(answer), stand_ins(answer)
    scores: dict[str, Any] = {
        short_name(name): held[name].value if name in held else None for name in (INTRINSIC, GROUNDED)
    }
    scores |= {"p_correct": answer.p_correct, "below_threshold": extra.pop("below_threshold", None)}
    scores |= {"correct": answer.correct, "weakest_sentence": best.weakest.text if best and best.weakest else ""}
    scores |= {"value": best and best.value, "signal": short_name(best.name) if best else ""}
    theirs = {name: value for name, value in extra.items() if not name.startswith(_OURS)}
    row = own | {f"column_{name}" if name in own else name: value for name, value in theirs.items()}
    row |= {f"{_OURS}{name}": round(value, 3) if isinstance(value, float) else value for name, value in scores.items()}
    return {name: json.dumps(v, ensure_ascii=False) if isinstance(v, list | dict) else v for name, v in row.items()}
