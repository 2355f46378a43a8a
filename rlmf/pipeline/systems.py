"""Which systems a run evaluates, and how each is asked."""

from typing import Literal

from pydantic import BaseModel

from rlmf.core.prompt import FORMAT_INSTRUCTION
from rlmf.core.systems import BASE, BEST_PROMPT, NUMERIC
from rlmf.evaluation.baselines import HEDGE_PROMPTS, IN_WORDS
from rlmf.evaluation.settings import EvaluateSettings
from rlmf.models.profile import Profile, saved_profile
from rlmf.models.saved import is_ours, model_in, states_its_confidence
from rlmf.pipeline.config import Config
from rlmf.pipeline.stage import Plan, Run
from rlmf.readouts.table import BEST, STATED
from rlmf.support.errors import UserError

# The best prompt comes after the others, whose samples it can use.
_PROMPTS = IN_WORDS | {BEST_PROMPT: HEDGE_PROMPTS["blank"], NUMERIC: FORMAT_INSTRUCTION}


class EvaluatedSystem(BaseModel):
    """A model and a way of asking it, whose answers stand under one name in the report."""

    name: str
    made_by: str = BASE
    """The stage that made its model, or `BASE` for the config's."""
    form: Literal["tags", "words", "plain"] = "tags"
    """Where its confidence stands. A `plain` system states none, and has that of its tokens."""
    instruction: str | None = None
    """A baseline's, in place of the model's own."""
    chooses_its_prompt: bool = False

    def profile(self, run: Run) -> Profile:
        """The prompt, sampling and read-out that it is asked under."""
        config = run.config
        if self.instruction is not None:
            return config.profile.model_copy(update={"instruction": self.instruction, "readout": "sampled"})
        if self.made_by != BASE:
            return saved_profile(run.weights(self.made_by))
        profile = run.training_profile() if config.trains else config.profile
        if not config.endpoint:
            # No config sets it, since it is what the weights were taught.
            profile = profile.model_copy(update={"decimals": saved_profile(model_in(config.model)).decimals})
        if self.form != "plain":
            return profile
        if config.sft:
            # As for the drafts, whose accuracy pre-SFT should preserve.
            return profile.plain(config.sft.drafts.instruction, config.sft.drafts.examples)
        is_about_tags = config.trains or profile.instruction == FORMAT_INSTRUCTION
        return profile.plain("" if is_about_tags else profile.instruction, profile.examples)


def prompted_baselines(config: Config) -> list[EvaluatedSystem]:
    """The config's baselines that are only a prompt for the untrained model."""
    names = [name for name in _PROMPTS if name in config.baselines]
    if names and not (config.trains or config.endpoint) and is_ours(model_in(config.model)):
        raise UserError(
            f"The baselines are prompts for an untrained model, and {config.model} is trained. "
            "Run `rlmf evaluate RUN --data FILE`, which has both, or evaluate each model into the same --out."
        )
    return [
        EvaluatedSystem(
            name=name,
            form="tags" if _PROMPTS[name] == FORMAT_INSTRUCTION else "words",
            instruction=_PROMPTS[name],
            chooses_its_prompt=name == BEST_PROMPT,
        )
        for name in names
    ]


def own_systems(plan: Plan, settings: EvaluateSettings) -> list[EvaluatedSystem]:
    """The config's model and all that the run makes of it. The main one comes last.

    A run that trains also measures the untrained model, as `base`, since a fall in accuracy is judged against it.
    """
    # The run's own RL is planned before the baselines that vary it.
    stages = sorted(plan.trained, key=lambda each: (each.has_checkpoints, each.command != "evaluate"))
    in_words = [EvaluatedSystem(name=s.system, made_by=s.name, form="words") for s in stages if s.hedges_in_words]
    in_tags = [EvaluatedSystem(name=s.system, made_by=s.name) for s in stages if not s.hedges_in_words]
    if plan.config.sft:
        has_learned_tags = states_its_confidence(model_in(plan.config.model)) and _has_written_tags(plan, BASE, True)
        return [EvaluatedSystem(name=BASE, form="tags" if has_learned_tags else "plain"), *in_words, *in_tags]
    name = settings.system or BASE
    untrained = EvaluatedSystem(name=name, form="tags" if _writes_tags(plan, name) else "plain")
    return [*in_words, *([untrained] if untrained.name not in {s.system for s in stages} else []), *in_tags]


def can_judge_itself(config: Config, system: EvaluatedSystem) -> bool:
    """It takes local weights that were trained to state a confidence."""
    if config.endpoint or system.form != "tags" or system.instruction is not None:
        return False
    return system.made_by != BASE or is_ours(model_in(config.model))


def _writes_tags(plan: Plan, system: str) -> bool:
    """Of the config's own model. Under `best` it may as well, unless that would change the user's system prompt."""
    config = plan.config
    if config.writes_tags is not None:
        return config.writes_tags
    if config.readout in STATED:
        return True
    if not config.endpoint and is_ours(model_in(config.model)):
        return True
    if config.system_prompt:
        return False
    # Either form gives token probabilities, so the answers that are there can stay.
    return _has_written_tags(plan, system, config.readout == BEST)


def _has_written_tags(plan: Plan, system: str, if_new: bool) -> bool:
    earlier = (each for name, each in plan.record.stages.items() if name.startswith(f"evaluate:{system}:"))
    return next((each.fingerprint.get("writes_tags", True) for each in earlier), if_new)
