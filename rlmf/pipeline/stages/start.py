"""Where the config's model is an adapter: whole weights with it merged in, which training starts from.

The KL reference, DeepSpeed, 4-bit loading and vLLM each read weights from a path, and none would add the adapter.
"""

from typing_extensions import override

from rlmf.models.saved import identity, model_in
from rlmf.pipeline.config import Config
from rlmf.pipeline.stage import Plan, Run, Stage
from rlmf.support.files import whole

START = "start"


class StartStage(Stage):
    """It writes the merged weights to start/model."""

    uses_the_model = False

    @classmethod
    @override
    def plan(cls, plan: Plan) -> None:
        config = plan.config
        only_borrows = config.sft and config.sft.from_run and not config.esma and "fut" not in config.baselines
        if plan.outset.is_an_adapter and not only_borrows:
            stage = cls(name=START, command=None, outputs=[plan.folder.model(START)], after=[])
            plan.add(stage, also={"model": config.model, "weights": identity(model_in(config.model))})

    @override
    def run(self, run: Run) -> None:
        from rlmf.models import hardware
        from rlmf.models.loading import load_chat, load_merged

        adapter = model_in(run.config.model)
        with whole(self.outputs[0]) as partial:
            load_merged(adapter, hardware.loading_arguments(training=False)["dtype"]).save_pretrained(partial)
            load_chat(adapter).tokenizer.save_pretrained(partial)


def whole_weights(config: Config) -> str:
    """Of the config's model, to train from."""
    return str(config.folder.model(START)) if is_an_adapter(config) else model_in(config.model)


def is_an_adapter(config: Config) -> bool:
    """Whether the config's model, or the one in the run that it names, is an adapter on another."""
    from rlmf.models.loading import base_of

    return base_of(model_in(config.model)) is not None
