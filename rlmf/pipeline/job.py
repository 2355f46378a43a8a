"""What a stage is given to work with."""

from dataclasses import dataclass

from rlmf.core.records import Question
from rlmf.judge.settings import JudgeSettings
from rlmf.models.model import Model
from rlmf.models.profile import Profile
from rlmf.models.samples import Reuse
from rlmf.pipeline.config import Config
from rlmf.pipeline.folder import RunFolder
from rlmf.support.files import read_records
from rlmf.transport.budget import Budget

BASE = "base"


@dataclass(frozen=True)
class Job:
    config: Config
    folder: RunFolder
    judge: JudgeSettings
    budget: Budget | None = None
    """Of a hosted model, whose stages run in the command's own process."""
    reuse: Reuse | None = None

    def model(self, stage: str) -> str:
        """The model that a stage made, or `BASE` for the config's."""
        return self.config.model if stage == BASE else str(self.folder.model(stage))

    def policy(self, stage: str, profile: Profile | None = None) -> Model:
        """Under the given profile, or else its own."""
        return Model(
            self.model(stage),
            profile or (self.config.profile if stage == BASE else None),
            endpoint=self.config.endpoint,
            budget=self.budget,
            journal=self.folder.journal(stage),
            engine=self.config.engine,
            reuse=self.reuse,
        )

    def questions(self, split: str) -> list[Question]:
        return list(read_records(self.folder.split(split), Question))
