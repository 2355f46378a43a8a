"""What the systems' names mean: their order, and which is compared with which."""

from collections.abc import Collection

_PROMPTS = ("basic", "genuine", "human", "perception")
_UNTRAINED = ("base", "numeric", "best_prompt", "blank", *_PROMPTS, "metafaith")
"""The model as it came, under one prompt or another. The first that a report has stands for it."""
_BEFORE = ("base", "blank", *_PROMPTS, "best_prompt", "numeric", "metafaith", "fut", "sft")
_AFTER = ("esma", "grpo", "shuffled", "rlmf", "rewritten")
_ALSO_AGAINST = {"rlmf": ("grpo", "shuffled"), "rewritten": ("rlmf",)}
_WORDS_FOR_A_BASELINE = ("base", "before", "control", "old", "untrained")


def place(system: str) -> tuple[int, bool, str]:
    """A key that sorts the least trained first. Unknown names stand between pre-SFT and RL."""
    if system in _BEFORE:
        return _BEFORE.index(system), False, system
    if system in _AFTER:
        return len(_BEFORE) + 1 + _AFTER.index(system), False, system
    return len(_BEFORE), not any(word in system.casefold() for word in _WORDS_FOR_A_BASELINE), system


def comes_before_rl(system: str) -> bool:
    return system in _BEFORE


def untrained(systems: Collection[str]) -> str | None:
    return next((name for name in _UNTRAINED if name in systems), None)


def starting_point(systems: Collection[str]) -> str:
    """The untrained model, or failing that the least trained."""
    return untrained(systems) or ("sft" if "sft" in systems else min(systems, key=place))


def baselines(system: str, systems: Collection[str]) -> list[str]:
    """What a system is compared with, the natural baseline first."""
    natural = "sft" if "sft" in systems and system not in _BEFORE else starting_point(systems)
    wanted = [natural, starting_point(systems), *_ALSO_AGAINST.get(system, ())]
    return [name for name in dict.fromkeys(wanted) if name is not None and name in systems and name != system]


def in_words(system: str) -> str:
    return {"sft": "pre-SFT", "base": "the base model"}.get(system, system)
