"""What `-o` may replace: only what rlmf wrote itself, unless the user says otherwise."""

import json
from collections.abc import Callable
from pathlib import Path

from rlmf.support.errors import UserError

# We write every key of an answer, the null ones too, which nobody does by hand.
_IN_EVERY_ANSWER = {"format", "text", "sentences", "expressed_by", "signal_tokens", "hedge_map"}


def check_replaceable(path: Path, is_ours: Callable[[Path], bool], *, overwrite: bool = False) -> None:
    """Call it before the work. `is_ours` tells an earlier result of the same command from a user's file."""
    if not overwrite and path.is_file() and path.stat().st_size and not is_ours(path):
        raise UserError(
            f"{path} exists, and is not an earlier result of this command. "
            "Name another with --out, or pass --overwrite to replace it."
        )


def holds_our_answers(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            return all(json.loads(line).keys() >= _IN_EVERY_ANSWER for line in file if line.strip())
        except (ValueError, AttributeError, RecursionError):
            return False
