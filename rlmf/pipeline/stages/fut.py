"""The baseline FUT: supervised training on the drafts, hedged in words."""

from functools import partial

from typing_extensions import override

from rlmf.core.records import Answer
from rlmf.core.systems import SFT
from rlmf.evaluation.baselines import HEDGE_PROMPTS
from rlmf.hedges.map import load_map
from rlmf.pipeline.stage import Forecast, Plan, Run, TrainingStage
from rlmf.pipeline.stages.drafts import DraftsStage
from rlmf.pipeline.stages.sft import check_sft
from rlmf.pipeline.stages.start import whole_weights
from rlmf.support.files import read_records
from rlmf.training.settings import SftSettings


class FutStage(TrainingStage):
    """Fine-tuning with pre-SFT's settings, each sentence hedged by a fixed phrase for its g (Eikema et al. 2025)."""

    hedges_in_words = True
    outlasts_more_data = True

    @classmethod
    @override
    def plan(cls, plan: Plan) -> None:
        settings, folder = plan.config.evaluate, plan.folder.path / "fut"
        if not (settings and "fut" in settings.baselines):
            return
        if not plan.config.sft:
            DraftsStage.add_to(plan, "evaluate")
        # A pre-SFT that is copied brings its drafts.
        after = ["drafts" if "drafts" in plan.stages else SFT]
        plan.add(
            cls(name="fut", command="evaluate", outputs=[folder / "model", folder], after=after, system="fut"),
            ["sft.", "sampling.", "evaluate.hedge_map"],
            {"the hedge map": settings.hedge_map and load_map(settings.hedge_map).name},
        )

    @override
    def check(self, plan: Plan, processes: int) -> Forecast:
        check_sft(plan, processes)
        return Forecast()

    @override
    def run(self, run: Run) -> None:
        from rlmf.hedges.templates import hedge_fixed
        from rlmf.training.sft.train import fine_tune

        config, drafts = run.config, read_records(run.folder.drafts, Answer)
        assert config.evaluate is not None
        hedge = partial(hedge_fixed, hedge_map=load_map(config.evaluate.hedge_map))
        profile = run.training_profile().model_copy(
            update={"instruction": HEDGE_PROMPTS["blank"], "readout": "sampled"}
        )
        settings = config.sft or SftSettings()
        fine_tune(whole_weights(config), drafts, settings, profile, run.folder.path / self.name, config.seed, hedge)
