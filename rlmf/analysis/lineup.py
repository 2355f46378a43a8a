"""What the systems are to each other: their order, and which is compared with which."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from rlmf.core.systems import BASE, BEST_PROMPT, NUMERIC, SFT, SYSTEMS, Cost, comes_before_rl, label

_UNTRAINED = [name for name, system in SYSTEMS.items() if system.cost == Cost.UNTRAINED]
_STAND_INS = tuple(dict.fromkeys([BASE, NUMERIC, BEST_PROMPT, *_UNTRAINED]))
"""The first of these that a report has stands for the untrained model."""


@dataclass(frozen=True)
class Entrant:
    """A system, as one report holds it."""

    name: str
    role: str | None
    """Its row in the table of systems, or None for a user's own. The variants of a system share it."""
    family: str
    """The name in its rows. Runs that differ in more than their seed make several variants of it."""
    order: int
    """By the path that holds it, and within a path by when it appears or was evaluated."""
    runs: frozenset[Path] = frozenset()
    plain: bool = False
    """It was asked for no confidence."""

    @property
    def is_the_users(self) -> bool:
        """Its name has no meaning in the table of systems, so only the order of the paths places it."""
        return self.role is None

    @property
    def is_untrained(self) -> bool:
        """It is the model as it came, under some prompt."""
        return self.role in _UNTRAINED

    @property
    def is_trained(self) -> bool:
        """By a run. Of a user's own, it is unknown."""
        return not (self.is_the_users or self.is_untrained)

    @property
    def comes_before_rl(self) -> bool:
        """RL's settings do not touch it, so runs that differ only in those share it."""
        return self.role is not None and comes_before_rl(self.role)

    @property
    def place(self) -> tuple[int, int]:
        """A key that sorts the least trained first. A user's own stand between pre-SFT and RL."""
        return 2 * list(SYSTEMS).index(self.role or SFT) + self.is_the_users, self.order


@dataclass(frozen=True)
class Lineup:
    """The systems that answered one dataset."""

    systems: list[Entrant]
    named: Entrant | None
    """The baseline that the user named."""

    @classmethod
    def of(cls, systems: Iterable[Entrant], named: str | None) -> "Lineup":
        """`named` is ignored if that system did not answer this dataset."""
        ordered = sorted(systems, key=lambda each: each.order)
        return cls(ordered, next((each for each in ordered if each.name == named), None))

    def __getitem__(self, name: str) -> Entrant:
        return next(each for each in self.systems if each.name == name)

    def starting_point(self, system: Entrant) -> Entrant | None:
        """What a fall in its accuracy is judged against."""
        base, own = self._peer(system, BASE), self._first_own
        # Between a user's system and any other, the first path decides.
        prompts = filter(None, (self._peer(system, role) for role in _STAND_INS))
        untrained = [each for each in prompts if not own or each.order < own.order or each.plain]
        preferred = [base, self.named]
        if system.is_the_users:
            preferred = [self.named, base if base in untrained else None, own if own != system else None]
        least_trained = own or min(self.systems, key=lambda each: each.place)
        sft = self._peer(system, SFT)
        if sft and system.is_the_users and sft.order > system.order:
            sft = None
        start = next(filter(None, [*preferred, *untrained, sft]), least_trained)
        if start == system and system != self.named:
            start = self._first_variant(system)
        return None if start == system else start

    def baselines(self, system: Entrant) -> list[Entrant]:
        """All that it is compared with, the natural baseline first.

        A prompt, `fut` or `sft` is compared with the untrained model, and a later system with `sft` too, and with those
        that its row in the table of systems names. A user's own is compared with the first of their own. A variant is
        first compared with the same system of the first run.
        """
        for_accuracy = self.starting_point(system)
        if system.plain or system == self.named:
            return [for_accuracy] if for_accuracy else []
        stating = replace(self, systems=[each for each in self.systems if not each.plain])
        start = stating.starting_point(system)
        natural = (None if system.comes_before_rl else self._peer(system, SFT)) or start
        if natural and system.is_the_users and natural.order > system.order:
            natural = start
        also = SYSTEMS[system.role].compared_with if system.role else ()
        by_role = [natural, start, *(self._peer(system, role) for role in also)]
        if (own := stating._first_own) and own.order < system.order:
            by_role.insert(0 if natural is None or own.order < natural.order else 2, own)
        named = self.named if self.named and self.starting_point(self.named) != system else None
        wanted = [named, stating._first_variant(system), *by_role, for_accuracy]
        return [each for each in dict.fromkeys(wanted) if each and each != system]

    def why(self, system: Entrant, baseline: Entrant) -> str:
        """The sentence that says which is its baseline."""
        if baseline == self.named:
            return f"The baseline is {baseline.name}, as --baseline names it."
        if baseline.is_the_users or baseline.family == system.family:
            return f"The baseline is {baseline.name}, which comes first. To report against another, pass --baseline."
        return f"The baseline is {label(baseline.name)}."

    @property
    def _first_own(self) -> Entrant | None:
        return next((each for each in self.systems if each.is_the_users), None)

    def _first_variant(self, system: Entrant) -> Entrant:
        return next(each for each in self.systems if each.family == system.family)

    def _peer(self, system: Entrant, role: str) -> Entrant | None:
        """The one of that role from its own run, or else the first."""
        of_role = [each for each in self.systems if each.role == role]
        return next((each for each in of_role if each.runs & system.runs), of_role[0] if of_role else None)
