"""The untrained model's plain answers, each with its g, which supervised training learns from."""

from abc import abstractmethod
from collections.abc import Sequence
from statistics import median
from typing import TYPE_CHECKING, Any, ClassVar, Self

from typing_extensions import override

from rlmf.core.records import Answer, Question
from rlmf.judge.client import Judge
from rlmf.judge.verdicts import JudgeCost
from rlmf.models.model import Model, uses_vllm
from rlmf.pipeline.config import Config
from rlmf.pipeline.questions import drafting_profile, other_kinds, sft_questions
from rlmf.pipeline.stage import PROMPT_KEYS, Forecast, Plan, Run, Splits, Stage
from rlmf.support.errors import UserError
from rlmf.support.files import remove, write_records
from rlmf.training.settings import Drafts, JudgedAnswers, SftSettings

if TYPE_CHECKING:
    from rlmf.training.sft.teacher import Estimator

_SPLITS = ("train", "validation", "test")


class AnswersStage(Stage):
    """Answers for a round of pre-SFT. Some are judged, and a teacher may label more."""

    outlasts_more_data = True
    round: ClassVar[int]

    @classmethod
    @abstractmethod
    def settings(cls, config: Config) -> JudgedAnswers:
        """The part of the config that sizes this round."""

    @classmethod
    def sized(cls, plan: Plan, **fields: Any) -> Self:
        """With what its judged answers cost."""
        settings, judged = (
            cls.settings(plan.config),
            len(sft_questions(plan.config, plan.splits["train"])[cls.round].judged),
        )
        pairs, generations = judged * settings.answers_each * settings.samples, judged * (1 + settings.samples)
        return cls(pairs=pairs, generations=generations, **fields)

    @override
    def check(self, plan: Plan, processes: int) -> Forecast:
        teacher = self.settings(plan.config).teacher
        if teacher and teacher.states and uses_vllm(plan.config.engine):
            raise UserError("vLLM gives no hidden states for teacher.states. Set engine.name=transformers.")
        self._taught(plan.config, plan.splits)
        return super().check(plan, processes)

    @override
    def count_generations(self, plan: Plan, processes: int) -> int:
        teacher = self.settings(plan.config).teacher
        return self.generations + len(self._taught(plan.config, plan.splits)) * (teacher.answers_each if teacher else 0)

    def write(self, run: Run, model: Model, judged: list[Answer], drafts: Drafts | None) -> None:
        """The judged answers, and after them the teacher's."""
        from rlmf.training.sft.teacher import draw_taught, teacher_of, unshrunk

        teacher, answers = self.settings(run.config).teacher, judged
        taught = self._taught(run.config, {name: run.questions(name) for name in _SPLITS})
        if teacher and taught and teacher_of(judged):
            estimate = unshrunk(_estimator(model, judged, with_states=teacher.states), judged)
            answers = [*judged, *draw_taught(model, estimate, taught, teacher.answers_each, run.config.seed, drafts)]
        write_records(self.outputs[0], answers)
        remove(run.folder.journal(self.name))

    def _taught(self, config: Config, splits: Splits) -> list[Question]:
        own = sft_questions(config, splits["train"])[self.round].taught
        return own + other_kinds(config, self.settings(config).teacher, splits)


class DraftsStage(AnswersStage):
    """The answers for the first round of pre-SFT, which FUT learns from too."""

    round = 0

    @classmethod
    @override
    def settings(cls, config: Config) -> Drafts:
        return (config.sft or SftSettings()).drafts

    @classmethod
    @override
    def plan(cls, plan: Plan) -> None:
        if plan.config.sft and not plan.config.sft.from_run:
            cls.add_to(plan, "sft")

    @classmethod
    def add_to(cls, plan: Plan, command: str) -> None:
        """Plan it as a part of `command`. FUT needs it also in a run with no pre-SFT."""
        stage = cls.sized(plan, name="drafts", command=command, outputs=[plan.folder.drafts])
        # The rounds share out the questions.
        shares = ("sft.second_round.max_questions", "sft.second_round.teacher.max_questions")
        plan.add(stage, ["sft.drafts.", *shares, *PROMPT_KEYS, "sampling.", "judge.prompt"])

    @override
    def run(self, run: Run) -> JudgeCost:
        from rlmf.training.sft.drafts import draw_drafts

        config, judge, settings = run.config, ungrading(run), self.settings(run.config)
        model = Model(
            config.model, drafting_profile(config), journal=run.folder.journal(self.name), engine=config.engine
        )
        questions = sft_questions(config, run.questions("train"))[0].judged
        self.write(run, model, list(draw_drafts(model, judge, questions, settings, config.seed)), settings)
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
            f"teacher.states takes {FEWEST_TO_FIT} judged questions. Raise max_questions beside it, or set it to false."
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
