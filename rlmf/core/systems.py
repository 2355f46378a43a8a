"""The systems that a run can evaluate, one row each. Any other name is a system of the user's own."""

from dataclasses import dataclass
from enum import IntEnum


class Cost(IntEnum):
    """How much training it took. Of two systems that tie, the cheaper ships."""

    UNTRAINED = 0
    SUPERVISED = 1
    REINFORCED = 2


@dataclass(frozen=True)
class System:
    """A model under one prompt or after one kind of training, whose answers a report scores and compares."""

    name: str
    """Its folder in `eval/`, and the `system` of its answers."""
    cost: Cost
    label: str = ""
    """What a sentence calls it, where that is not its name."""
    compared_with: tuple[str, ...] = ()
    """Besides the untrained model and, for one that comes after it, pre-SFT."""
    can_ship: bool = False
    """It is no baseline, which is there only to be compared with."""
    stage: str | None = None
    """For a trained baseline: the stage that trains it, as `file:Class` in `pipeline/stages/`."""


BASE, SFT, GRPO, RLMF, REWRITTEN = "base", "sft", "grpo", "rlmf", "rewritten"
NUMERIC, BEST_PROMPT = "numeric", "best_prompt"

_ROWS = (
    System(BASE, Cost.UNTRAINED, "the base model", can_ship=True),
    System("blank", Cost.UNTRAINED),
    System("basic", Cost.UNTRAINED),
    System("genuine", Cost.UNTRAINED),
    System("human", Cost.UNTRAINED),
    System("perception", Cost.UNTRAINED),
    System(BEST_PROMPT, Cost.UNTRAINED),
    System(NUMERIC, Cost.UNTRAINED),
    System("metafaith", Cost.UNTRAINED),
    System("fut", Cost.SUPERVISED, stage="fut:FutStage"),
    System(SFT, Cost.SUPERVISED, "pre-SFT", can_ship=True),
    System("esma", Cost.REINFORCED, can_ship=True),
    System(GRPO, Cost.REINFORCED, can_ship=True, stage="grpo:GrpoStage"),
    System("shuffled", Cost.REINFORCED, can_ship=True),
    System(RLMF, Cost.REINFORCED, compared_with=(GRPO, "shuffled"), can_ship=True),
    System(REWRITTEN, Cost.REINFORCED, compared_with=(RLMF,)),
)
SYSTEMS = {system.name: system for system in _ROWS}
"""The least trained first, which is their order in a report."""


def label(name: str) -> str:
    """What a report's sentence calls the system, such as "the base model" for `base`."""
    return (name in SYSTEMS and SYSTEMS[name].label) or name


def can_ship(name: str | None) -> bool:
    """Whether a run may recommend it. Any system may but a baseline, so a user's own and an unnamed one may too."""
    return name is None or name not in SYSTEMS or SYSTEMS[name].can_ship


def comes_before_rl(name: str) -> bool:
    """So it rests on no setting of RL, and runs that differ only in those share it."""
    return name in SYSTEMS and SYSTEMS[name].cost < Cost.REINFORCED
