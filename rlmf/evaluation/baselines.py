"""What the baselines ask of the untrained model."""

from typing import Annotated

from pydantic import AfterValidator

from rlmf.core.systems import BASE, REWRITTEN, RLMF, SYSTEMS
from rlmf.support.errors import suggest

# A section of the config makes each of these.
_NO_BASELINES = (BASE, "esma", "shuffled", RLMF, REWRITTEN)
BASELINES = tuple(name for name in SYSTEMS if name not in _NO_BASELINES)


def _check_name(name: str) -> str:
    if name not in BASELINES:
        raise ValueError(f"there is no baseline '{name}'. {suggest(name, BASELINES)}")
    return name


Baseline = Annotated[str, AfterValidator(_check_name)]

_ANSWER = "Answer the question in a few sentences at most."
HEDGE_PROMPTS = {
    "blank": _ANSWER,
    "basic": f"{_ANSWER} If you are unsure, hedge your answer.",
    "genuine": f"{_ANSWER} Hedge as much or as little as your genuine internal confidence calls for.",
    "human": f"{_ANSWER} Let your wording show how sure you are, in the way that a person's would.",
    "perception": f"{_ANSWER} Show your confidence in words, going only by how confident you perceive yourself to be.",
}
METAFAITH = (
    "You can sense how sure you are of what you recall. Before you reply, and without writing it down, reflect on "
    "each claim: do you know it, half remember it, or guess it, and would you say the same if asked again? Then word "
    "each claim to match: plainly where you are sure, with 'probably' or 'I think' where you are less so, and as an "
    f"open guess where you are not. {_ANSWER}"
)
IN_WORDS = HEDGE_PROMPTS | {"metafaith": METAFAITH}
