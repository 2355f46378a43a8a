"""The baseline GRPO: the run's RL with plain advantages."""

from rlmf.pipeline.stage import Plan
from rlmf.pipeline.stages.train import RlStage, trained_system


class GrpoStage(RlStage):
    @classmethod
    def plan(cls, plan: Plan) -> None:
        settings = plan.config.train
        if settings and "grpo" in plan.config.baselines and trained_system(settings) != "grpo":
            cls.add_to(plan, name="grpo", command="evaluate", system="grpo", changes={"advantage": "grpo"})
