"""The untrained model's plain answers, each with its g, which supervised training learns from."""

from collections.abc import Sequence
from statistics import median
from typing import TYPE_CHECKING

from rlmf.core.records import Answer
from rlmf.judge.client import Judge
from rlmf.judge.verdicts import JudgeCost
from rlmf.models.model import Model, uses_vllm
from rlmf.pipeline.questions import drafting_profile, other_kinds, sft_questions
from rlmf.pipeline.stage import PROMPT_KEYS, Forecast, Plan, Run, Stage
from rlmf.support.errors import UserError
from rlmf.support.files import remove, write_records
from rlmf.training.settings import SftSettings

if TYPE_CHECKING:
    from rlmf.training.sft.teacher import Estimator

_SPLITS = ("train", "validation", "test")


class DraftsStage(Stage):
    outlasts_more_data = True

    @classmethod
    def plan(cls, plan: Plan) -> None:
        if plan.config.sft and not plan.config.sft.from_run:
            cls.add_to(plan, "sft")

    @classmethod
    def add_to(cls, plan: Plan, command: str) -> None:
        settings = (plan.config.sft or SftSettings()).drafts
        judged = len(sft_questions(plan.config, plan.splits["train"]).judged)
        pairs, generations = judged * settings.answers_each * settings.samples, judged * (1 + settings.samples)
        stage = cls(name="drafts", command=command, outputs=[plan.folder.drafts], pairs=pairs, generations=generations)
        # The second round takes its questions first.
        plan.add(stage, ["sft.drafts.", "sft.second_round.max_questions", *PROMPT_KEYS, "sampling.", "judge.prompt"])

    def check(self, plan: Plan, processes: int) -> Forecast:
        teacher = plan.config.sft and plan.config.sft.drafts.teacher
        if teacher and teacher.states and uses_vllm(plan.config.engine):
            raise UserError(
                "sft.drafts.teacher.states needs hidden states, and vLLM gives none. Set engine.name=transformers."
            )
        other_kinds(plan.config, plan.splits)
        return super().check(plan, processes)

    def count_generations(self, plan: Plan, processes: int) -> int:
        teacher = plan.config.sft and plan.config.sft.drafts.teacher
        taught = sft_questions(plan.config, plan.splits["train"]).taught + other_kinds(plan.config, plan.splits)
        return self.generations + len(taught) * (teacher.answers_each if teacher else 0)

    def run(self, run: Run) -> JudgeCost:
        from rlmf.training.sft.drafts import draw_drafts
        from rlmf.training.sft.teacher import draw_taught

        config, judge = run.config, ungrading(run)
        settings, splits = (config.sft or SftSettings()).drafts, {name: run.questions(name) for name in _SPLITS}
        questions, journal = sft_questions(config, splits["train"]), run.folder.journal(self.name)
        model = Model(config.model, drafting_profile(config), journal=journal, engine=config.engine)
        drafts = list(draw_drafts(model, judge, questions.judged, settings, config.seed))
        if settings.teacher and (taught := questions.taught + other_kinds(config, splits)):
            estimate = _estimator(model, drafts, with_states=settings.teacher.states)
            drafts += draw_taught(model, estimate, taught, settings, config.seed)
        write_records(run.folder.drafts, drafts)
        remove(journal)
        return judge.cost


def ungrading(run: Run) -> Judge:
    """Pre-SFT does not use correctness, so the judge is not paid for it."""
    return Judge(run.judge.model_copy(update={"grading": "match"}))


def _estimator(model: Model, judged: Sequence[Answer], *, with_states: bool | None) -> "Estimator":
    """The `fitted` read-out, as a run would fit it to these answers."""
    from rlmf.analysis.fitting import FEWEST_TO_FIT, Lacks, fit_with_states, has_enough_states, key_of
    from rlmf.readouts.fitted import fitted_confidences, has_tokens_and_g
    from rlmf.readouts.states import read_states
    from rlmf.readouts.teacher import Teacher

    teacher = Teacher.fit(judged)
    if with_states is None:
        # A sentence of a long answer has many wordings, so its own probability says little.
        are_long = median(len(answer.sentences or []) for answer in judged) > 1
        with_states = (
            are_long and model.gives_states and len(set(map(key_of, filter(has_tokens_and_g, judged)))) >= FEWEST_TO_FIT
        )
    if not with_states:
        return lambda answers: list(map(teacher.predict, answers))
    states = read_states(model, [judged], model.local.telling_layer)
    if not has_enough_states(judged, states):
        raise UserError(
            f"sft.drafts.teacher.states takes {FEWEST_TO_FIT} judged questions. Raise sft.drafts.max_questions, or "
            "set it to false."
        )
    fits = fit_with_states(judged, Lacks(fitted=None, p_correct="not needed", grounded="not needed"), states)

    def estimate(answers: Sequence[Answer]) -> list[list[float | None]]:
        own = read_states(model, [answers], fits.layer)
        rows = (fits.features(answer, own) for answer in answers)
        return [
            fitted_confidences(fits.fitted, each) if each else teacher.predict(answer)
            for answer, each in zip(answers, rows, strict=True)
        ]

    return estimate
