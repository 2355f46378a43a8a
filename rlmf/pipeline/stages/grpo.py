"""The baseline GRPO: the run's RL with plain advantages."""

from typing_extensions import override

from rlmf.core.systems import GRPO
from rlmf.pipeline.stage import Plan
from rlmf.pipeline.stages.train import RlStage, trained_system


class GrpoStage(RlStage):
    """It is not planned where the run's own RL already has plain advantages."""

    @classmethod
    @override
    def plan(cls, plan: Plan) -> None:
        settings = plan.config.train
        if settings and GRPO in plan.config.baselines and trained_system(settings) != GRPO:
            cls.add_to(plan, name=GRPO, command="evaluate", system=GRPO, changes={"advantage": "grpo"})
