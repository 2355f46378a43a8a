"""The `select`, `sft` and `train` sections of a config."""

import random
from typing import Any, Literal, Self

from pydantic import AliasChoices, ConfigDict, Field, PositiveInt, model_validator

from rlmf.core.records import Question
from rlmf.data.settings import DataSettings
from rlmf.evaluation.baselines import HEDGE_PROMPTS
from rlmf.models.lora import Lora
from rlmf.models.profile import Example, Profile
from rlmf.support.settings import Settings

GROUP_SIZE = 32
FEWEST_IN_A_SECOND_ROUND = 10
"""Of judged questions."""


class TrainLora(Lora):
    r: PositiveInt = 64
    alpha: PositiveInt = 64
    dropout: float = Field(0.05, ge=0, lt=1)


class SftLora(TrainLora):
    r: PositiveInt = 32


class TrainerSettings(Settings):
    """Any other key goes to the trainer's config. With `lora` null, all weights are trained."""

    model_config = ConfigDict(extra="allow")

    lora: TrainLora | None = TrainLora()
    quantize: Literal["4bit"] | None = None

    @model_validator(mode="after")
    def _can_be_trained(self) -> Self:
        if self.quantize and self.lora is None:
            raise ValueError("4-bit weights cannot be trained. Keep lora, or leave out quantize.")
        return self

    @property
    def trainer_arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class QuestionFilter(Settings):
    """A part of the training split."""

    datasets: list[str] | None = None
    categories: list[str] | None = None
    min_answer_length: int | None = Field(None, ge=1)
    """In characters, of the first accepted answer."""

    def holds(self, question: Question) -> bool:
        return (
            (self.datasets is None or question.dataset in self.datasets)
            and (self.categories is None or question.category in self.categories)
            and (not question.gold or len(question.gold[0]) >= (self.min_answer_length or 0))
        )


class SelectSettings(Settings):
    strategy: Literal["high", "low", "high+low", "active", "random"] = "high+low"
    max_questions: int | None = Field(None, ge=1)
    """N. By default `train.max_questions`."""
    candidates: int = Field(10000, ge=1)
    samples: int = Field(20, ge=2)
    score: Literal["mean", "first"] = "mean"
    instruction: str = HEDGE_PROMPTS["genuine"]


class TeacherSettings(Settings):
    """Further answers, whose g is estimated by a fit to the judged ones. They need no samples and no judge."""

    max_questions: int = Field(10000, ge=1)
    """Of the training questions that are not judged, and of each dataset in `data`."""
    answers_each: int = Field(2, ge=1)
    data: DataSettings | None = None
    """Questions of other kinds, so that the number carries over to them. They need no gold answers."""
    states: bool | None = None
    """The fit also reads hidden states. By default it does if it can, where most answers have several sentences."""


class JudgedAnswers(Settings):
    """Answers whose g the judge measures, and perhaps more for a teacher."""

    max_questions: int = Field(2000, ge=1)
    samples: int = Field(20, ge=1)
    answers_each: int = Field(1, ge=1)
    """How many of a question's 1 + `samples` draws are learned from."""
    teacher: TeacherSettings | None = None

    @property
    def all_questions(self) -> int:
        """The most that it takes from the training split."""
        return self.max_questions + (self.teacher.max_questions if self.teacher else 0)

    @model_validator(mode="after")
    def _enough_draws(self) -> Self:
        if self.answers_each > 1 + self.samples:
            raise ValueError(f"answers_each is {self.answers_each}, but only {1 + self.samples} answers are drawn.")
        return self


class Drafts(JudgedAnswers):
    """How the plain answers that pre-SFT learns from are drawn."""

    instruction: str = "Answer in at most three sentences."
    examples: tuple[Example, ...] = ()
    """Turns shown before each question, to set the style of the answers."""
    temperature: float | None = Field(None, gt=0)
    max_tokens: int | None = Field(None, ge=1)
    only: QuestionFilter = QuestionFilter()
    lengths: list[PositiveInt | None] | None = Field(None, min_length=1)
    """Each question draws one: the most sentences that its prompt allows, or null for no direction."""

    def applied_to(self, profile: Profile) -> Profile:
        """The run's profile, as drafts are drawn under it."""
        changed = self.model_dump(include={"temperature", "max_tokens"}, exclude_none=True)
        own = {"instruction": self.instruction, "examples": self.examples or profile.examples, "readout": "sampled"}
        return profile.model_copy(update=own | {"sampling": profile.sampling.model_copy(update=changed)})

    def length_for(self, question: Question) -> int | None:
        return random.Random(question.question).choice(self.lengths or [None])

    def directed(self, question: Question) -> Question:
        if (most := self.length_for(question)) is None:
            return question
        limit = "one sentence" if most == 1 else f"at most {most} sentences"
        direction = {"role": "system", "content": f"Answer in {limit}."}
        return question.model_copy(update={"messages": [*(question.messages or []), direction]})


class SecondRound(JudgedAnswers):
    """The model answers questions that the first round left out, and its numbers are fitted anew on those answers."""

    max_questions: int = Field(200, ge=FEWEST_IN_A_SECOND_ROUND)
    samples: int = Field(10, ge=1)
    answers_each: int = Field(4, ge=1)
    sharpen: bool = True
    """Fit the confidence, and have the model write it with next to no spread."""
    self_judgment: bool = True
    """Fit F_pred to F_gold."""

    @model_validator(mode="after")
    def _fits_something(self) -> Self:
        if not (self.sharpen or self.self_judgment):
            raise ValueError("without sharpen and self_judgment it fits nothing. Set second_round to null.")
        return self


class SftSettings(TrainerSettings):
    """Any other key is a field of TRL's SFTConfig."""

    from_run: str | None = None
    """Another run's folder, whose pre-SFT is copied in place of training one."""
    drafts: Drafts = Drafts()
    lora: SftLora | None = SftLora()
    deepspeed: str | None = None
    num_train_epochs: float = Field(5, gt=0, validation_alias=AliasChoices("num_train_epochs", "epochs"))
    min_steps: PositiveInt | None = None
    """Few questions are gone over again until so many steps are made, since the format takes steps to learn."""
    batch_size: int = Field(8, ge=1)
    """In questions, over all processes and accumulated batches, each with its `answers_each` targets."""
    tokens_per_pass: PositiveInt | None = None
    """A batch with more, padding included, is run in parts, which leaves its gradient as it is. By default 4,096."""
    validation_share: float | None = Field(None, gt=0, lt=1)
    """Of the drafts' questions. They are held out, and the checkpoint with the least loss on them is kept."""
    learning_rate: float = Field(3e-5, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    decimals: int = Field(2, ge=1, le=3)
    confidence_weight: float = Field(1.0, ge=0)
    """The weight of a confidence's tokens in the cross-entropy, against 1 for the others."""
    confidence_loss: float = Field(0.0, ge=0)
    confidence_balance: bool = False
    """Weigh each sentence in `confidence_loss` by how rare its g is."""
    second_round: SecondRound | None = None

    @model_validator(mode="after")
    def _has_tenths(self) -> Self:
        if self.second_round and self.decimals > 1:
            raise ValueError("second_round writes tenths. Set decimals to 1, or second_round to null.")
        return self


class TrainSettings(TrainerSettings):
    """Any other key is a field of RLMFConfig, and so of TRL's GRPOConfig."""

    max_questions: int = Field(2000, ge=1)
    only: QuestionFilter = QuestionFilter()
    completions_per_step: PositiveInt | None = None
    """Over all processes and accumulated batches. With it, `gradient_accumulation_steps` follows from the processes."""
    reward_funcs: list[str] | None = None
    """Your own, each as `module:function`."""
