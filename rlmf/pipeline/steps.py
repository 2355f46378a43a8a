"""RL's arithmetic: how a step is spread over the processes, and how many steps there are."""

import dataclasses
import logging
import math
from typing import TYPE_CHECKING, Any

from rlmf.pipeline.checks import keeping_the_environment
from rlmf.pipeline.config import Config
from rlmf.support.errors import UserError
from rlmf.training.settings import TrainSettings

if TYPE_CHECKING:
    from rlmf.training.config import RLMFConfig

logger = logging.getLogger(__name__)


def with_defaults(settings: TrainSettings) -> dict[str, Any]:
    """Every field of the trainer's config, unchecked. No code of the user's is imported."""
    from rlmf.training.config import RLMFConfig

    return {field.name: field.default for field in dataclasses.fields(RLMFConfig)} | settings.trainer_arguments


def follows_the_processes(settings: TrainSettings) -> bool:
    """Whether the accumulation is left to `completions_per_step`."""
    return bool(settings.completions_per_step) and settings.trainer_arguments.get("gradient_accumulation_steps") is None


def spread_over(processes: int, settings: TrainSettings) -> TrainSettings:
    """With the batch and accumulation whose whole groups come nearest to `completions_per_step`."""
    if not (settings.completions_per_step and follows_the_processes(settings)):
        return settings
    given = with_defaults(settings)
    group, largest = given["num_generations"], given["per_device_train_batch_size"]
    if not all(isinstance(each, int) and each > 0 for each in (group, largest)):
        raise UserError("train.num_generations and train.per_device_train_batch_size must be whole numbers above 0.")
    unit = math.lcm(group, processes)
    each = max(1, round(settings.completions_per_step / unit)) * unit // processes
    batch = next(size for size in range(min(largest, each), 0, -1) if each % size == 0)
    spread = {"per_device_train_batch_size": batch, "gradient_accumulation_steps": each // batch}
    return settings.model_copy(update=spread)


@dataclasses.dataclass(frozen=True)
class Steps:
    """What RL will do with so many questions. `trainer` has one process do the work of all."""

    trainer: "RLMFConfig"
    processes: int
    questions: int

    @classmethod
    def rehearse(cls, config: Config, settings: TrainSettings, processes: int, questions: int) -> "Steps":
        """Check RL's settings, with no GPU, server or optional package."""
        from rlmf.training.rl.train import rehearse

        with keeping_the_environment():
            return cls(rehearse(settings, config.profile, config.seed, processes), processes, questions)

    @property
    def groups(self) -> int:
        """Those that are drawn at a time."""
        return int(self.trainer.generation_batch_size // self.trainer.num_generations)

    @property
    def count(self) -> int:
        """How many optimiser steps it makes."""
        return math.ceil(self._rounds * self._steps_a_round)

    @property
    def pairs(self) -> int:
        """For the judge, if each answer has one sentence."""
        others = min(self.trainer.num_generations - 1, self.trainer.max_samples or math.inf)
        return int(self._completions * (others + self.trainer.counts_itself))

    @property
    def generations(self) -> int:
        """The completions, and the self-judgments if those are sampled."""
        trainer = self.trainer
        samples_them = trainer.uses_z and trainer.self_judgment == "sample" and not trainer.inline_self_judgment
        return self._completions * (2 if samples_them else 1)

    @property
    def checkpoints(self) -> int:
        """How many are left at the end."""
        trainer, every = self.trainer, self.trainer.save_steps
        by_steps = self.count / max(1, every if every >= 1 else math.ceil(every * self.count))
        by_epochs = self._rounds / max(1, self.questions // self.groups)
        strategy = trainer.save_strategy
        saved: int = math.ceil(by_steps if strategy == "steps" else by_epochs if strategy == "epoch" else 1)
        return min(saved, trainer.save_total_limit or saved)

    def __str__(self) -> str:
        return (
            f"RL: {self.count} steps on {self.questions} questions. {self.processes} × "
            f"{self.trainer.per_device_train_batch_size // self.processes} × {self.trainer.steps_per_generation} "
            f"completions at a time make {self.groups} groups of {self.trainer.num_generations}."
        )

    def warn_of_another_size(self, config: Config) -> None:
        """Another number of completions a step is another experiment."""
        assert config.train is not None
        trainer, wanted, meant = self.trainer, config.train.completions_per_step, config.processes_meant
        size = trainer.per_device_train_batch_size * trainer.gradient_accumulation_steps
        if wanted and size != wanted:
            why = (
                f"{self.processes} processes cannot share those equally in whole groups of {trainer.num_generations}"
                if follows_the_processes(config.train)
                else "train.gradient_accumulation_steps overrides it. Set that to null"
            )
            logger.warning("A step has %d completions, though train.completions_per_step is %d: %s.", size, wanted, why)
        elif not wanted and meant != self.processes:
            before = size // self.processes * meant
            logger.warning(
                "A step has %d completions with processes: %d, and %d with the config's %d. To keep those, pass "
                "--set train.completions_per_step=%d --set train.gradient_accumulation_steps=null.",
                *(size, self.processes, before, meant, before),
            )

    @property
    def _steps_a_round(self) -> float:
        trainer = self.trainer
        return float(trainer.steps_per_generation * trainer.num_iterations / trainer.gradient_accumulation_steps)

    @property
    def _rounds(self) -> float:
        if self.trainer.max_steps > 0:
            return self.trainer.max_steps / self._steps_a_round
        return self.trainer.num_train_epochs * (self.questions // self.groups)

    @property
    def _completions(self) -> int:
        return int(math.ceil(self._rounds) * self.trainer.generation_batch_size)
