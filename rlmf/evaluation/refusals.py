"""What counts as giving no answer, wherever such replies are counted."""

from rlmf.hedges.claims import refuses
from rlmf.judge.matching import abstains


def declines(text: str) -> bool:
    """It says that it has no answer, or that the question has none."""
    return abstains(text) or refuses(text)
