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
    """RL's adapter, as in the paper."""

    r: PositiveInt = 64
    alpha: PositiveInt = 64
    dropout: float = Field(0.05, ge=0, lt=1)
    """On the adapter's input."""


class SftLora(TrainLora):
    """Pre-SFT's adapter, as in the paper."""

    r: PositiveInt = 32


class TrainerSettings(Settings):
    """Any other key goes to the trainer's config. With `lora` null, all weights are trained."""

    model_config = ConfigDict(extra="allow")

    lora: TrainLora | None = TrainLora()
    """The adapter. `null` trains all weights."""
    quantize: Literal["4bit"] | None = None
    """`4bit` trains by QLoRA.

    Evaluation, serving and the export put the adapter on the unrounded weights. It does not go with ZeRO-3.
    """

    @model_validator(mode="after")
    def _can_be_trained(self) -> Self:
        if self.quantize and self.lora is None:
            raise ValueError("4-bit weights cannot be trained. Keep lora, or leave out quantize.")
        return self

    @property
    def trainer_arguments(self) -> dict[str, Any]:
        """The keys that are no fields here, unchecked."""
        return dict(self.model_extra or {})


class QuestionFilter(Settings):
    """A part of the training split."""

    datasets: list[str] | None = None
    """Only these datasets."""
    categories: list[str] | None = None
    """Only these categories."""
    min_answer_length: int | None = Field(None, ge=1)
    """Only gold answers of at least this many characters.

    The first accepted answer counts.
    """

    def holds(self, question: Question) -> bool:
        """Whether it passes every limit. One with no gold answer passes that on length."""
        return (
            (self.datasets is None or question.dataset in self.datasets)
            and (self.categories is None or question.category in self.categories)
            and (not question.gold or len(question.gold[0]) >= (self.min_answer_length or 0))
        )


class SelectSettings(Settings):
    """Data selection: the base model rates how well the wording of its hedged answers matches its confidence."""

    strategy: Literal["high", "low", "high+low", "active", "random"] = "high+low"
    """Take those it rates `high`, `low` or `high+low`, its least faithful (`active`), or `random` ones.

    The rating is the model's own, of how well its wording matched its confidence. `high+low` takes half from each end.
    `active` measures faithfulness with the judge, and `random` draws no samples.
    """
    max_questions: int | None = Field(None, ge=1)
    """How many to take, if not `train.max_questions`."""
    candidates: int = Field(10000, ge=1)
    """How many to choose among."""
    samples: int = Field(20, ge=2)
    """Answers per candidate."""
    score: Literal["mean", "first"] = "mean"
    """Take their `mean` rating, or the `first`."""
    instruction: str = HEDGE_PROMPTS["genuine"]
    """Asks for hedged answers."""


class TeacherSettings(Settings):
    """Further answers, whose g is estimated by a fit to the judged ones. They need no samples and no judge."""

    max_questions: int = Field(10000, ge=1)
    """The most questions, also for each source in `data`.

    They are taken from the training questions that are not judged.
    """
    answers_each: int = Field(2, ge=1)
    """Answers per question."""
    data: DataSettings | None = None
    """Questions of other kinds.

    They help the number to carry over, and need no gold answers.
    """
    states: bool | None = None
    """Whether the fit reads hidden states.

    By default it does if it can, where most answers have several sentences.
    """


class JudgedAnswers(Settings):
    """Answers whose g the judge measures, and perhaps more for a teacher."""

    max_questions: int = Field(2000, ge=1)
    """The most questions to answer and judge.

    They are taken in equal shares of the datasets.
    """
    samples: int = Field(20, ge=1)
    """Further answers per question, to measure g."""
    answers_each: int = Field(1, ge=1)
    """How many of a question's answers become targets.

    At most 1 + `samples`.
    """
    teacher: TeacherSettings | None = None
    """Labels more answers by a fit, without the judge."""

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
    """Asks for the drafts."""
    examples: tuple[Example, ...] = ()
    """Replace `examples` for the drafts alone.

    The trained model is never shown them.
    """
    temperature: float | None = Field(None, gt=0)
    """Replaces `sampling.temperature`."""
    max_tokens: int | None = Field(None, ge=1)
    """Replaces `sampling.max_tokens`, and may be `auto`."""
    only: QuestionFilter = QuestionFilter()
    """Limits the questions."""
    lengths: list[PositiveInt | None] | None = Field(None, min_length=1)
    """Sentence limits, such as `[1, 3, null]`. Each question draws one.

    Its prompt states that limit, and its target is cut to obey. Null gives no direction.
    """

    def applied_to(self, profile: Profile) -> Profile:
        """The run's profile, as drafts are drawn under it."""
        changed = self.model_dump(include={"temperature", "max_tokens"}, exclude_none=True)
        own = {"instruction": self.instruction, "examples": self.examples or profile.examples, "readout": "sampled"}
        return profile.model_copy(update=own | {"sampling": profile.sampling.model_copy(update=changed)})

    def length_for(self, question: Question) -> int | None:
        """The most sentences that its answer may have, or None. The same question always draws the same."""
        return random.Random(question.question).choice(self.lengths or [None])

    def directed(self, question: Question) -> Question:
        """The question with a system message that states its length, if it has one."""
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
    """Fit the stated confidence.

    The model then writes it with next to no spread, which leaves RL little to explore.
    """
    self_judgment: bool = True
    """Fit the self-judgment.

    F_pred is fitted to F_gold.
    """

    @model_validator(mode="after")
    def _fits_something(self) -> Self:
        if not (self.sharpen or self.self_judgment):
            raise ValueError("without sharpen and self_judgment it fits nothing. Set second_round to null.")
        return self


class SftSettings(TrainerSettings):
    """Any other key is a field of TRL's SFTConfig."""

    from_run: str | None = None
    """Copy this run's pre-SFT in place of training.

    Its model and instruction must match, and it must not have seen this run's held-out questions.
    """
    drafts: Drafts = Drafts()
    """The plain answers that become targets."""
    lora: SftLora | None = SftLora()
    deepspeed: str | None = None
    """`zero2`, `zero3` or a DeepSpeed file."""
    num_train_epochs: float = Field(5, gt=0, validation_alias=AliasChoices("num_train_epochs", "epochs"))
    """Passes over the drafts."""
    min_steps: PositiveInt | None = None
    """Repeat the drafts until this many steps are made.

    The format takes steps to learn, however few the questions. `max_steps` overrides it.
    """
    batch_size: int = Field(8, ge=1)
    """Questions per step, over all processes.

    It covers accumulated batches, and each question brings its `answers_each` targets. `per_device_train_batch_size`
    overrides it.
    """
    tokens_per_pass: PositiveInt | None = None
    """Larger batches run in parts. By default 4,096.

    Padding counts. The gradient stays as it is.
    """
    validation_share: float | None = Field(None, gt=0, lt=1)
    """The share of drafts held out to choose a checkpoint.

    It is a share of their questions. The loss on them is measured after each epoch, each `save_steps` and the last
    step, and the checkpoint with the least is kept.
    """
    learning_rate: float = Field(3e-5, gt=0)
    """The peak rate."""
    weight_decay: float = Field(0.01, ge=0)
    """As in AdamW."""
    decimals: int = Field(2, ge=1, le=3)
    """Decimals of the targets' confidences."""
    confidence_weight: float = Field(1.0, ge=0)
    """The weight of confidence tokens in the cross-entropy.

    The other tokens have 1.
    """
    confidence_loss: float = Field(0.0, ge=0)
    """The weight of a further loss, (E[c] - g)²."""
    confidence_balance: bool = False
    """Weigh rare values of g more in that loss."""
    second_round: SecondRound | None = None
    """Fits the stated numbers again, on new answers.

    It writes tenths, so it needs `decimals: 1`.
    """

    @model_validator(mode="after")
    def _has_tenths(self) -> Self:
        if self.second_round and self.decimals > 1:
            raise ValueError("second_round writes tenths. Set decimals to 1, or second_round to null.")
        return self


class TrainSettings(TrainerSettings):
    """Any other key is a field of RLMFConfig, and so of TRL's GRPOConfig."""

    max_questions: int = Field(2000, ge=1)
    """The most questions to train on.

    They are taken from after pre-SFT's, as far as there are enough.
    """
    only: QuestionFilter = QuestionFilter()
    """Limits the questions."""
    completions_per_step: PositiveInt | None = None
    """A step's size over all processes, which sets the accumulation.

    `per_device_train_batch_size` is lowered where it does not divide. Processes that cannot share this many make the
    nearest whole groups, with a warning. A `gradient_accumulation_steps` overrides it.
    """
    reward_funcs: list[str] | None = None
    """Your own rewards, as `module:function`, weighted by `reward_weights`."""
