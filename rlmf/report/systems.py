"""What the systems are to each other: their order, and which is compared with which."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

_PROMPTS = ("basic", "genuine", "human", "perception")
_UNTRAINED = ("base", "numeric", "best_prompt", "blank", *_PROMPTS, "metafaith")
"""The model as it came, under one prompt or another. The first that a report has stands for it."""
_BEFORE = ("base", "blank", *_PROMPTS, "best_prompt", "numeric", "metafaith", "fut", "sft")
_AFTER = ("esma", "grpo", "shuffled", "rlmf", "rewritten")
_ALSO_AGAINST = {"rlmf": ("grpo", "shuffled"), "rewritten": ("rlmf",)}


@dataclass(frozen=True)
class System:
    name: str
    role: str
    """The name in its rows. Runs that differ in more than their seed make several systems of one role."""
    order: int
    """By the path that holds it, and within a path by when it appears or was evaluated."""
    runs: frozenset[Path] = frozenset()
    plain: bool = False
    """It was asked for no confidence."""

    @property
    def is_the_users(self) -> bool:
        return self.role not in _BEFORE + _AFTER

    @property
    def is_untrained(self) -> bool:
        return self.role in _UNTRAINED

    @property
    def place(self) -> tuple[int, int]:
        """A key that sorts the least trained first. A user's own stand between pre-SFT and RL."""
        return (*_BEFORE, None, *_AFTER).index(None if self.is_the_users else self.role), self.order


@dataclass(frozen=True)
class Lineup:
    """The systems that answered one dataset."""

    systems: list[System]
    named: System | None
    """The baseline that the user named."""

    @classmethod
    def of(cls, systems: Iterable[System], named: str | None) -> "Lineup":
        ordered = sorted(systems, key=lambda each: each.order)
        return cls(ordered, next((each for each in ordered if each.name == named), None))

    def starting_point(self, system: System) -> System | None:
        """What a fall in its accuracy is judged against."""
        base, own = self._peer(system, "base"), self._first_own
        preferred = [self.named, base, own if own != system else None] if system.is_the_users else [base, self.named]
        prompts = filter(None, (self._peer(system, role) for role in _UNTRAINED))
        # A user's system may be called `human` or `basic` too, and then the first path decides.
        untrained = [each for each in prompts if not own or each.order < own.order]
        least_trained = own or min(self.systems, key=lambda each: each.place)
        start = next(filter(None, [*preferred, *untrained, self._peer(system, "sft")]), least_trained)
        if start == system and system != self.named:
            start = self._first_variant(system)
        return None if start == system else start

    def baselines(self, system: System) -> list[System]:
        """All that it is compared with, the natural baseline first."""
        for_accuracy = self.starting_point(system)
        if system.plain or system == self.named:
            return [for_accuracy] if for_accuracy else []
        stating = replace(self, systems=[each for each in self.systems if not each.plain])
        start = stating.starting_point(system)
        natural = (None if comes_before_rl(system.role) else self._peer(system, "sft")) or start
        by_role = [natural, start, *(self._peer(system, role) for role in _ALSO_AGAINST.get(system.role, ()))]
        if system.is_the_users and (own := stating._first_own):
            by_role.insert(0 if natural is None or own.order < natural.order else 2, own)
        named = self.named if self.named and self.starting_point(self.named) != system else None
        wanted = [named, stating._first_variant(system), *by_role, for_accuracy]
        return [each for each in dict.fromkeys(wanted) if each and each != system]

    def why(self, system: System, baseline: System) -> str:
        """The sentence that says which is its baseline."""
        if baseline == self.named:
            return f"The baseline is {baseline.name}, as --baseline names it."
        if baseline.is_the_users or baseline.role == system.role:
            return f"The baseline is {baseline.name}, which comes first. To report against another, pass --baseline."
        return f"The baseline is {in_words(baseline.name)}."

    @property
    def _first_own(self) -> System | None:
        return next((each for each in self.systems if each.is_the_users), None)

    def _first_variant(self, system: System) -> System:
        return next(each for each in self.systems if each.role == system.role)

    def _peer(self, system: System, role: str) -> System | None:
        """The one of that role from its own run, or else the first."""
        of_role = [each for each in self.systems if each.role == role]
        return next((each for each in of_role if each.runs & system.runs), of_role[0] if of_role else None)


def comes_before_rl(role: str) -> bool:
    return role in _BEFORE


def in_words(system: str) -> str:
    return {"sft": "pre-SFT", "base": "the base model"}.get(system, system)
